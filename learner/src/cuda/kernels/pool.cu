// Max and average pools. The backward kernel gathers, so that no two threads write one element.

enum { MAXIMUM, AVERAGE, AVERAGE_WITHOUT_PADDING };

// An axis whose window has the size 0 is adaptive: it divides the input among the output's pixels.
struct Pool {
    Axis y, x;
    int channels, reduction;
};

// Pixels along one axis, from `start` to just before `end`. An average is divided by `divisor`.
struct Span {
    int start, end, divisor;
};

// The input pixels under an output pixel, as `Pool::span` in the graph crate has them.
INLINE Span span_under(Axis axis, int reduction, int place) {
    if (axis.size == 0) {
        const int start = (long long)place * axis.input / axis.output;
        const int end = ((place + 1ll) * axis.input + axis.output - 1) / axis.output;
        return {start, end, end - start};
    }
    const int padded_start = place * axis.stride - axis.padding;
    const int padded_end = min(padded_start + axis.size, axis.input + axis.padding);
    const int start = max(padded_start, 0);
    const int end = min(padded_end, axis.input);
    return {start, end, reduction == AVERAGE ? padded_end - padded_start : end - start};
}

// The output pixels whose windows cover an input pixel.
INLINE Span span_over(Axis axis, int place) {
    if (axis.size == 0) {
        const int start = (long long)place * axis.output / axis.input;
        const int last = ((place + 1ll) * axis.output - 1) / axis.input;
        return {start, last + 1, 0};
    }
    const int padded = place + axis.padding;
    const int start = divide_up(max(padded - axis.size + 1, 0), axis.stride);
    return {start, min(divide(padded, axis.stride).quotient + 1, axis.output), 0};
}

// A max pool notes in `winners` the first pixel that has each maximum.
SHAPED pool(Pool s, Client client, In x, Out y, Buffer<int> winners) {
    const int width = width_for(s.channels);
    FOR_EACH_PACK(at, client.batch * s.y.output * s.x.output * s.channels, width) {
        const Division element = divide(at, s.channels);
        const Pixel out = pixel_number(element.quotient, s.y.output, s.x.output);
        const Span down = span_under(s.y, s.reduction, out.y);
        const Span across = span_under(s.x, s.reduction, out.x);
        Quad result = {};
        int winner[4] = {-1, -1, -1, -1};
        for (int row = down.start; row < down.end; row++) {
            _Pragma("unroll 2") for (int column = across.start; column < across.end; column++) {
                const int pixel = (out.sample * s.y.input + row) * s.x.input + column;
                const Quad pack = load(x, pixel * s.channels + element.rest, width);
                EACH_OF_FOUR(j) {
                    if (s.reduction != MAXIMUM) {
                        result.at[j] += pack.at[j];
                    } else if (winner[j] < 0 || pack.at[j] > result.at[j] || pack.at[j] != pack.at[j]) {
                        result.at[j] = pack.at[j];
                        winner[j] = pixel;
                    }
                }
            }
        }
        if (s.reduction == MAXIMUM) {
            EACH_OF_FOUR(j) if (j < width) winners[at + j] = winner[j];
        } else {
            result = result * all(1.0f / (down.divisor * across.divisor));
        }
        store(y, at, width, result);
    }
}

SHAPED pool_gradient(Pool s, Client client, In dy, Buffer<const int> winners, Out dx) {
    const int width = width_for(s.channels);
    FOR_EACH_PACK(at, client.batch * s.y.input * s.x.input * s.channels, width) {
        const Division element = divide(at, s.channels);
        const Pixel in = pixel_number(element.quotient, s.y.input, s.x.input);
        const Span down = span_over(s.y, in.y);
        const Span across = span_over(s.x, in.x);
        Quad sum = {};
        for (int row = down.start; row < down.end; row++) {
            _Pragma("unroll 1") for (int column = across.start; column < across.end; column++) {
                const int window = ((in.sample * s.y.output + row) * s.x.output + column) * s.channels + element.rest;
                const Quad gradient = load(dy, window, width);
                if (s.reduction == MAXIMUM) {
                    EACH_OF_FOUR(j) if (j < width && winners[window + j] == element.quotient) {
                        sum.at[j] += gradient.at[j];
                    }
                } else {
                    const int divisor =
                        span_under(s.y, s.reduction, row).divisor * span_under(s.x, s.reduction, column).divisor;
                    sum = sum + gradient * all(1.0f / divisor);
                }
            }
        }
        store(dx, at, width, sum);
    }
}
