// Batch, group and layer norms. A *set* is the elements that share a mean and a variance.
//
// Sums over a set are made in two steps: over the pixels of each channel of each sample, which is a *plane*, and then
// over the planes of the set. Variances are sums of squared distances from a mean, so a large mean does not spoil them.

// What a set is: a channel of the whole batch, a run of channels in one sample, or the channels of one pixel.
enum { BY_CHANNEL, BY_GROUP, BY_PIXEL };

struct Norm {
    int pixels, channels, scope;
    // The channels in a set.
    int run;
    // The packs of channels that a block takes in a sum over pixels, and the threads that share a sum over a run.
    int lanes, run_threads;
};

// The elements of a set, unless that is a channel.
INLINE int set_len(Norm s) {
    return s.scope == BY_PIXEL ? s.run : s.run * s.pixels;
}

// The entries of `of_sets` for the elements of the pack at `at`.
INLINE Quad load_for_sets(Norm s, In of_sets, int at, int width) {
    const Division element = divide(at, s.channels);
    if (s.scope == BY_CHANNEL) return load(of_sets, element.rest, width);
    if (s.scope == BY_PIXEL) return all(of_sets[element.quotient]);
    const int plane = divide(element.quotient, s.pixels).quotient * s.channels + element.rest;
    Quad pack = all(of_sets[divide(plane, s.run).quotient]);
    if (s.run % width != 0) EACH_OF_FOUR(j) pack.at[j] = of_sets[divide(plane + j, s.run).quotient];
    return pack;
}

// A thread's part in the sums over the pixels of a pack of planes.
struct PlaneWork {
    Lane lane;
    // The pack's number among the planes of the batch, and where its first pixel is.
    int plane, start;
    // The thread takes pixel `lane.row` and each `lane.rows`-th one after it, below this.
    int pixels;
};

// A block has some channels of one sample.
INLINE int sample_of_block(Norm s) {
    return blockIdx.x / divide_up(s.channels / width_for(s.channels), s.lanes);
}

INLINE PlaneWork plane_work(Norm s) {
    const int width = width_for(s.channels);
    const Lane lane = lane_among(s.lanes);
    const Division block = divide(blockIdx.x, divide_up(s.channels / width, s.lanes));
    const int channel = (block.rest * s.lanes + lane.number) * width;
    const int pixels = channel < s.channels && lane.row < lane.rows ? s.pixels : 0;
    return {lane, block.quotient * s.channels + channel, block.quotient * s.pixels * s.channels + channel, pixels};
}

#define FOR_EACH_PIXEL(pixel, work) \
    _Pragma("unroll 2") for (int pixel = work.lane.row; pixel < work.pixels; pixel += work.lane.rows)

// The mean of each plane, and its spread: the sum of its squared distances from that mean.
SHAPED measure_planes(Norm s, Client client, In x, Out means, Out spreads) {
    if (sample_of_block(s) >= client.batch) return;
    const int width = width_for(s.channels);
    const PlaneWork work = plane_work(s);
    Quad sum = {};
    FOR_EACH_PIXEL(pixel, work) sum = sum + load(x, work.start + pixel * s.channels, width);
    const Quad mean = sum_over(work.lane.team, sum) * all(1.0f / s.pixels);
    Quad spread = {};
    FOR_EACH_PIXEL(pixel, work) {
        const Quad distance = load(x, work.start + pixel * s.channels, width) - mean;
        spread = spread + distance * distance;
    }
    spread = sum_over(work.lane.team, spread);
    if (work.lane.row > 0 || work.pixels == 0) return;
    store(means, work.plane, width, mean);
    store(spreads, work.plane, width, spread);
}

// What a set's distances from its mean are multiplied by.
INLINE float scale_for(float variance, float epsilon) {
    return 1.0f / sqrtf(variance + epsilon);
}

// A batch norm's statistics, from those of its planes. It also moves the model's buffers.
SHAPED measure_channels(AnyShape, Client client, int pixels, int channels, float epsilon, float momentum,
                        In plane_means, In spreads, Out means, Out scales, Out running_means, Out running_variances) {
    FOR_EACH(channel, channels) {
        float sum = 0.0f;
        for (int sample = 0; sample < client.batch; sample++) sum += plane_means[sample * channels + channel];
        const float mean = sum / client.batch;
        float spread = 0.0f;
        for (int sample = 0; sample < client.batch; sample++) {
            const float distance = plane_means[sample * channels + channel] - mean;
            spread += spreads[sample * channels + channel] + pixels * distance * distance;
        }
        const int count = client.batch * pixels;
        means[channel] = mean;
        scales[channel] = scale_for(spread / count, epsilon);
        running_means[channel] += momentum * (mean - running_means[channel]);
        running_variances[channel] += momentum * (spread / (count - 1) - running_variances[channel]);
    }
}

// A batch norm's statistics, from the model's buffers.
SHAPED recall_channels(AnyShape, Client, int channels, float epsilon, In running_means, In running_variances, Out means,
                       Out scales) {
    FOR_EACH(channel, channels) {
        means[channel] = running_means[channel];
        scales[channel] = scale_for(running_variances[channel], epsilon);
    }
}

// A thread's part in the sums over a run of channels.
struct RunWork {
    Team team;
    int set;
    // The thread takes entry `first` and each `team.size`-th one after it, below `end`. Entries are planes in a group
    // norm, and elements in a layer norm.
    int first, end;
    bool writes;
};

INLINE RunWork run_work(Norm s, Client client) {
    const int sets = client.batch * (s.scope == BY_PIXEL ? s.pixels : s.channels / s.run);
    const Division thread = divide(threadIdx.x, s.run_threads);
    const int set = blockIdx.x * (THREADS / s.run_threads) + thread.quotient;
    const Team team = {thread.quotient * s.run_threads, s.run_threads, 1};
    return {team, set, set * s.run + thread.rest, set < sets ? (set + 1) * s.run : 0, set < sets && thread.rest == 0};
}

#define FOR_EACH_ENTRY(entry, work) \
    _Pragma("unroll 2") for (int entry = work.first; entry < work.end; entry += work.team.size)

// A group norm's statistics, from those of its planes. A layer norm gives its input as the means, and no spreads.
SHAPED measure_runs(Norm s, Client client, float epsilon, In entry_means, In spreads, Out means, Out scales) {
    const RunWork work = run_work(s, client);
    float sum = 0.0f;
    FOR_EACH_ENTRY(entry, work) sum += entry_means[entry];
    const float mean = sum_over(work.team, all(sum)).at[0] / s.run;
    float spread = 0.0f;
    FOR_EACH_ENTRY(entry, work) {
        const float distance = entry_means[entry] - mean;
        spread += s.scope == BY_PIXEL ? distance * distance : spreads[entry] + s.pixels * distance * distance;
    }
    spread = sum_over(work.team, all(spread)).at[0];
    if (!work.writes) return;
    means[work.set] = mean;
    scales[work.set] = scale_for(spread / set_len(s), epsilon);
}

// The parameters from which a norm's output follows, and their names as arguments.
#define NORM_PARAMETERS In x, In means, In scales, In weight, In bias, float low, float high
#define NORM_ARGUMENTS x, means, scales, weight, bias, low, high

// A pack on its way through a norm. `output` has not been clamped.
struct Normed {
    Quad scale, standard, weight, output;
};

INLINE Normed normed(Norm s, int at, int width, NORM_PARAMETERS) {
    const int channel = divide(at, s.channels).rest;
    Normed pack;
    pack.scale = load_for_sets(s, scales, at, width);
    pack.standard = (load(x, at, width) - load_for_sets(s, means, at, width)) * pack.scale;
    pack.weight = load_or(1.0f, weight, channel, width);
    pack.output = load_or(0.0f, bias, channel, width);
    // The explicit fmaf rounds alike in every kernel, so that both passes find the clamp flat at the same elements.
    EACH_OF_FOUR(j) pack.output.at[j] = fmaf(pack.standard.at[j], pack.weight.at[j], pack.output.at[j]);
    return pack;
}

// The gradient of the output before its clamp.
INLINE Quad before_clamp(Quad dy, Normed pack, float low, float high) {
    EACH_OF_FOUR(j) dy.at[j] = clamp_is_flat_at(pack.output.at[j], low, high) ? 0.0f : dy.at[j];
    return dy;
}

SHAPED norm_forward(Norm s, Client client, NORM_PARAMETERS, Out y) {
    const int width = width_for(s.channels);
    FOR_EACH_PACK(at, client.batch * s.pixels * s.channels, width) {
        store(y, at, width, clamped(normed(s, at, width, NORM_ARGUMENTS).output, low, high));
    }
}

// Each plane's share of the gradients of the bias and of the weight.
SHAPED sum_plane_gradients(Norm s, Client client, NORM_PARAMETERS, In dy, Out bias_shares, Out weight_shares) {
    if (sample_of_block(s) >= client.batch) return;
    const int width = width_for(s.channels);
    const PlaneWork work = plane_work(s);
    Quad for_bias = {}, for_weight = {};
    FOR_EACH_PIXEL(pixel, work) {
        const int at = work.start + pixel * s.channels;
        const Normed pack = normed(s, at, width, NORM_ARGUMENTS);
        const Quad gradient = before_clamp(load(dy, at, width), pack, low, high);
        for_bias = for_bias + gradient;
        for_weight = for_weight + gradient * pack.standard;
    }
    for_bias = sum_over(work.lane.team, for_bias);
    for_weight = sum_over(work.lane.team, for_weight);
    if (work.lane.row > 0 || work.pixels == 0) return;
    store(bias_shares, work.plane, width, for_bias);
    store(weight_shares, work.plane, width, for_weight);
}

INLINE float sum_over_samples(Client client, In of_planes, int channels, int channel) {
    float sum = 0.0f;
    for (int sample = 0; sample < client.batch; sample++) sum += of_planes[sample * channels + channel];
    return sum;
}

// With g as the gradient of the standardised input, a set's `shift` is the mean of g, and its `tilt` is the mean of g
// times that input. They are the parts of the gradient that flow through the set's mean and variance.
SHAPED sum_channel_gradients(AnyShape, Client client, int pixels, int channels, In weight, In bias_shares,
                             In weight_shares, Out shifts, Out tilts) {
    FOR_EACH(channel, channels) {
        const float factor = (weight ? weight[channel] : 1.0f) / (client.batch * pixels);
        shifts[channel] = factor * sum_over_samples(client, bias_shares, channels, channel);
        tilts[channel] = factor * sum_over_samples(client, weight_shares, channels, channel);
    }
}

// The same for a group norm or a layer norm.
SHAPED sum_run_gradients(Norm s, Client client, NORM_PARAMETERS, In dy, In bias_shares, In weight_shares, Out shifts,
                         Out tilts) {
    const RunWork work = run_work(s, client);
    float shift = 0.0f, tilt = 0.0f;
    FOR_EACH_ENTRY(entry, work) {
        if (s.scope == BY_PIXEL) {
            const Normed element = normed(s, entry, 1, NORM_ARGUMENTS);
            const float gradient = (before_clamp(load(dy, entry, 1), element, low, high) * element.weight).at[0];
            shift += gradient;
            tilt += gradient * element.standard.at[0];
        } else {
            const float factor = weight ? weight[divide(entry, s.channels).rest] : 1.0f;
            shift += factor * bias_shares[entry];
            tilt += factor * weight_shares[entry];
        }
    }
    const Quad sums = sum_over(work.team, {{shift, tilt, 0.0f, 0.0f}});
    if (!work.writes) return;
    shifts[work.set] = sums.at[0] / set_len(s);
    tilts[work.set] = sums.at[1] / set_len(s);
}

// A norm that uses stored statistics has no shifts and no tilts.
SHAPED norm_input_gradient(Norm s, Client client, NORM_PARAMETERS, In dy, In shifts, In tilts, Out dx) {
    const int width = width_for(s.channels);
    FOR_EACH_PACK(at, client.batch * s.pixels * s.channels, width) {
        const Normed pack = normed(s, at, width, NORM_ARGUMENTS);
        Quad gradient = before_clamp(load(dy, at, width), pack, low, high) * pack.weight;
        if (shifts) {
            gradient =
                gradient - load_for_sets(s, shifts, at, width) - pack.standard * load_for_sets(s, tilts, at, width);
        }
        store(dx, at, width, gradient * pack.scale);
    }
}

SHAPED norm_weight_gradient(AnyShape, Client client, int channels, In bias_shares, In weight_shares, Out d_weight,
                            Out d_bias) {
    FOR_EACH(channel, channels) {
        give_gradient(client, d_weight, channel, 1, all(sum_over_samples(client, weight_shares, channels, channel)));
        give_gradient(client, d_bias, channel, 1, all(sum_over_samples(client, bias_shares, channels, channel)));
    }
}
