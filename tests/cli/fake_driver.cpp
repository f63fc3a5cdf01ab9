// A stand-in for libcuda, compiled after the kernels and their host runtime. With it the tests reach the code that
// otherwise only a GPU runs. It stands in for NVML too. These variables shape it:
//   FAKE_GPUS          A letter for each GPU: `a` and `b` are two kinds, `x` corrupts copies, and `m` is a part of a
//                      card under MIG. Without it there is an `a` for each number in CUDA_VISIBLE_DEVICES.
//   FAKE_DRIVER        The CUDA version, such as 12040 for 12.4.
//   FAKE_ARCHITECTURE  Such as 90 for sm_90.
//   FAKE_INIT_ERROR    The status with which the driver fails to start.
//   FAKE_LAUNCH_LOG    A file to which a line is added for each launch: the kernel, and its blocks for each client.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

constexpr int NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6;
constexpr int INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_IMAGE = 200, NO_CONTEXT = 201, NOT_FOUND = 500, FAILED = 719;

static std::string variable(const char* name, const std::string& otherwise) {
    return std::getenv(name) ? std::getenv(name) : otherwise;
}

static std::string visible_gpus() {
    std::string list = variable("CUDA_VISIBLE_DEVICES", "");
    return std::string(list.empty() ? 0 : 1 + std::count(list.begin(), list.end(), ','), 'a');
}

static const std::string gpus = variable("FAKE_GPUS", visible_gpus());
static const int architecture = std::stoi(variable("FAKE_ARCHITECTURE", "90"));
// A context is the address of its GPU's letter.
static thread_local const char* current;

template <class T, class U>
static int give(T* place, U value) {
    *place = value;
    return 0;
}

// A copy is made as late as a real stream may make it: before the next launch, or when the stream is waited for.
struct Stream {
    std::vector<std::function<void()>> copies;

    int finish_copies() {
        for (const auto& copy : copies) copy();
        copies.clear();
        return 0;
    }
};

static std::map<const char*, std::size_t> pinned;

static bool is_pinned(const char* start, std::size_t bytes) {
    const auto holds = [=](const auto& range) { return range.first <= start && start + bytes <= range.first + range.second; };
    return std::any_of(pinned.begin(), pinned.end(), holds);
}

extern "C" {
int cuDriverGetVersion(int* version) { return give(version, std::stoi(variable("FAKE_DRIVER", "99000"))); }
int cuInit(unsigned) { return gpus.empty() ? NO_DEVICE : std::stoi(variable("FAKE_INIT_ERROR", "0")); }
int cuGetErrorString(int, const char** text) { return give(text, "fake failure"); }
int cuDeviceGetCount(int* count) { return give(count, gpus.size()); }
int cuDeviceGet(int* device, unsigned index) { return index < gpus.size() ? give(device, index) : INVALID_VALUE; }
// Like a driver before CUDA 11.4, it has no cuDeviceGetUuid_v2. Every byte of a UUID is the GPU's letter.
int cuDeviceGetUuid(void* uuid, int device) { return std::memset(uuid, gpus[device], 16), 0; }
int cuDeviceGetName(char* name, int len, int device) { return std::snprintf(name, len, "Fake %c", gpus[device]) < 0; }
// Attribute 75 is the major compute capability, and 76 the minor.
int cuDeviceGetAttribute(int* value, int attribute, int) { return give(value, attribute == 75 ? architecture / 10 : architecture % 10); }
int cuDevicePrimaryCtxRetain(const char** context, int device) { return give(context, &gpus[device]); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(const char* context) { return give(&current, context); }
int cuStreamCreate(Stream** stream, unsigned) { return current ? give(stream, new Stream) : NO_CONTEXT; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamSynchronize(Stream* stream) { return stream->finish_copies(); }
int cuModuleLoadData(void** module, void* image) { return std::memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : give(module, image); }
int cuModuleUnload(void*) { return 0; }

// A function is its name, which has its shape.
int cuModuleGetFunction(const char** function, void*, const char* name) {
    return kernels.count(function_in(name)) ? give(function, strdup(name)) : NOT_FOUND;
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) { return give(free, *total = 1 << 30); }
int cuMemAlloc_v2(std::uint64_t* address, std::size_t bytes) { return current ? give(address, host_allocate(bytes)) : NO_CONTEXT; }
int cuMemFree_v2(std::uint64_t address) { return host_release(address), 0; }

int cuMemAllocHost_v2(char** start, std::size_t bytes) {
    *start = static_cast<char*>(std::malloc(bytes));
    pinned[*start] = bytes;
    return 0;
}

int cuMemFreeHost(char* start) {
    if (!pinned.erase(start)) return INVALID_VALUE;
    std::free(start);
    return 0;
}

// A real driver takes memory that is not pinned too, but then makes the caller wait.
int cuMemcpyHtoDAsync_v2(char* to, const char* from, std::size_t bytes, Stream* stream) {
    if (!is_pinned(from, bytes)) return INVALID_VALUE;
    stream->copies.push_back([=] { std::memcpy(to, from, bytes); });
    return 0;
}

int cuMemcpyDtoHAsync_v2(char* to, const char* from, std::size_t bytes, Stream* stream) {
    if (!is_pinned(to, bytes)) return INVALID_VALUE;
    stream->copies.push_back([=] {
        std::memcpy(to, from, bytes);
        to[2] ^= *current == 'x' ? 0x40 : 0;
    });
    return 0;
}

int cuLaunchKernel(const char* name, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned, Stream* stream, void** values, void**) {
    if (!current || z != 1 || threads != THREADS || block_y != 1 || block_z != 1) return INVALID_VALUE;
    if (const char* log = std::getenv("FAKE_LAUNCH_LOG")) std::ofstream(log, std::ios::app) << name << ' ' << x << '\n';
    stream->finish_copies();
    return host_launch(name, x, y, values) ? FAILED : 0;
}

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

// A handle is the GPU's letter.
int nvmlDeviceGetHandleByUUID(const char* uuid, std::size_t* device) {
    if (!std::strcmp(uuid, "GPU-61616161-6161-6161-6161-616161616161")) return give(device, 'a');
    if (!std::strcmp(uuid, "MIG-6d6d6d6d-6d6d-6d6d-6d6d-6d6d6d6d6d6d")) return give(device, 'm');
    return NVML_NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(std::size_t device, unsigned* rates) {
    return device == 'm' ? NVML_NOT_SUPPORTED : give(rates, 40);
}

// The bytes in use follow the struct's version and its total, reserved and free bytes.
int nvmlDeviceGetMemoryInfo_v2(std::size_t, std::uint64_t* memory) { return give(&memory[4], 5 << 20); }
}
