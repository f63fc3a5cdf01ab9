// The layers without weights, and the two ends of a pass. Activations have PyTorch's layout, and each client has room
// for `room` samples. Backward kernels gather, so that no two threads write one element.

template <class T>
INLINE void load(Buffer<const Task> tasks, int step, int room, Buffer<const T> table, Buffer<const int> rows,
                 Buffer<const float> scaling, int len, int pixels, Buffer<float> x) {
    const int batch = batch_in(tasks, step);
    FOR_EACH(i, batch * len) {
        const long long row = rows[tasks[blockIdx.y].first + step * batch + i / len];
        const int channel = i % len / pixels;
        own(x, room * len)[i] = scaling[2 * channel] * table[row * len + i % len] + scaling[2 * channel + 1];
    }
}

KERNEL load_bytes(Buffer<const Task> tasks, int step, int room, Buffer<const unsigned char> table,
                  Buffer<const int> rows, Buffer<const float> scaling, int len, int pixels, Buffer<float> x) {
    load<unsigned char>(tasks, step, room, table, rows, scaling, len, pixels, x);
}

KERNEL load_floats(Buffer<const Task> tasks, int step, int room, Buffer<const float> table, Buffer<const int> rows,
                   Buffer<const float> scaling, int len, int pixels, Buffer<float> x) {
    load<float>(tasks, step, room, table, rows, scaling, len, pixels, x);
}

// Sets each plane in a frame of zeros, with pixel (y, x) at (lead + y * spacing, lead + x * spacing) if that is inside.
KERNEL frame(Buffer<const Task> tasks, int step, int room, Buffer<const float> x, int channels, int height, int width,
             int lead, int spacing, Buffer<float> framed, int frame_height, int frame_width) {
    const int frame_pixels = frame_height * frame_width;
    FOR_EACH(i, batch_in(tasks, step) * channels * frame_pixels) {
        const int down = i % frame_pixels / frame_width - lead, across = i % frame_width - lead;
        const int row = down / spacing, column = across / spacing;
        const bool inside = down >= 0 && across >= 0 && row < height && column < width;
        own(framed, room * channels * frame_pixels)[i] =
            inside && down % spacing == 0 && across % spacing == 0
                ? own(x, room * channels * height * width)[(i / frame_pixels * height + row) * width + column]
                : 0.0f;
    }
}

// to = from where `gate` is above zero, else 0. With gate = from this is relu; with its output, relu's gradient.
KERNEL relu(Buffer<const Task> tasks, int step, int room, Buffer<const float> gate, Buffer<const float> from,
            Buffer<float> to, int len) {
    FOR_EACH(i, batch_in(tasks, step) * len) {
        own(to, room * len)[i] = own(gate, room * len)[i] <= 0.0f ? 0.0f : own(from, room * len)[i];
    }
}

// Output `index` of SplitMix64 seeded with `key`, as in local.rs.
INLINE unsigned long long split_mix(unsigned long long key, int index) {
    unsigned long long z = key + (index + 1ull) * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return z ^ (z >> 31);
}

// Serves both directions, since the mask is a function of the position.
KERNEL dropout(Buffer<const Task> tasks, int step, int room, Buffer<const float> from, Buffer<float> to, int len,
               int layer, int threshold, float scale) {
    const unsigned long long key = split_mix(split_mix(tasks[blockIdx.y].dropout_key, step), layer);
    FOR_EACH(i, batch_in(tasks, step) * len) {
        own(to, room * len)[i] = own(from, room * len)[i] * ((int)(split_mix(key, i) >> 40) >= threshold ? scale : 0.0f);
    }
}

// The maximum of each window, with the first pixel that has it in `winners`; or the average, where padding counts.
KERNEL pool(Buffer<const Task> tasks, int step, int room, Buffer<const float> x, Buffer<float> y, Buffer<int> winners,
            int channels, int height, int width, int out_height, int out_width, int size, int stride, int padding,
            int average) {
    const int out_pixels = out_height * out_width;
    FOR_EACH(i, batch_in(tasks, step) * channels * out_pixels) {
        const Buffer<const float> plane = own(x, room * channels * height * width) + i / out_pixels * height * width;
        const int top = i % out_pixels / out_width * stride - padding, left = i % out_width * stride - padding;
        float sum = 0.0f, best = 0.0f;
        int winner = -1;
        for (int row = max(top, 0); row < min(top + size, height); row++) {
            for (int column = max(left, 0); column < min(left + size, width); column++) {
                const float value = plane[row * width + column];
                sum += value;
                if (winner < 0 || value > best) {
                    best = value;
                    winner = row * width + column;
                }
            }
        }
        own(y, room * channels * out_pixels)[i] = average ? sum / (size * size) : best;
        own(winners, room * channels * out_pixels)[i] = winner;
    }
}

KERNEL unpool(Buffer<const Task> tasks, int step, int room, Buffer<const float> dy, Buffer<float> dx,
              Buffer<const int> winners, int channels, int height, int width, int out_height, int out_width, int size,
              int stride, int padding, int average) {
    const int pixels = height * width, out_len = channels * out_height * out_width;
    FOR_EACH(i, batch_in(tasks, step) * channels * pixels) {
        const int down = i % pixels / width + padding, across = i % width + padding;
        float sum = 0.0f;
        // The windows that cover this pixel, from the last one back.
        for (int row = min(down / stride, out_height - 1); row >= 0 && row * stride + size > down; row--) {
            for (int column = min(across / stride, out_width - 1); column >= 0 && column * stride + size > across; column--) {
                const int window = (i / pixels * out_height + row) * out_width + column;
                if (average || own(winners, room * out_len)[window] == i % pixels) sum += own(dy, room * out_len)[window];
            }
        }
        own(dx, room * channels * pixels)[i] = average ? sum / (size * size) : sum;
    }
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
