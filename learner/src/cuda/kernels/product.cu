// The tiled matrix product behind convolutions, linear layers and LSTMs:
//
//     c(row, column) = sum over k of a(row, k) * b(column, k)
//
// The caller gives functions that read a and b and that take c, so the matrices need not lie in memory as such.

// How a block's threads share its tile of c. plan/tile.rs chooses it, within the limits below.
struct Tile {
    // A thread keeps this many quads of rows by this many quads of columns in registers: 4 x 4 to 8 x 8 sums.
    int row_quads, column_quads;
    // A team of this many threads down by this many across covers the tile.
    int row_threads, column_threads;
    // Each team takes `team_depth` of the terms that the block has in shared memory. Their sums are added in order.
    int teams, team_depth;
};

constexpr int MAX_QUADS = 2;
// The most quads that a thread carries from global to shared memory for one matrix.
constexpr int MAX_CARRIED = 6;
constexpr int TILE_MEMORY_QUADS = 4 * MAX_QUADS * THREADS;

__shared__ Quad tile_memory[TILE_MEMORY_QUADS];

INLINE int rows_of(Tile tile) {
    return 4 * tile.row_quads * tile.row_threads;
}

INLINE int columns_of(Tile tile) {
    return 4 * tile.column_quads * tile.column_threads;
}

INLINE int depth_of(Tile tile) {
    return tile.teams * tile.team_depth;
}

// The direction in which the elements of a matrix are neighbours in memory.
enum Along { DEPTH, SIDE };

// Matrix a or b, whose side is the rows or the columns of c. `read(place on the side, k, is_wanted)` gives a pack of
// `width` elements along ALONG.
template <Along ALONG, class Read>
struct Matrix {
    int side, width;
    Read read;
};

template <Along ALONG, class Read>
INLINE Matrix<ALONG, Read> matrix(int side, int width, Read read) {
    return {side, width, read};
}

// One thread's share of a panel of a matrix, on its way from global to shared memory. A panel has `side` places by
// `depth` terms. It is read in lines along ALONG, and a thread takes the same quad of several lines, so much of an
// address is worked out only once.
template <Along ALONG>
struct Carrier {
    int side, lines, lines_at_once, count;
    // The thread's first line, and where its quad starts in each line.
    int first_line, offset;
    Quad quads[MAX_CARRIED];

    INLINE Carrier(int side, int depth) : side(side) {
        const int line_quads = (ALONG == DEPTH ? depth : side) / 4;
        const Division thread = divide(threadIdx.x, line_quads);
        lines = ALONG == DEPTH ? side : depth;
        lines_at_once = THREADS / line_quads;
        count = divide_up(lines, lines_at_once);
        first_line = thread.quotient;
        offset = 4 * thread.rest;
    }

    INLINE bool carries(int i) const {
        return first_line < min(lines_at_once, lines - i * lines_at_once);
    }

    // In shared memory each term has a line. Its spare quad spreads a column over the memory banks.
    INLINE int pitch() const {
        return side / 4 + 1;
    }

    // Reads the panel that starts at `first_place` and `first_term`. What lies outside the matrix is 0.
    template <class Read>
    INLINE void fetch(const Matrix<ALONG, Read>& matrix, int first_place, int first_term, int end) {
        UNROLL_UP_TO(MAX_CARRIED, i, count) {
            const int line = first_line + i * lines_at_once;
            quads[i] = {};
            UNROLL_UP_TO(4, j, 4 / matrix.width) {
                const int place = first_place + (ALONG == DEPTH ? line : offset + j);
                const int term = first_term + (ALONG == DEPTH ? offset + j : line);
                const Quad pack = matrix.read(place, term, carries(i) & (place < matrix.side) & (term < end));
                if (matrix.width == 4) {
                    quads[i] = pack;
                } else {
                    quads[i].at[j] = pack.at[0];
                }
            }
        }
    }

    INLINE void stage(Quad* panel) const {
        UNROLL_UP_TO(MAX_CARRIED, i, count) {
            const int line = first_line + i * lines_at_once;
            if (!carries(i)) continue;
            if (ALONG == SIDE) {
                panel[line * pitch() + offset / 4] = quads[i];
            } else {
                EACH_OF_FOUR(j) ((float*)panel)[(offset + j) * 4 * pitch() + line] = quads[i].at[j];
            }
        }
    }
};

// The terms from `start` to just before `end`.
struct Terms {
    int start, end;
};

// Makes tile number `number` of c, counting along the rows of tiles, and calls `take(row, column, pack)` for each of
// its packs of `width` columns. All threads of the block must call it.
template <Along A, class ReadA, Along B, class ReadB, class Take>
INLINE void multiply(Tile tile, int number, Terms terms, Matrix<A, ReadA> a, Matrix<B, ReadB> b, int width, Take take) {
    const int rows = rows_of(tile), columns = columns_of(tile), depth = depth_of(tile);
    const Division corner = divide(number, divide_up(b.side, columns));
    const int top = corner.quotient * rows;
    const int left = corner.rest * columns;
    // The launch has blocks for the largest batch among its clients.
    if (top >= a.side) return;

    const int team_size = tile.row_threads * tile.column_threads;
    const Division member = divide(threadIdx.x, team_size);
    const Division seat = divide(member.rest, tile.column_threads);
    Carrier<A> a_carrier(rows, depth);
    Carrier<B> b_carrier(columns, depth);
    Quad* const a_panel = tile_memory;
    Quad* const b_panel = tile_memory + depth * a_carrier.pitch();
    const Quad* const own_a = a_panel + member.quotient * tile.team_depth * a_carrier.pitch() + seat.quotient;
    const Quad* const own_b = b_panel + member.quotient * tile.team_depth * b_carrier.pitch() + seat.rest;

    Quad sums[MAX_QUADS][MAX_QUADS][4] = {};
    // Each turn fetches a pair of panels, and multiplies the pair before while those travel.
    _Pragma("unroll 1") for (int first = terms.start;; first += depth) {
        a_carrier.fetch(a, top, first, terms.end);
        b_carrier.fetch(b, left, first, terms.end);
        if (first > terms.start && member.quotient < tile.teams) {
            UNROLL for (int k = 0; k < tile.team_depth; k++) {
                UNROLL_UP_TO(MAX_QUADS, r, tile.row_quads) {
                    const Quad x = own_a[k * a_carrier.pitch() + r * tile.row_threads];
                    UNROLL_UP_TO(MAX_QUADS, c, tile.column_quads) {
                        const Quad y = own_b[k * b_carrier.pitch() + c * tile.column_threads];
                        EACH_OF_FOUR(i) EACH_OF_FOUR(j) sums[r][c][i].at[j] += x.at[i] * y.at[j];
                    }
                }
            }
        }
        __syncthreads();  // the panels are free
        if (first >= terms.end) break;
        a_carrier.stage(a_panel);
        b_carrier.stage(b_panel);
        __syncthreads();  // the panels are staged
    }

    // The sums go through shared memory, one quad of rows from each thread at a time. There the teams' sums are added,
    // and neighbouring threads get neighbouring columns.
    UNROLL_UP_TO(MAX_QUADS, r, tile.row_quads) {
        if (r > 0) __syncthreads();
        UNROLL_UP_TO(MAX_QUADS, c, tile.column_quads) {
            EACH_OF_FOUR(i) tile_memory[(4 * c + i) * THREADS + threadIdx.x] = sums[r][c][i];
        }
        __syncthreads();  // the sums are staged
        _Pragma("unroll 1")
        for (int at = threadIdx.x * width; at < 4 * tile.row_threads * columns; at += THREADS * width) {
            const Division element = divide(at, columns);
            const int row = top + 4 * r * tile.row_threads + element.quotient;
            const int column = left + element.rest;
            if (row >= a.side || column >= b.side) continue;
            const Division down = divide(element.quotient, 4);
            const Division across = divide(element.rest / 4, tile.column_threads);
            const int thread = down.quotient * tile.column_threads + across.rest;
            const Quad* const shares = tile_memory + (4 * across.quotient + down.rest) * THREADS + thread;
            Quad sum = {};
            _Pragma("unroll 4") for (int team = 0; team < tile.teams; team++) {
                const Quad& share = shares[team * team_size];
                sum = sum + (width == 4 ? share : all(share.at[element.rest % 4]));
            }
            take(row, column, sum);
        }
    }
}
