// What every kernel shares. source.rs lists the files of this folder in the order in which they are compiled.
//
// blockIdx.y is the client, so one launch serves a whole cohort. Every block has THREADS threads. No kernel uses
// atomics, and the order of every sum depends only on the shape and on the client's own batch size. So results repeat
// for any size of cohort.
//
// A KERNEL is the same for every model. A SHAPED kernel is compiled for each shape that a model needs: see shaped.cu.

#ifdef __CUDACC_RTC__
// Device memory. The tests supply a version that checks bounds.
template <class T>
using Buffer = T*;
#endif

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define INLINE __device__ __forceinline__

// Spreads 0..count over the threads of one client's blocks.
#define FOR_EACH(i, count) for (int i = blockIdx.x * THREADS + threadIdx.x; i < (count); i += gridDim.x * THREADS)

constexpr int THREADS = 256;

// One client's work. `DeviceTask` in cohort.rs has the same layout.
struct Task {
    int batch;
    int steps;
    int first;    // where its batches start in `rows`, `losses` and `ranks`
    int version;  // the place of its starting model in `versions`
    float rate;
    float weight;
    unsigned long long dropout_key;
};

// The samples of this block's client in `step`: none once it has taken all its steps.
INLINE int batch_in(Buffer<const Task> tasks, int step) {
    return step < tasks[blockIdx.y].steps ? tasks[blockIdx.y].batch : 0;
}

// This block's client's part of a buffer that has `stride` elements for each client.
template <class B>
INLINE B own(B buffer, int stride) {
    return buffer + (long long)blockIdx.y * stride;
}

INLINE bool is_finite(float x) {
    return fabsf(x) <= 3.402823466e38f;
}
