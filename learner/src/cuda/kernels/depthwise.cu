// Depthwise convolutions, in which each channel is a group by itself. They have too few products for a tile to pay, so
// a thread just takes a pack of channels. The weights have a row for each tap.

SHAPED depthwise_forward(Conv s, Client client, In x, In weight, In bias, float low, float high, Out y) {
    const int width = width_for(s.outputs);
    FOR_EACH_PACK(at, client.batch * s.y.output * s.x.output * s.outputs, width) {
        const Division element = divide(at, s.outputs);
        const int channel = element.rest;
        Quad sum = load_or(0.0f, bias, channel, width);
        _Pragma("unroll 9") for (int tap = 0; tap < s.y.size * s.x.size; tap++) {
            const Quad input = load_under(s, true, x, element.quotient, tap, channel, width);
            sum = sum + input * load(weight, tap * s.outputs + channel, width);
        }
        store(y, at, width, clamped(sum, low, high));
    }
}

SHAPED depthwise_input_gradient(Conv s, Client client, In dy, In weight, Out dx) {
    const int width = width_for(s.inputs);
    FOR_EACH_PACK(at, client.batch * s.y.input * s.x.input * s.inputs, width) {
        const Division element = divide(at, s.inputs);
        const int channel = element.rest;
        const Pixel in = pixel_number(element.quotient, s.y.input, s.x.input);
        const Division y = divide(in.y, phases_of(s.y)), x = divide(in.x, phases_of(s.x));
        Quad sum = {};
        _Pragma("unroll 9") for (int i = 0; i < taps_in_phase(s.y) * taps_in_phase(s.x); i++) {
            const Meeting down = meeting(s.y, y.rest, y.quotient, i / taps_in_phase(s.x));
            const Meeting across = meeting(s.x, x.rest, x.quotient, i % taps_in_phase(s.x));
            if (!(down.exists & across.exists)) continue;
            const int pixel = (in.sample * s.y.output + down.output) * s.x.output + across.output;
            const int tap = down.tap * s.x.size + across.tap;
            sum = sum + load(dy, pixel * s.outputs + channel, width) * load(weight, tap * s.outputs + channel, width);
        }
        store(dx, at, width, sum);
    }
}

// The most rows of the gradient that a thread keeps: the taps of a 3 x 3 window, and a bias.
constexpr int DEPTHWISE_ROWS = 10;

// A block takes `lanes` packs of channels.
struct DepthwiseGradient {
    Conv conv;
    WeightGradient gradient;
    int lanes;
};

SHAPED depthwise_weight_gradient(DepthwiseGradient shape, Client client, In x, In dy, Out parts) {
    const Conv s = shape.conv;
    const WeightGradient gradient = shape.gradient;
    const int width = width_for(s.outputs);
    const int rows = gradient.weight_rows + gradient.has_bias;
    const int rows_at_once = min(rows, DEPTHWISE_ROWS);
    const Lane lane = lane_among(shape.lanes);
    const Division block = divide(blockIdx.x, gradient.parts);
    const int channel = (block.quotient * shape.lanes + lane.number) * width;
    const bool has_work = channel < s.outputs && lane.row < lane.rows;
    const Terms pixels = terms_of_part(gradient, block.rest, client.batch * s.y.output * s.x.output, 1);
    for (int first_row = 0; first_row < rows; first_row += rows_at_once) {
        Quad sums[DEPTHWISE_ROWS] = {};
        _Pragma("unroll 1")
        for (int pixel = pixels.start + lane.row; has_work && pixel < pixels.end; pixel += lane.rows) {
            const Quad incoming = load(dy, pixel * s.outputs + channel, width);
            UNROLL_UP_TO(DEPTHWISE_ROWS, i, rows_at_once) {
                const int tap = first_row + i;
                const Quad input =
                    tap < gradient.weight_rows ? load_under(s, true, x, pixel, tap, channel, width) : all(1.0f);
                sums[i] = sums[i] + input * incoming;
            }
        }
        UNROLL_UP_TO(DEPTHWISE_ROWS, i, rows_at_once) {
            const Quad sum = sum_over(lane.team, sums[i]);
            const int at = block.rest * part_len(gradient) + (first_row + i) * s.outputs + channel;
            if (has_work && lane.row == 0 && first_row + i < rows) store(parts, at, width, sum);
        }
    }
}
