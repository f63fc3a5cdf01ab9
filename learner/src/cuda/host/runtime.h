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
#include <sstream>
#include <string>
#include <tuple>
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
        if (std::is_same_v<U, unsigned char>) return "u8";
        return std::is_same_v<U, float> ? "f32" : std::is_same_v<U, int> ? "i32" : "?";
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

// The same for a shaped kernel, whose buffers are the client's parts.
template <class T>
struct ShapedParameter : Parameter<T> {};

template <class T>
struct ShapedParameter<Buffer<T>> {
    static std::string name() { return "&" + Parameter<T>::name(); }
    static Buffer<T> read(void* value) {
        struct Parts {
            T* first;
            int stride, len;
        };
        const Parts parts = *static_cast<Parts*>(value);
        return {own(parts.first, parts.stride), parts.len, 0};
    }
};

using Shape = std::vector<int>;

struct Kernel {
    std::string signature;
    std::size_t shape_len = 0;
    // Sets `body` for the client blockIdx.y.
    std::function<void(const Shape&, void**)> bind;
};

template <class... P, std::size_t... I>
static Kernel fixed_kernel(void (*function)(P...), std::index_sequence<I...>) {
    const auto bind = [function](const Shape&, void** values) {
        body =
            [function, arguments = std::tuple(Parameter<P>::read(values[I])...)] { std::apply(function, arguments); };
    };
    return {(... + (Parameter<P>::name() + " ")), 0, bind};
}

// This does what the wrappers in source.rs do.
template <class S, class... P, std::size_t... I>
static Kernel shaped_kernel(void (*function)(S, Client, P...), std::index_sequence<I...>) {
    const auto bind = [function](const Shape& numbers, void** values) {
        S shape;
        std::copy(numbers.begin(), numbers.end(), reinterpret_cast<int*>(&shape));
        const Client client = client_in(Parameter<Buffer<const Task>>::read(values[0]), Parameter<int>::read(values[1]),
                                        Parameter<int>::read(values[2]));
        body = [=, arguments = std::tuple(shape, client, ShapedParameter<P>::read(values[3 + I])...)] {
            if (client.batch > 0) std::apply(function, arguments);
        };
    };
    const std::string start = Parameter<Buffer<const Task>>::name() + " i32 i32 ";
    return {(start + ... + (ShapedParameter<P>::name() + " ")), sizeof(S) / sizeof(int), bind};
}

template <class... P>
static Kernel kernel_of(void (*function)(P...)) {
    return fixed_kernel(function, std::index_sequence_for<P...>{});
}

template <class S, class... P>
static Kernel kernel_of(void (*function)(S, Client, P...)) {
    return shaped_kernel(function, std::index_sequence_for<P...>{});
}

#define ENTRY(name) {#name, kernel_of(name)}
static const std::map<std::string, Kernel> kernels = {
    ENTRY(load_bytes), ENTRY(load_floats), ENTRY(score), ENTRY(begin), ENTRY(clear), ENTRY(clip), ENTRY(sgd),
    ENTRY(adam), ENTRY(correct), ENTRY(finish), ENTRY(sum_deltas), ENTRY(add), ENTRY(activate), ENTRY(slope),
    ENTRY(add_values), ENTRY(multiply_values), ENTRY(dropout), ENTRY(gather), ENTRY(gather_gradient),
    ENTRY(repeat_tensor), ENTRY(tensor_gradient), ENTRY(embed), ENTRY(embedding_gradient), ENTRY(pool),
    ENTRY(pool_gradient), ENTRY(measure_planes), ENTRY(measure_channels), ENTRY(recall_channels), ENTRY(measure_runs),
    ENTRY(norm_forward), ENTRY(sum_plane_gradients), ENTRY(sum_channel_gradients), ENTRY(sum_run_gradients),
    ENTRY(norm_input_gradient), ENTRY(norm_weight_gradient), ENTRY(conv_forward), ENTRY(conv_input_gradient),
    ENTRY(conv_weight_gradient), ENTRY(sum_parts), ENTRY(depthwise_forward), ENTRY(depthwise_input_gradient),
    ENTRY(depthwise_weight_gradient), ENTRY(lstm_forward), ENTRY(lstm_backward),
};

// A kernel's name is that of its function. A shaped one's goes on with its shape, as in `dropout__49_16_0`.
static std::string function_in(const std::string& name) {
    return name.substr(0, name.find("__"));
}

static Shape shape_in(const std::string& name) {
    std::string numbers = name.substr(function_in(name).size());
    std::replace(numbers.begin(), numbers.end(), '_', ' ');
    std::istringstream stream(numbers);
    Shape shape;
    for (int number; stream >> number;) shape.push_back(number);
    return shape;
}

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
    return kernels.at(function_in(name)).signature.c_str();
}

// Returns what went wrong, or null.
extern "C" const char* host_launch(const char* name, unsigned blocks, unsigned clients, void** values) {
    static bool started = false, backwards = false;
    for (threadIdx.x = 0; !started && threadIdx.x < THREADS; threadIdx.x++) start_fiber();
    started = true;
    if (blocks == 0 || blocks >= 1u << 31 || clients == 0 || clients > 65535) return "the grid is not valid";
    const Kernel& kernel = kernels.at(function_in(name));
    const Shape shape = shape_in(name);
    if (shape.size() != kernel.shape_len) return "the shape has another length";
    fault = nullptr;
    gridDim = {blocks, clients};
    for (blockIdx.y = 0; blockIdx.y < clients && !fault; blockIdx.y++) {
        kernel.bind(shape, values);
        for (blockIdx.x = 0; blockIdx.x < blocks && !fault; blockIdx.x++) run_block(backwards = !backwards);
    }
    return fault;
}
