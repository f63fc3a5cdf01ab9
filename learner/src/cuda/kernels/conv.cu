// Convolutions and linear layers as matrix products. The weights have a row for each tap and each input channel of a
// group, and a column for each output channel.

// `inputs` and `outputs` count the channels of all groups.
struct Conv {
    Axis y, x;
    int inputs, outputs, groups;
};

struct TiledConv {
    Conv conv;
    Tile tile;
};

// The input pixel that a tap of an output pixel's window meets. That may be outside the image.
INLINE int under_tap(Axis axis, int place, int tap) {
    return place * axis.stride - axis.padding + tap * axis.dilation;
}

// The pack at `channel` of the input pixel under a tap of output pixel number `pixel`. The padding is zeros.
INLINE Quad load_under(Conv s, bool is_wanted, In x, int pixel, int tap_number, int channel, int width) {
    const bool is_pointwise =
        s.y.size * s.x.size == 1 && s.y.stride * s.x.stride == 1 && s.y.padding + s.x.padding == 0;
    if (is_pointwise && s.y.input == s.y.output && s.x.input == s.x.output) {
        return load_if(is_wanted, x, pixel * s.inputs + channel, width);
    }
    const Pixel out = pixel_number(pixel, s.y.output, s.x.output);
    const Division tap = divide(tap_number, s.x.size);
    const bool has_row = is_within(under_tap(s.y, out.y, tap.quotient), s.y.input);
    const bool is_inside = has_row & is_within(under_tap(s.x, out.x, tap.rest), s.x.input);
    // One of these two terms stays the same for a thread, so the compiler takes it out of the loop.
    const int corner = (out.sample * s.y.input + under_tap(s.y, out.y, 0)) * s.x.input + under_tap(s.x, out.x, 0);
    const int in_window = (tap.quotient * s.y.dilation * s.x.input + tap.rest * s.x.dilation) * s.inputs + channel;
    return load_if(is_wanted & is_inside, x, corner * s.inputs + in_window, width);
}

// A row is an output pixel, a column is an output channel, and a term is a tap and an input channel.
SHAPED conv_forward(TiledConv shape, Client client, In x, In weight, In bias, float low, float high, Out y) {
    const Conv s = shape.conv;
    const int inputs = s.inputs / s.groups, outputs = s.outputs / s.groups;
    const int in_width = width_for(inputs), out_width = width_for(outputs);
    const Division block = divide(blockIdx.x, s.groups);
    const int group = block.rest;
    const auto read_input = [=](int pixel, int k, bool is_wanted) INLINED {
        const Division term = divide(k, inputs);
        return load_under(s, is_wanted, x, pixel, term.quotient, group * inputs + term.rest, in_width);
    };
    const auto read_weight = [=](int column, int k, bool is_wanted) INLINED {
        return load_if(is_wanted, weight, k * s.outputs + group * outputs + column, out_width);
    };
    const auto take = [=](int pixel, int column, Quad sum) INLINED {
        const int channel = group * outputs + column;
        const Quad biased = sum + load_or(0.0f, bias, channel, out_width);
        store(y, pixel * s.outputs + channel, out_width, clamped(biased, low, high));
    };
    multiply(shape.tile, block.quotient, {0, s.y.size * s.x.size * inputs},
             matrix<DEPTH>(client.batch * s.y.output * s.x.output, in_width, read_input),
             matrix<SIDE>(outputs, out_width, read_weight), out_width, take);
}

// Under a stride of 2, every other input pixel meets only every other tap. So the pixels along an axis fall into
// *phases*, each with its own taps, and no product is spent on the others. A dilated axis is left as one phase.
INLINE int phases_of(Axis axis) {
    return axis.dilation == 1 ? axis.stride : 1;
}

// The most taps that a phase has.
INLINE int taps_in_phase(Axis axis) {
    return divide_up(axis.size, phases_of(axis));
}

// A tap that meets an input pixel, and the output pixel whose window puts it there.
struct Meeting {
    int tap, output;
    bool exists;
};

// Meeting number `number` of the input pixel `phase` + `place` * the number of phases.
INLINE Meeting meeting(Axis axis, int phase, int place, int number) {
    if (axis.dilation == 1) {
        const Division first = divide(phase + axis.padding, axis.stride);
        const int tap = first.rest + number * axis.stride;
        const int output = place + first.quotient - number;
        const bool has_tap = axis.size % axis.stride == 0 || tap < axis.size;
        return {tap, output, (bool)(has_tap & is_within(output, axis.output))};
    }
    // A negative distance divides into a quotient that is far too large.
    const Division output = divide(place + axis.padding - number * axis.dilation, axis.stride);
    return {number, output.quotient, (bool)((output.rest == 0) & is_within(output.quotient, axis.output))};
}

// A row is an input pixel of the block's phase, a column is an input channel, and a term is a tap of that phase and an
// output channel.
SHAPED conv_input_gradient(TiledConv shape, Client client, In dy, In weight, Out dx) {
    const Conv s = shape.conv;
    const int inputs = s.inputs / s.groups, outputs = s.outputs / s.groups;
    const int in_width = width_for(inputs), out_width = width_for(outputs);
    const Division block = divide(blockIdx.x, s.groups);
    const int group = block.rest;
    const Division tile = divide(block.quotient, phases_of(s.y) * phases_of(s.x));
    const Division phase = divide(tile.rest, phases_of(s.x));
    const int height = divide_up(s.y.input, phases_of(s.y)), width = divide_up(s.x.input, phases_of(s.x));
    const int first_tap_down = meeting(s.y, phase.quotient, 0, 0).tap;
    const int taps_down = divide_up(max(s.y.size - first_tap_down, 0), phases_of(s.y));

    const auto read_gradient = [=](int row, int k, bool is_wanted) INLINED {
        const Pixel in = pixel_number(row, height, width);
        const Division term = divide(k, outputs);
        const Division number = divide(term.quotient, taps_in_phase(s.x));
        const Meeting down = meeting(s.y, phase.quotient, in.y, number.quotient);
        const Meeting across = meeting(s.x, phase.rest, in.x, number.rest);
        const unsigned pixel = ((unsigned)in.sample * s.y.output + down.output) * s.x.output + across.output;
        const int at = pixel * s.outputs + group * outputs + term.rest;
        return load_if(is_wanted & down.exists & across.exists, dy, at, out_width);
    };
    const auto read_weight = [=](int column, int k, bool is_wanted) INLINED {
        const Division term = divide(k, outputs);
        const Division number = divide(term.quotient, taps_in_phase(s.x));
        const int tap_across = meeting(s.x, phase.rest, 0, number.rest).tap;
        const int tap = meeting(s.y, phase.quotient, 0, number.quotient).tap * s.x.size + tap_across;
        const int at = (tap * inputs + column) * s.outputs + group * outputs + term.rest;
        return load_if(is_wanted & (tap_across < s.x.size), weight, at, out_width);
    };
    const auto take = [=](int row, int column, Quad sum) INLINED {
        const Pixel in = pixel_number(row, height, width);
        const int y = in.y * phases_of(s.y) + phase.quotient;
        const int x = in.x * phases_of(s.x) + phase.rest;
        const int pixel = (in.sample * s.y.input + y) * s.x.input + x;
        if (y < s.y.input && x < s.x.input) store(dx, pixel * s.inputs + group * inputs + column, in_width, sum);
    };
    multiply(shape.tile, tile.quotient, {0, taps_down * taps_in_phase(s.x) * outputs},
             matrix<DEPTH>(client.batch * height * width, out_width, read_gradient),
             matrix<DEPTH>(inputs, out_width, read_weight), in_width, take);
}

// The gradient of a convolution's weights. That of its bias is one more row, whose input is always 1.
//
// Its sums are deep, since each pixel of the batch is a term. So they may be split into `parts`, which go to different
// blocks and which `sum_parts` then adds in order.
struct WeightGradient {
    int weight_rows, has_bias, columns, parts;
};

// This part's share of `count` terms, in multiples of `unit`.
INLINE Terms terms_of_part(WeightGradient s, int part, int count, int unit) {
    const int share = divide_up(count, s.parts * unit) * unit;
    return {part * share, min((part + 1) * share, count)};
}

INLINE void give_row(WeightGradient s, Client client, Out d_weight, Out d_bias, int row, int column, int width,
                     Quad sum) {
    const bool is_bias = s.has_bias && row == s.weight_rows;
    give_gradient(client, is_bias ? d_bias : d_weight, is_bias ? column : row * s.columns + column, width, sum);
}

INLINE int part_len(WeightGradient s) {
    return (s.weight_rows + s.has_bias) * s.columns;
}

SHAPED sum_parts(WeightGradient s, Client client, In parts, Out d_weight, Out d_bias) {
    const int width = width_for(s.columns);
    FOR_EACH_PACK(at, part_len(s), width) {
        Quad sum = {};
        _Pragma("unroll 4")
        for (int part = 0; part < s.parts; part++) sum = sum + load(parts, part * part_len(s) + at, width);
        const Division element = divide(at, s.columns);
        give_row(s, client, d_weight, d_bias, element.quotient, element.rest, width, sum);
    }
}

struct TiledWeightGradient {
    Conv conv;
    WeightGradient gradient;
    Tile tile;
};

// A row is a tap and an input channel, a column is an output channel, and a term is an output pixel.
SHAPED conv_weight_gradient(TiledWeightGradient shape, Client client, In x, In dy, Out parts, Out d_weight,
                            Out d_bias) {
    const Conv s = shape.conv;
    const WeightGradient gradient = shape.gradient;
    const int inputs = s.inputs / s.groups, outputs = s.outputs / s.groups;
    const int in_width = width_for(inputs), out_width = width_for(outputs);
    const Division block = divide(blockIdx.x, s.groups);
    const int group = block.rest;
    const Division tile = divide(block.quotient, gradient.parts);
    const int part = tile.rest;
    const auto read_input = [=](int row, int pixel, bool is_wanted) INLINED {
        const bool is_bias = gradient.has_bias && row == gradient.weight_rows;
        const Division tap = divide(row, inputs);
        Quad pack = load_under(s, is_wanted & !is_bias, x, pixel, tap.quotient, group * inputs + tap.rest, in_width);
        // Past the last term this 1 meets a 0.
        if (is_bias) pack.at[0] = 1.0f;
        return pack;
    };
    const auto read_gradient = [=](int column, int pixel, bool is_wanted) INLINED {
        return load_if(is_wanted, dy, pixel * s.outputs + group * outputs + column, out_width);
    };
    const auto take = [=](int row, int column, Quad sum) INLINED {
        const int channel = group * outputs + column;
        if (gradient.parts == 1) {
            give_row(gradient, client, d_weight, d_bias, row, channel, out_width, sum);
        } else {
            store(parts, part * part_len(gradient) + row * s.outputs + channel, out_width, sum);
        }
    };
    const Terms terms = terms_of_part(gradient, part, client.batch * s.y.output * s.x.output, depth_of(shape.tile));
    multiply(shape.tile, tile.quotient, terms,
             matrix<SIDE>(gradient.weight_rows + gradient.has_bias, in_width, read_input),
             matrix<SIDE>(outputs, out_width, read_gradient), out_width, take);
}
