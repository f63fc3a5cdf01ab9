// A stand-in for libcuda, compiled after the kernels and their host runtime. With it the tests reach the code that
// otherwise only a GPU runs. FAKE_GPUS has a letter for each GPU: `a` and `b` are two kinds, and `x` corrupts copies.
#include <cstdio>
#include <cstdlib>

constexpr int INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_IMAGE = 200, NO_CONTEXT = 201, NOT_FOUND = 500, FAILED = 719;

static const std::string gpus = std::getenv("FAKE_GPUS");
// A context is the address of its GPU's letter.
static thread_local const char* current;

template <class T, class U>
static int give(T* place, U value) {
    *place = value;
    return 0;
}

extern "C" {
int cuDriverGetVersion(int* version) { return give(version, 99000); }
int cuInit(unsigned) { return gpus.empty() ? NO_DEVICE : 0; }
int cuGetErrorString(int, const char** text) { return give(text, "fake failure"); }
int cuDeviceGetCount(int* count) { return give(count, gpus.size()); }
int cuDeviceGet(int* device, unsigned index) { return index < gpus.size() ? give(device, index) : INVALID_VALUE; }
int cuDeviceGetUuid_v2(void*, int) { return INVALID_VALUE; }
int cuDeviceGetName(char* name, int len, int device) { return std::snprintf(name, len, "Fake %c", gpus[device]) < 0; }
// Attribute 75 is the major compute capability.
int cuDeviceGetAttribute(int* value, int attribute, int) { return give(value, attribute == 75 ? 9 : 0); }
int cuDevicePrimaryCtxRetain(const char** context, int device) { return give(context, &gpus[device]); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxGetCurrent(const char** context) { return give(context, current); }
int cuCtxSetCurrent(const char* context) { return give(&current, context); }
int cuStreamSynchronize(void*) { return 0; }
int cuModuleLoadData(void** module, void* image) { return std::memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : give(module, image); }
int cuModuleUnload(void*) { return 0; }

int cuModuleGetFunction(const char** function, void*, const char* name) {
    return kernels.count(name) ? give(function, kernels.find(name)->first.c_str()) : NOT_FOUND;
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) { return give(free, *total = 1 << 30); }
int cuMemAlloc_v2(std::uint64_t* address, std::size_t bytes) { return current ? give(address, host_allocate(bytes)) : NO_CONTEXT; }
int cuMemFree_v2(std::uint64_t address) { return host_release(address), 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, std::size_t bytes) { return std::memcpy(to, from, bytes), 0; }

int cuMemcpyDtoH_v2(char* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    to[2] ^= *current == 'x' ? 0x40 : 0;
    return 0;
}

int cuLaunchKernel(const char* name, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned, void*, void** values, void**) {
    if (!current || z != 1 || threads != THREADS || block_y != 1 || block_z != 1) return INVALID_VALUE;
    return host_launch(name, x, y, values) ? FAILED : 0;
}
}
