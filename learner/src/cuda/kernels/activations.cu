// The functions that apply to each element by itself, as in the graph crate's activation.rs.

// A number for the name of a variant of `Activation`. `number_of` in plan/elements.rs has the same formula.
__device__ constexpr int named(const char* name) {
    return *name == 0 ? 0 : (*name + 131 * named(name + 1)) % 1000003;
}

INLINE float sigmoid(float x) {
    return 1.0f / (1.0f + expf(-x));
}

// NaN stays NaN, as in PyTorch.
INLINE float clamped(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

INLINE bool clamp_is_flat_at(float x, float low, float high) {
    return x <= low || x >= high;
}

struct Activated {
    float value, slope;
};

// A new activation needs only a case here. `a` and `b` are the fields of its variant, in their order.
INLINE Activated activated(int activation, float a, float b, float x) {
    switch (activation) {
        case named("Clamp"):
            return {clamped(x, a, b), clamp_is_flat_at(x, a, b) ? 0.0f : 1.0f};
        case named("Affine"):
            return {a * x + b, a};
        case named("LeakyRelu"):
            return {x > 0.0f ? x : a * x, x > 0.0f ? 1.0f : a};
        case named("Elu"):
            return {x > 0.0f ? x : a * expm1f(x), x > 0.0f ? 1.0f : a * expf(x)};
        case named("Sigmoid"):
            return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
        case named("Tanh"):
            return {tanhf(x), 1.0f - tanhf(x) * tanhf(x)};
        case named("Silu"):
            return {x * sigmoid(x), sigmoid(x) * (1.0f + x * sigmoid(-x))};
        case named("Gelu"): {
            const float normal_cdf = 0.5f * erfcf(-0.70710678f * x);
            const float normal_density = 0.39894228f * expf(-0.5f * x * x);
            return {x * normal_cdf, normal_cdf + x * normal_density};
        }
        case named("GeluTanh"): {
            // (1 + tanh(u)) / 2 is sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 x^3).
            const float inner = 1.5957691f * (x + 0.044715f * x * x * x);
            const float inner_slope = 1.5957691f * (1.0f + 3.0f * 0.044715f * x * x);
            return {x * sigmoid(inner), sigmoid(inner) * (1.0f + x * sigmoid(-inner) * inner_slope)};
        }
        case named("Hardsigmoid"):
            return {clamped(x + 3.0f, 0.0f, 6.0f) / 6.0f, fabsf(x) < 3.0f ? 1.0f / 6.0f : 0.0f};
        case named("Hardswish"): {
            const float gate = clamped(x + 3.0f, 0.0f, 6.0f) / 6.0f;
            return {x * gate, fabsf(x) < 3.0f ? x / 3.0f + 0.5f : gate};
        }
        case named("Reciprocal"):
            return {1.0f / x, -1.0f / (x * x)};
        default:
            // An activation that has no case cannot pass the comparison with the CPU.
            return {nanf(""), nanf("")};
    }
}

INLINE Quad clamped(Quad pack, float low, float high) {
    EACH_OF_FOUR(j) pack.at[j] = clamped(pack.at[j], low, high);
    return pack;
}

struct Activation {
    int number, width;
};

SHAPED activate(Activation s, Client client, int len, float a, float b, In x, Out y) {
    FOR_EACH_PACK(at, client.batch * len, s.width) {
        Quad pack = load(x, at, s.width);
        EACH_OF_FOUR(j) pack.at[j] = activated(s.number, a, b, pack.at[j]).value;
        store(y, at, s.width, pack);
    }
}

SHAPED slope(Activation s, Client client, int len, float a, float b, In dy, In x, Out dx) {
    FOR_EACH_PACK(at, client.batch * len, s.width) {
        Quad pack = load(x, at, s.width);
        EACH_OF_FOUR(j) pack.at[j] = activated(s.number, a, b, pack.at[j]).slope;
        store(dx, at, s.width, pack * load(dy, at, s.width));
    }
}
