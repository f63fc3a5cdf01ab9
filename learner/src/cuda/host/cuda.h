// Just enough of CUDA C++ to compile the kernels for the host. Test code only.
#include <algorithm>
#include <cmath>
#include <type_traits>

#define __global__
#define __device__
#define __forceinline__ inline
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

    Buffer operator+(long long by) const { return {start, len, offset + by}; }

    T& operator[](long long index) const {
        if (offset + index >= 0 && offset + index < len) return start[offset + index];
        fault = "an access is out of bounds";
        static std::remove_const_t<T> nowhere;
        return nowhere;
    }
};
