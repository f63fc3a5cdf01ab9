// The one matrix product behind linear and conv2d layers, forwards and backwards:
//
//     c[c_row[m] + c_column[n]] = sum over k of a[a_row[m] + a_depth[k]] * b[b_column[n] + b_depth[k]]
//
// The six index tables say what the matrices mean; products.rs builds them. An entry of ONE makes the element 1, which
// is how a bias joins the product.

constexpr int ONE = -1;
constexpr int OUTSIDE = -2;

// The first three say along which index neighbouring threads should move, to touch neighbouring memory.
constexpr int A_ALONG_DEPTH = 1;
constexpr int B_ALONG_DEPTH = 2;
constexpr int C_ALONG_ROWS = 4;
constexpr int THEN_RELU = 8;
constexpr int AS_SGD_STEP = 16;  // c -= rate * product

struct alignas(16) Quad {
    float at[4];
};

// One thread's share of a WIDTH x DEPTH tile of a or b, on its way from global to shared memory.
template <int WIDTH, int DEPTH>
struct Panel {
    static constexpr int COUNT = WIDTH * DEPTH / THREADS;
    // Quads in a line of the shared tile. The spare one spreads a column over the memory banks.
    static constexpr int LINE = WIDTH / 4 + 1;

    bool along_depth;
    int outer[COUNT];
    float value[COUNT];

    INLINE int across(int i) const {
        const int element = i * THREADS + threadIdx.x;
        return along_depth ? element / DEPTH : element % WIDTH;
    }

    INLINE int down(int i) const {
        const int element = i * THREADS + threadIdx.x;
        return along_depth ? element % DEPTH : element / WIDTH;
    }

    INLINE Panel(Buffer<const int> table, int first, int extent, bool along_depth) : along_depth(along_depth) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) outer[i] = first + across(i) < extent ? table[first + across(i)] : OUTSIDE;
    }

    INLINE void fetch(Buffer<const float> matrix, Buffer<const int> table, int first, int depth) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int inner = first + down(i) < depth ? table[first + down(i)] : OUTSIDE;
            if (outer[i] == OUTSIDE || inner == OUTSIDE) {
                value[i] = 0.0f;
            } else {
                value[i] = outer[i] == ONE || inner == ONE ? 1.0f : matrix[outer[i] + inner];
            }
        }
    }

    INLINE void stage(Quad* tile) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) tile[down(i) * LINE + across(i) / 4].at[across(i) % 4] = value[i];
    }
};

// A block makes a ROWS x COLUMNS tile of c, a thread 4 x 4 of it. Where that leaves threads over, GROUPS of them share
// the depth, and their sums are added in order.
template <int ROWS, int COLUMNS>
struct Tile {
    static constexpr int GROUPS = THREADS * 16 / (ROWS * COLUMNS);
    static constexpr int DEPTH = 16 * GROUPS;
    using A = Panel<ROWS, DEPTH>;
    using B = Panel<COLUMNS, DEPTH>;
    static constexpr int STAGED = DEPTH * (A::LINE + B::LINE);
    static constexpr int SUMMED = GROUPS * ROWS * B::LINE;
    static constexpr int QUADS = STAGED > SUMMED ? STAGED : SUMMED;

    // The tables have `rows`, `all_columns` and `all_depth` entries; this client uses `columns` and `depth` of them.
    static INLINE void multiply(Quad* shared, Buffer<const float> a, Buffer<const float> b, Buffer<float> c,
                                Buffer<const int> a_row, int rows, int all_columns, int all_depth, int columns,
                                int depth, int flags, float rate) {
        const Buffer<const int> c_row = a_row + rows, b_column = c_row + rows, c_column = b_column + all_columns;
        const Buffer<const int> a_depth = c_column + all_columns, b_depth = a_depth + all_depth;
        const int tiles_down = (rows + ROWS - 1) / ROWS;
        const int top = blockIdx.x % tiles_down * ROWS, left = blockIdx.x / tiles_down * COLUMNS;
        if (left >= columns) return;

        const int thread = threadIdx.x;
        const int column_quad = thread % (COLUMNS / 4), row_quad = thread / (COLUMNS / 4) % (ROWS / 4);
        const int group = thread / (THREADS / GROUPS);
        Quad* const a_tile = shared;
        Quad* const b_tile = shared + DEPTH * A::LINE;
        A a_panel(a_row, top, rows, flags & A_ALONG_DEPTH);
        B b_panel(b_column, left, columns, flags & B_ALONG_DEPTH);
        a_panel.fetch(a, a_depth, 0, depth);
        b_panel.fetch(b, b_depth, 0, depth);
        Quad sums[4] = {};
        for (int first = 0; first < depth; first += DEPTH) {
            a_panel.stage(a_tile);
            b_panel.stage(b_tile);
            __syncthreads();  // the tiles are staged
            // The next tiles travel while these are multiplied.
            a_panel.fetch(a, a_depth, first + DEPTH, depth);
            b_panel.fetch(b, b_depth, first + DEPTH, depth);
#pragma unroll
            for (int k = 0; k < 16; k++) {
                const Quad x = a_tile[(16 * group + k) * A::LINE + row_quad];
                const Quad y = b_tile[(16 * group + k) * B::LINE + column_quad];
#pragma unroll
                for (int i = 0; i < 4; i++) {
#pragma unroll
                    for (int j = 0; j < 4; j++) sums[i].at[j] += x.at[i] * y.at[j];
                }
            }
            __syncthreads();  // the tiles are free
        }

#pragma unroll
        for (int i = 0; i < 4; i++) shared[(group * ROWS + 4 * row_quad + i) * B::LINE + column_quad] = sums[i];
        __syncthreads();  // the sums are staged
        for (int element = thread; element < ROWS * COLUMNS; element += THREADS) {
            const int m = flags & C_ALONG_ROWS ? element % ROWS : element / COLUMNS;
            const int n = flags & C_ALONG_ROWS ? element / ROWS : element % COLUMNS;
            if (top + m >= rows || left + n >= columns) continue;
            float sum = 0.0f;
            for (int g = 0; g < GROUPS; g++) sum += shared[(g * ROWS + m) * B::LINE + n / 4].at[n % 4];
            const int at = c_row[top + m] + c_column[left + n];
            if (flags & AS_SGD_STEP) {
                c[at] -= rate * sum;
            } else {
                c[at] = flags & THEN_RELU && sum < 0.0f ? 0.0f : sum;
            }
        }
    }
};

// One of `sample_columns` and `sample_depth` is what a sample adds to that extent. The other is 0: its extent is fixed.
#define PRODUCT(ROWS, COLUMNS)                                                                                        \
    KERNEL product_##ROWS##x##COLUMNS(Buffer<const Task> tasks, int step, Buffer<const float> a, int a_stride,        \
                                      Buffer<const float> b, int b_stride, Buffer<float> c, int c_stride,             \
                                      Buffer<const int> tables, int rows, int columns, int depth, int sample_columns, \
                                      int sample_depth, int flags) {                                                  \
        __shared__ Quad shared[Tile<ROWS, COLUMNS>::QUADS];                                                           \
        const int batch = batch_in(tasks, step);                                                                      \
        if (batch == 0) return;                                                                                       \
        Tile<ROWS, COLUMNS>::multiply(shared, own(a, a_stride), own(b, b_stride), own(c, c_stride), tables, rows,     \
                                      columns, depth, sample_columns ? batch * sample_columns : columns,              \
                                      sample_depth ? batch * sample_depth : depth, flags, tasks[blockIdx.y].rate);    \
    }

PRODUCT(64, 64)
PRODUCT(32, 128)
PRODUCT(16, 256)
PRODUCT(32, 32)
PRODUCT(16, 64)
