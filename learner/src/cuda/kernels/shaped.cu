// What the kernels that run a model's program share.
//
// A SHAPED kernel's first parameter is its shape, a struct of ints. source.rs writes a wrapper for each shape that a
// model needs, which passes it as constants. The compiler then unrolls the loops, turns divisions into products, and
// drops the branches that are not taken. The tests compile each kernel just once, and pass the shape as they run.
//
// The wrapper also picks the block's client, so a kernel sees only that client's part of each buffer. Values have one
// sample after another, with the channels of each pixel together. A buffer that a model lacks, such as a bias, is null.

#define SHAPED INLINE void
// The compiler leaves registers for two blocks on a multiprocessor, so that one computes while the other waits.
#define WRAPPER extern "C" __global__ void __launch_bounds__(THREADS, 2)
#define UNROLL _Pragma("unroll")
// Counts `i` up to `count`, which is at most the constant `most`. The compiler unrolls loops before it knows the shape,
// so it needs that constant. An array stays in registers only if all loops over it are unrolled.
#define UNROLL_UP_TO(most, i, count) UNROLL for (int i = 0; i < (most); i++) if (i < (count))
// For lambdas. A shape is constant only in code that is inlined into the wrapper.
#define INLINED __attribute__((always_inline))

using In = Buffer<const float>;
using Out = Buffer<float>;

// The shape of a kernel that needs none.
struct AnyShape {};

// The block's client, in one step.
struct Client {
    int batch;
    int step;
    float rate;
    // Under plain SGD no gradient is stored: the backward pass changes the weights.
    bool steps_at_once;
    unsigned long long dropout_key;
};

INLINE Client client_in(Buffer<const Task> tasks, int step, int steps_at_once) {
    __builtin_assume(threadIdx.x < THREADS);
    return {batch_in(tasks, step), step, tasks[blockIdx.y].rate, steps_at_once != 0, tasks[blockIdx.y].dropout_key};
}

// Four floats that move between registers and memory in one instruction.
struct alignas(16) Quad {
    float at[4];
};

#define EACH_OF_FOUR(j) UNROLL for (int j = 0; j < 4; j++)

INLINE Quad all(float value) {
    return {{value, value, value, value}};
}

#define QUAD_OPERATOR(sign)                                \
    INLINE Quad operator sign(Quad a, const Quad b) {      \
        EACH_OF_FOUR(j) a.at[j] = a.at[j] sign b.at[j];    \
        return a;                                          \
    }
QUAD_OPERATOR(+)
QUAD_OPERATOR(-)
QUAD_OPERATOR(*)

#ifdef __CUDACC_RTC__
// A buffer as a launch passes it. `Parts` in device.rs has the same layout. Only the tests read `len`.
template <class T>
struct Parts {
    T* first;
    int stride, len;
};

template <class T>
INLINE T* own(Parts<T> parts) {
    return own(parts.first, parts.stride);
}

INLINE const float* aligned(In buffer, int at) {
    return buffer + at;
}
#endif

// A *pack* is `width` neighbouring floats in a Quad. It has four if they divide the channels, and otherwise one.
INLINE int width_for(int channels) {
    return channels % 4 == 0 ? 4 : 1;
}

// Spreads the packs in `count` floats over the threads of one client's blocks. `at` is where a pack starts.
#define FOR_EACH_PACK(at, count, width) \
    for (int at = (blockIdx.x * THREADS + threadIdx.x) * (width); at < (count); at += gridDim.x * THREADS * (width))

INLINE Quad load(In from, int at, int width) {
    if (width == 4) return *(const Quad*)aligned(from, at);
    return {{from[at], 0.0f, 0.0f, 0.0f}};
}

// A read that is not wanted gives zeros, and touches no memory.
INLINE Quad load_if(bool is_wanted, In from, int at, int width) {
#ifdef __CUDACC_RTC__
    // In C++ this becomes a branch, into which the compiler moves address arithmetic that belongs outside the loop.
    Quad pack = {};
#define LOAD_IF(instruction)                                                                                        \
    asm volatile("{ .reg .pred p; .reg .u64 a; setp.ne.s32 p, %4, 0; mad.wide.s32 a, %6, 4, %5; @p " instruction " }" \
                 : "+f"(pack.at[0]), "+f"(pack.at[1]), "+f"(pack.at[2]), "+f"(pack.at[3])                           \
                 : "r"((int)is_wanted), "l"(__cvta_generic_to_global(from)), "r"(at))
    if (width == 4) {
        LOAD_IF("ld.global.v4.f32 {%0, %1, %2, %3}, [a];");
    } else {
        LOAD_IF("ld.global.f32 %0, [a];");
    }
    return pack;
#else
    return is_wanted ? load(from, at, width) : Quad{};
#endif
}

INLINE Quad load_or(float otherwise, In from, int at, int width) {
    return from ? load(from, at, width) : all(otherwise);
}

INLINE void store(Out to, int at, int width, Quad pack) {
    if (width == 4) {
        *(Quad*)aligned(to, at) = pack;
    } else {
        to[at] = pack.at[0];
    }
}

// Hands over a part of a tensor's gradient. `to` is the tensor itself if the client steps at once, and is null for a
// tensor that is not trained.
INLINE void give_gradient(Client client, Out to, int at, int width, Quad gradient) {
    if (!to) return;
    store(to, at, width, client.steps_at_once ? load(to, at, width) - all(client.rate) * gradient : gradient);
}

struct Division {
    int quotient, rest;
};

// For numbers that are not negative, which divide in fewer instructions.
INLINE Division divide(unsigned number, unsigned by) {
    return {(int)(number / by), (int)(number % by)};
}

INLINE int divide_up(int number, int by) {
    return divide(number + by - 1, by).quotient;
}

INLINE bool is_within(int index, int len) {
    return (unsigned)index < (unsigned)len;
}

// One axis of a window that slides over an image. `input` and `output` count pixels.
struct Axis {
    int input, output, size, stride, padding, dilation;
};

struct Pixel {
    int sample, y, x;
};

INLINE Pixel pixel_number(int number, int height, int width) {
    const Division line = divide(number, width);
    const Division image = divide(line.quotient, height);
    return {image.quotient, image.rest, line.rest};
}

// Threads of one block that add up their shares: `size` of them from thread `leader` on, `spacing` apart.
struct Team {
    int leader, size, spacing;
};

// The block as a table with `lanes` columns, in which each column is a team. The last threads may be in no row.
struct Lane {
    int number, row, rows;
    Team team;
};

INLINE Lane lane_among(int lanes) {
    const Division thread = divide(threadIdx.x, lanes);
    return {thread.rest, thread.quotient, THREADS / lanes, {thread.rest, THREADS / lanes, lanes}};
}

__shared__ Quad team_shares[THREADS];
__shared__ Quad team_sums[THREADS];

// The sum of the shares of this thread's team, added in order. All threads of the block must call it.
INLINE Quad sum_over(Team team, Quad share) {
    team_shares[threadIdx.x] = share;
    __syncthreads();  // the shares are in
    if ((int)threadIdx.x == team.leader) {
        _Pragma("unroll 4")
        for (int i = 1; i < team.size; i++) share = share + team_shares[team.leader + i * team.spacing];
        team_sums[team.leader] = share;
    }
    __syncthreads();  // the teams have their sums
    return team_sums[team.leader];
}
