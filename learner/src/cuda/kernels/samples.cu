// The two ends of a pass: loading a batch, and scoring it. Each client has room for `room` samples.

// A row of `table` has one channel after another, and `x` has the channels of each pixel together.
template <class T>
INLINE void load_samples(Buffer<const Task> tasks, int step, int room, Buffer<const T> table, Buffer<const int> rows,
                         Buffer<const float> scaling, int len, int channels, Buffer<float> x) {
    const int batch = batch_in(tasks, step);
    FOR_EACH(i, batch * len) {
        const long long row = rows[tasks[blockIdx.y].first + step * batch + i / len];
        const int pixel = i % len / channels;
        const int channel = i % channels;
        const float value = table[row * len + channel * (len / channels) + pixel];
        own(x, room * len)[i] = scaling[2 * channel] * value + scaling[2 * channel + 1];
    }
}

KERNEL load_bytes(Buffer<const Task> tasks, int step, int room, Buffer<const unsigned char> table,
                  Buffer<const int> rows, Buffer<const float> scaling, int len, int channels, Buffer<float> x) {
    load_samples<unsigned char>(tasks, step, room, table, rows, scaling, len, channels, x);
}

KERNEL load_floats(Buffer<const Task> tasks, int step, int room, Buffer<const float> table, Buffer<const int> rows,
                   Buffer<const float> scaling, int len, int channels, Buffer<float> x) {
    load_samples<float>(tasks, step, room, table, rows, scaling, len, channels, x);
}

// Each sample's cross-entropy, the classes that rank ahead of its label, and the gradient of the batch's mean.
KERNEL score(Buffer<const Task> tasks, int step, int room, Buffer<const float> outputs, Buffer<float> gradients,
             int classes, Buffer<const int> labels, Buffer<const int> rows, Buffer<float> losses, Buffer<int> ranks,
             Buffer<int> diverged) {
    const int batch = batch_in(tasks, step);
    FOR_EACH(sample, batch) {
        const int place = tasks[blockIdx.y].first + step * batch + sample, label = labels[rows[place]];
        const Buffer<const float> logits = own(outputs, room * classes) + sample * classes;
        const Buffer<float> gradient = own(gradients, room * classes) + sample * classes;
        const float right = logits[label];
        float largest = right, sum = 0.0f;
        int ahead = 0;
        for (int c = 0; c < classes; c++) {
            largest = fmaxf(largest, logits[c]);
            ahead += logits[c] > right || (logits[c] == right && c < label);
        }
        for (int c = 0; c < classes; c++) sum += expf(logits[c] - largest);
        for (int c = 0; c < classes; c++) gradient[c] = (expf(logits[c] - largest) / sum - (c == label)) / batch;
        losses[place] = logf(sum) + (largest - right);
        ranks[place] = right == right ? min(ahead, 255) : 255;
        if (!is_finite(losses[place])) diverged[blockIdx.y] = 1;
    }
}
