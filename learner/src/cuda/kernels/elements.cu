// The kernels that combine, drop or move single elements. `len` counts the floats of one sample.

struct Packs {
    int width;
};

SHAPED add_values(Packs s, Client client, int len, In a, In b, Out sum) {
    FOR_EACH_PACK(at, client.batch * len, s.width) store(sum, at, s.width, load(a, at, s.width) + load(b, at, s.width));
}

SHAPED multiply_values(Packs s, Client client, int len, In a, In b, Out product) {
    FOR_EACH_PACK(at, client.batch * len, s.width) {
        store(product, at, s.width, load(a, at, s.width) * load(b, at, s.width));
    }
}

// Output `index` of SplitMix64 seeded with `key`, as in local.rs.
INLINE unsigned long long split_mix(unsigned long long key, int index) {
    unsigned long long z = key + (index + 1ull) * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return z ^ (z >> 31);
}

struct Dropout {
    int pixels, channels, whole_channels;
};

// Serves both directions, since the mask is a function of the position in PyTorch's layout.
SHAPED dropout(Dropout s, Client client, int layer, int threshold, float scale, In from, Out to) {
    const unsigned long long key = split_mix(split_mix(client.dropout_key, client.step), layer);
    FOR_EACH(i, client.batch * s.pixels * s.channels) {
        const Division element = divide(i, s.channels);
        const Division pixel = divide(element.quotient, s.pixels);
        const int plane = pixel.quotient * s.channels + element.rest;
        const int position = s.whole_channels ? plane : plane * s.pixels + pixel.rest;
        to[i] = from[i] * ((int)(split_mix(key, position) >> 40) >= threshold ? scale : 0.0f);
    }
}

// Makes `count` moves in each sample: to[targets[i]] = from[sources[i]]. Without `from` it writes zeros.
SHAPED gather(AnyShape, Client client, int count, Buffer<const int> sources, Buffer<const int> targets, In from,
              int from_len, Out to, int to_len) {
    FOR_EACH(i, client.batch * count) {
        const Division move = divide(i, count);
        to[move.quotient * to_len + targets[move.rest]] =
            from ? from[move.quotient * from_len + sources[move.rest]] : 0.0f;
    }
}

// Element `i` of the input went to those `targets` that lie from starts[i] to just before starts[i + 1].
SHAPED gather_gradient(AnyShape, Client client, Buffer<const int> starts, Buffer<const int> targets, In dy, int dy_len,
                       Out dx, int len) {
    FOR_EACH(i, client.batch * len) {
        const Division element = divide(i, len);
        float sum = 0.0f;
        for (int move = starts[element.rest]; move < starts[element.rest + 1]; move++) {
            sum += dy[element.quotient * dy_len + targets[move]];
        }
        dx[i] = sum;
    }
}

SHAPED repeat_tensor(AnyShape, Client client, int len, In tensor, Out y) {
    FOR_EACH(i, client.batch * len) y[i] = tensor[i % len];
}

SHAPED tensor_gradient(AnyShape, Client client, int len, In dy, Out d_tensor) {
    FOR_EACH(i, len) {
        float sum = 0.0f;
        for (int sample = 0; sample < client.batch; sample++) sum += dy[sample * len + i];
        give_gradient(client, d_tensor, i, 1, all(sum));
    }
}

struct Embedding {
    int positions, rows, channels;
};

// The row of the table that a number names, or -1.
INLINE int row_named(Embedding s, float number) {
    return number >= 0.0f && number < s.rows ? (int)number : -1;
}

SHAPED embed(Embedding s, Client client, In numbers, In table, Out y) {
    const int width = width_for(s.channels);
    FOR_EACH_PACK(at, client.batch * s.positions * s.channels, width) {
        const Division element = divide(at, s.channels);
        const int row = row_named(s, numbers[element.quotient]);
        store(y, at, width, row < 0 ? all(nanf("")) : load(table, row * s.channels + element.rest, width));
    }
}

// One block for each row of the table. In a large table most rows are not in the batch, so that is looked for first.
SHAPED embedding_gradient(Embedding s, Client client, int padding_row, In numbers, In dy, Out d_table) {
    const int row = blockIdx.x;
    const int positions = client.batch * s.positions;
    float uses = 0.0f;
    for (int position = threadIdx.x; position < positions; position += THREADS) {
        uses += row_named(s, numbers[position]) == row;
    }
    const bool has_gradient = sum_over({0, THREADS, 1}, all(uses)).at[0] > 0.0f && row != padding_row;

    const int width = width_for(s.channels);
    const int lanes = min(s.channels / width, THREADS);
    const Lane lane = lane_among(lanes);
    for (int first = 0; first < s.channels; first += lanes * width) {
        const int channel = first + lane.number * width;
        Quad sum = {};
        if (has_gradient) {
            for (int position = lane.row; position < positions && channel < s.channels; position += lane.rows) {
                if (row_named(s, numbers[position]) == row) {
                    sum = sum + load(dy, position * s.channels + channel, width);
                }
            }
            sum = sum_over(lane.team, sum);
        }
        if (lane.row == 0 && channel < s.channels) {
            give_gradient(client, d_table, row * s.channels + channel, width, sum);
        }
    }
}
