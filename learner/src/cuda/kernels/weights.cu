// What happens to whole models: starting, stepping, and summing the deltas. A model has `len` floats. The first
// `trained` of them are its parameters, and the rest are its buffers. Gradients and the optimisers' state have only
// the parameters' part.

INLINE Buffer<const float> start_of(Buffer<const Task> tasks, Buffer<const float> versions, int len) {
    return versions + (long long)tasks[blockIdx.y].version * len;
}

KERNEL begin(Buffer<const Task> tasks, Buffer<const float> versions, Buffer<float> weights, int len) {
    FOR_EACH(i, len) own(weights, len)[i] = start_of(tasks, versions, len)[i];
}

KERNEL clear(Buffer<float> values, int len) {
    FOR_EACH(i, len) own(values, len)[i] = 0.0f;
}

// Leaves in sums[0] the sum of every thread's `share`, for thread 0 to read. All threads of the block must call it.
INLINE void add_across_block(double* sums, double share) {
    const int thread = threadIdx.x;
    sums[thread] = share;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (thread < half) sums[thread] += sums[thread + half];
    }
}

// What each client's gradient must be multiplied by to keep its norm within `limit`. One block a client.
KERNEL clip(Buffer<const Task> tasks, int step, Buffer<const float> gradients, int trained, float limit,
            Buffer<float> factors) {
    __shared__ double sums[THREADS];
    if (batch_in(tasks, step) == 0) return;
    const int thread = threadIdx.x;
    double sum = 0.0;
    for (int i = thread; i < trained; i += THREADS) {
        sum += (double)own(gradients, trained)[i] * own(gradients, trained)[i];
    }
    add_across_block(sums, sum);
    if (thread == 0) factors[blockIdx.y] = fminf(1.0f, (float)(limit / (sqrt(sums[0]) + 1e-6)));
}

// PyTorch's SGD with the FedProx term.
KERNEL sgd(Buffer<const Task> tasks, int step, Buffer<const float> versions, Buffer<const float> gradients,
           Buffer<const float> factors, Buffer<float> velocities, Buffer<float> weights, int len, int trained,
           float momentum, float decay, float mu) {
    if (batch_in(tasks, step) == 0) return;
    FOR_EACH(i, trained) {
        const float w = own(weights, len)[i];
        const float clipped = factors[blockIdx.y] * own(gradients, trained)[i];
        const float g = clipped + decay * w + mu * (w - start_of(tasks, versions, len)[i]);
        const float velocity = step == 0 ? g : momentum * own(velocities, trained)[i] + g;
        own(velocities, trained)[i] = velocity;
        own(weights, len)[i] = w - tasks[blockIdx.y].rate * velocity;
    }
}

// PyTorch's Adam or AdamW with the FedProx term. `coupled` is Adam's weight decay, and `decoupled` is AdamW's. Each
// moment moves by its `take` towards the gradient or its square, and is divided by its `bias`.
KERNEL adam(Buffer<const Task> tasks, int step, Buffer<const float> versions, Buffer<const float> gradients,
            Buffer<const float> factors, Buffer<float> firsts, Buffer<float> seconds, Buffer<float> weights, int len,
            int trained, float coupled, float decoupled, float mu, float first_take, float second_take,
            float first_bias, float second_bias, float epsilon) {
    if (batch_in(tasks, step) == 0) return;
    const float rate = tasks[blockIdx.y].rate;
    FOR_EACH(i, trained) {
        const float w = own(weights, len)[i];
        const float clipped = factors[blockIdx.y] * own(gradients, trained)[i];
        const float g = clipped + coupled * w + mu * (w - start_of(tasks, versions, len)[i]);
        float first = step == 0 ? 0.0f : own(firsts, trained)[i];
        float second = step == 0 ? 0.0f : own(seconds, trained)[i];
        first += first_take * (g - first);
        second += second_take * (g * g - second);
        own(firsts, trained)[i] = first;
        own(seconds, trained)[i] = second;
        own(weights, len)[i] =
            w * (1.0f - rate * decoupled) - rate / first_bias * first / (sqrtf(second) / second_bias + epsilon);
    }
}

// SCAFFOLD's correction after a step.
KERNEL correct(Buffer<const Task> tasks, int step, Buffer<const float> corrections, Buffer<float> weights, int len,
               int trained) {
    if (batch_in(tasks, step) == 0) return;
    FOR_EACH(i, trained) own(weights, len)[i] -= tasks[blockIdx.y].rate * own(corrections, trained)[i];
}

// Turns parameters into weighted deltas, and buffers into weighted values. Threads that find one not finite all write
// the same flag. Each block also sums the squares of its part of the unweighted delta, as doubles, which no square of a
// float overflows.
KERNEL finish(Buffer<const Task> tasks, Buffer<const float> versions, Buffer<float> weights, int len, int trained,
              Buffer<int> diverged, Buffer<double> squares) {
    __shared__ double sums[THREADS];
    double sum = 0.0;
    FOR_EACH(i, len) {
        const float delta = own(weights, len)[i] - (i < trained ? start_of(tasks, versions, len)[i] : 0.0f);
        const float weighted = delta * tasks[blockIdx.y].weight;
        own(weights, len)[i] = weighted;
        if (!is_finite(weighted)) diverged[blockIdx.y] = 1;
        if (i < trained) sum += (double)delta * delta;
    }
    add_across_block(sums, sum);
    if (threadIdx.x == 0) own(squares, gridDim.x)[blockIdx.x] = sums[0];
}

// Adds the deltas of fewer than 2^16 clients in the order of the protocol's tree.
KERNEL sum_deltas(Buffer<const float> deltas, Buffer<const int> diverged, int clients, int len, Buffer<float> sum) {
    FOR_EACH(i, len) {
        // Finished subtrees, largest first. Each trailing 1 in a client's number completes one more.
        float waiting[16];
        int count = 0;
        for (int client = 0; client < clients; client++) {
            float value = diverged[client] ? 0.0f : deltas[(long long)client * len + i];
            for (int bits = client; bits % 2 == 1; bits /= 2) value += waiting[--count];
            waiting[count++] = value;
        }
        float total = waiting[--count];
        while (count > 0) total += waiting[--count];
        sum[i] = total;
    }
}

KERNEL add(Buffer<const float> other, Buffer<float> sum, int len) {
    FOR_EACH(i, len) sum[i] += other[i];
}
