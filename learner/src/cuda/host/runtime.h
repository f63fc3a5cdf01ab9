// Runs the kernels on the host. It is compiled after them.
//
// A block's threads are fibers that each run up to the next barrier in turn, forwards in one block and backwards in
// the next. So a missing barrier gives wrong numbers, and one that not every thread reaches fails the launch.
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

extern char __start_block_memory[], __stop_block_memory[];

// All ones is NaN as a float and -1 as an int.
constexpr int POISON = 0xff;

static std::map<std::uint64_t, std::size_t> allocations;

struct Fiber {
    jmp_buf resume;
    bool finished;
    alignas(16) char stack[1 << 16];
};
static Fiber fibers[THREADS];
static jmp_buf scheduler;
static std::function<void()> body;

static void __syncthreads() {
    if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void fiber_main() {
    for (;;) {
        __syncthreads();
        body();
        fibers[threadIdx.x].finished = true;
    }
}

// Contexts only give each fiber its stack. Switching uses _longjmp, which makes no system call.
__attribute__((noinline)) static void start_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibers[threadIdx.x].stack;
    context.uc_stack.ss_size = sizeof(Fiber::stack);
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume_fiber() {
    if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x].resume, 1);
}

static void run_block(bool backwards) {
    std::memset(__start_block_memory, POISON, __stop_block_memory - __start_block_memory);
    for (Fiber& fiber : fibers) fiber.finished = false;
    for (int finished = 0; finished < THREADS;) {
        if (finished > 0) fault = "only some threads reach a barrier";
        for (int turn = 0; turn < THREADS; turn++) {
            threadIdx.x = backwards ? THREADS - 1 - turn : turn;
            if (fibers[threadIdx.x].finished) continue;
            resume_fiber();
            finished += fibers[threadIdx.x].finished;
        }
    }
}

// How a parameter is named in a signature, and how it is read from a launch's list of pointers to values.
template <class T>
struct Parameter {
    static std::string name() {
        using U = std::remove_const_t<T>;
        if (std::is_same_v<U, Task>) return "task" + std::to_string(sizeof(Task));
        if (std::is_same_v<U, double>) return "f64";
        return std::is_same_v<U, float> ? "f32" : std::is_same_v<U, int> ? "i32" : std::is_same_v<U, unsigned char> ? "u8" : "?";
    }
    static T read(void* value) { return *static_cast<T*>(value); }
};

template <class T>
struct Parameter<Buffer<T>> {
    static std::string name() { return "*" + Parameter<T>::name(); }
    static Buffer<T> read(void* value) {
        const auto found = allocations.find(*static_cast<std::uint64_t*>(value));
        if (found == allocations.end()) return {nullptr, 0, 0};
        return {reinterpret_cast<T*>(found->first), static_cast<long long>(found->second / sizeof(T)), 0};
    }
};

struct Kernel {
    std::string signature;
    std::function<std::function<void()>(void**)> bind;

    template <class... P>
    Kernel(void (*function)(P...)) : Kernel(function, std::index_sequence_for<P...>{}) {}

    template <class... P, std::size_t... I>
    Kernel(void (*function)(P...), std::index_sequence<I...>) : signature((... + (Parameter<P>::name() + " "))) {
        bind = [function](void** values) { return std::bind(function, Parameter<P>::read(values[I])...); };
    }
};

#define ENTRY(name) {#name, Kernel(name)}
static const std::map<std::string, Kernel> kernels = {
    ENTRY(product_64x64), ENTRY(product_32x128), ENTRY(product_16x256), ENTRY(product_32x32), ENTRY(product_16x64),
    ENTRY(load_bytes), ENTRY(load_floats), ENTRY(frame), ENTRY(relu), ENTRY(dropout), ENTRY(pool), ENTRY(unpool),
    ENTRY(score), ENTRY(begin), ENTRY(clip), ENTRY(sgd), ENTRY(adam), ENTRY(correct), ENTRY(finish), ENTRY(sum_deltas),
    ENTRY(add),
};

extern "C" std::uint64_t host_allocate(std::size_t bytes) {
    const auto address = reinterpret_cast<std::uint64_t>(std::memset(std::malloc(bytes), POISON, bytes));
    allocations[address] = bytes;
    return address;
}

extern "C" void host_release(std::uint64_t address) {
    allocations.erase(address);
    std::free(reinterpret_cast<void*>(address));
}

extern "C" const char* host_signature(const char* name) {
    return kernels.at(name).signature.c_str();
}

// Returns what went wrong, or null.
extern "C" const char* host_launch(const char* name, unsigned blocks, unsigned clients, void** values) {
    static bool started = false, backwards = false;
    for (threadIdx.x = 0; !started && threadIdx.x < THREADS; threadIdx.x++) start_fiber();
    started = true;
    if (blocks == 0 || blocks >= 1u << 31 || clients == 0 || clients > 65535) return "the grid is not valid";
    body = kernels.at(name).bind(values);
    fault = nullptr;
    gridDim = {blocks, clients};
    for (blockIdx.y = 0; blockIdx.y < clients && !fault; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < blocks && !fault; blockIdx.x++) run_block(backwards = !backwards);
    }
    return fault;
}
