//! Chooses how the blocks and the threads of `product.cu` divide a matrix product among them.
//!
//! Each tile that fits is given a cost, which estimates the instructions that it takes. The weights in that estimate
//! come from reading the compiled code, and not from timing it.

use super::launch::{Blocks, Size};
use crate::cuda::device::THREADS;

// As in product.cu.
const MAX_CARRIED: usize = 6;
const TILE_MEMORY_QUADS: usize = 8 * THREADS;
/// Of a thread's 128 registers, this many may hold sums and what is carried. The rest are for addresses and factors.
const REGISTERS: usize = 84;

/// A client's last blocks leave part of the GPU idle, which counts as this many more blocks.
const IDLE_BLOCKS: f64 = 8.0;
/// A thread waits about this many instructions for its reads, however little else it has to do.
const LATENCY: usize = 200;

/// The direction in which the elements of a matrix are neighbours in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Along {
    Depth,
    Side,
}

/// How one of the two factors is read.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) along: Along,
    /// The floats that one read brings, 4 or 1.
    pub(super) width: usize,
}

impl Reading {
    /// The quads that a thread carries for a panel of this side and depth.
    fn carried(self, side: usize, depth: usize) -> Option<usize> {
        let (line, lines) = if self.along == Along::Depth { (depth, side) } else { (side, depth) };
        let fits = line.is_multiple_of(4) && line <= 4 * THREADS;
        let quads = fits.then(|| lines.div_ceil(THREADS / (line / 4)))?;
        (quads <= MAX_CARRIED).then_some(quads)
    }

    /// The instructions that bring one quad into shared memory.
    fn instructions(self) -> usize {
        let stores = if self.along == Along::Depth { 4 } else { 1 };
        16 * (4 / self.width) + 2 * stores
    }

    /// The registers of one carried quad, with its addresses.
    fn registers(self) -> usize {
        if self.width == 4 { 6 } else { 10 }
    }
}

/// A product of `rows` × `depth` by `depth` × `columns`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) rows: Size,
    pub(super) columns: usize,
    pub(super) depth: Size,
    /// How many such products one launch makes for a client.
    pub(super) copies: usize,
    pub(super) a: Reading,
    pub(super) b: Reading,
}

/// `Tile` in `product.cu`, and the number of blocks among which the depth is split.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    row_quads: usize,
    column_quads: usize,
    row_threads: usize,
    column_threads: usize,
    teams: usize,
    team_depth: usize,
    pub(super) parts: usize,
}

impl Tile {
    pub(super) fn shape(self) -> [usize; 6] {
        [self.row_quads, self.column_quads, self.row_threads, self.column_threads, self.teams, self.team_depth]
    }

    fn rows(self) -> usize {
        4 * self.row_quads * self.row_threads
    }

    fn columns(self) -> usize {
        4 * self.column_quads * self.column_threads
    }

    fn depth(self) -> usize {
        self.teams * self.team_depth
    }

    /// The sums that a thread keeps.
    fn sums(self) -> usize {
        16 * self.row_quads * self.column_quads
    }

    /// The tiles that share this one's threads, each with another depth.
    fn with_each_depth(self) -> impl Iterator<Item = Self> {
        let most = THREADS / (self.row_threads * self.column_threads);
        let teams = std::iter::successors(Some(most), |&teams| (teams > 1).then_some(teams / 2));
        teams.flat_map(move |teams| [2, 4, 8, 12, 16].map(|team_depth| Self { teams, team_depth, ..self }))
    }
}

/// The numbers of threads that cover `quads` in equal tiles, up to `most`.
fn even_shares(quads: usize, most: usize) -> impl Iterator<Item = usize> {
    (1..=most.min(quads)).filter(move |&threads| quads.div_ceil(quads.div_ceil(threads)) == threads || threads % 8 == 0)
}

impl Product {
    /// The cheapest tile for a batch of this size. Only a depth that grows with the batch may be split among blocks.
    pub(super) fn tile(self, batch: usize) -> Tile {
        let splits: &[usize] = if self.depth.per_sample > 0 { &[1, 2, 4, 8, 16, 32, 64] } else { &[1] };
        let fitting = self.arrangements(batch).into_iter().flat_map(Tile::with_each_depth);
        let costs = fitting.filter_map(|tile| Some((tile, self.turn(tile)?))).flat_map(|(tile, turn)| {
            splits
                .iter()
                .map(move |&parts| Tile { parts, ..tile })
                .map(move |tile| (tile, self.cost(tile, turn, batch)))
        });
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("the smallest tile always fits").0
    }

    /// The ways in which a team of threads can lie on the result.
    fn arrangements(self, batch: usize) -> Vec<Tile> {
        let mut tiles = Vec::new();
        for (row_quads, column_quads) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
            let rows = self.rows.of_batch(batch).div_ceil(4 * row_quads);
            for column_threads in even_shares(self.columns.div_ceil(4 * column_quads), 64) {
                for row_threads in even_shares(rows, THREADS / column_threads) {
                    let (teams, team_depth, parts) = (1, 4, 1);
                    tiles.push(Tile { row_quads, column_quads, row_threads, column_threads, teams, team_depth, parts });
                }
            }
        }
        tiles
    }

    /// A thread's instructions in one turn of the main loop, if the tile fits in registers and in shared memory.
    fn turn(self, tile: Tile) -> Option<usize> {
        let a = self.a.carried(tile.rows(), tile.depth())?;
        let b = self.b.carried(tile.columns(), tile.depth())?;
        let registers = tile.sums() + a * self.a.registers() + b * self.b.registers();
        let staged_quads = tile.depth() * (tile.rows() / 4 + tile.columns() / 4 + 2);
        // A read of shared memory keeps its unit busy for as long as four multiplications take.
        let multiplying = tile.team_depth * (tile.sums() + 4 * (tile.row_quads + tile.column_quads));
        let carrying = a * self.a.instructions() + b * self.b.instructions();
        let fits = registers <= REGISTERS && staged_quads <= TILE_MEMORY_QUADS;
        fits.then_some((multiplying + carrying).max(LATENCY) + 30)
    }

    fn cost(self, tile: Tile, turn: usize, batch: usize) -> f64 {
        let turns = self.depth.of_batch(batch).div_ceil(tile.parts * tile.depth());
        let start_and_end = 2 * LATENCY + 6 * tile.sums() + 4 * tile.teams;
        let blocks = self.blocks(tile).of_batch(batch) as f64;
        let product = (blocks + IDLE_BLOCKS) * (turns * turn + start_and_end) as f64;
        if tile.parts == 1 {
            return product;
        }
        // Parts are written to memory, and a second launch reads them.
        let partial_sums = tile.parts * self.copies * self.rows.of_batch(batch) * self.columns;
        product + IDLE_BLOCKS * (3 * LATENCY) as f64 + (20 * partial_sums / THREADS) as f64
    }

    pub(super) fn blocks(self, tile: Tile) -> Blocks {
        let copies = self.copies * tile.parts * self.columns.div_ceil(tile.columns());
        Blocks { work: self.rows, share: tile.rows(), copies }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_sum_with_a_small_result_is_split_among_blocks() {
        // The weight gradient of a first convolution, with 32 filters of 5 × 5 on 28 × 28 pixels.
        let [a, b] = [1, 4].map(|width| Reading { along: Along::Side, width });
        let product = Product { rows: Size::fixed(26), columns: 32, depth: Size::per_sample(784), copies: 1, a, b };
        assert!(product.blocks(product.tile(20)).of_batch(20) >= 16);
    }

    #[test]
    fn a_large_product_keeps_8_by_8_sums_in_each_thread() {
        let [a, b] = [Along::Depth, Along::Side].map(|along| Reading { along, width: 4 });
        let product = Product { rows: Size::per_sample(196), columns: 256, depth: Size::fixed(1152), copies: 1, a, b };
        assert_eq!(product.tile(20).sums(), 64);
    }
}
