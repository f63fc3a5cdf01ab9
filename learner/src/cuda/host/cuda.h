// Just enough of CUDA C++ to compile the kernels for the host. Test code only.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#define __global__
#define __device__
#define __forceinline__ inline
#define __builtin_assume(condition)
#define __launch_bounds__(threads)
// Blocks run one at a time, so one copy serves. The section lets the runtime poison it before each block.
#define __shared__ static __attribute__((section("block_memory")))

using std::max;
using std::min;

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, gridDim;

// Hands over to the block's next thread.
static void __syncthreads();
static const char* fault;

// A pointer that knows its allocation. An access outside it fails the launch.
template <class T>
struct Buffer {
    T* start;
    long long len, offset;

    explicit operator bool() const { return start; }
    operator Buffer<const T>() const { return {start, len, offset}; }
    Buffer operator+(long long by) const { return {start, len, offset + by}; }

    T& operator[](long long index) const {
        if (offset + index >= 0 && offset + index < len) return start[offset + index];
        fault = "an access is out of bounds";
        static std::remove_const_t<T> nowhere;
        return nowhere;
    }
};

// The place of four floats that move in one instruction. A GPU faults if that is not a multiple of 16 bytes.
static const float* aligned(Buffer<const float> buffer, int at) {
    const bool is_inside = buffer.offset + at >= 0 && buffer.offset + at + 4 <= buffer.len;
    if (is_inside && reinterpret_cast<std::uintptr_t>(&buffer[at]) % 16 == 0) return &buffer[at];
    fault = is_inside ? "an access is not aligned" : "an access is out of bounds";
    alignas(16) static float nowhere[4];
    return nowhere;
}
