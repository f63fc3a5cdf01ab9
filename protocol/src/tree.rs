use std::collections::BTreeMap;
use std::ops::Range;

/// Adds up a cohort's deltas in one fixed order, whoever computes them and whenever they come in.
///
/// The order is a binary tree over the cohort's positions: (0 + 1) + (2 + 3), and so on, with the last branch cut
/// short. An *aligned block* is the range under one node: 2ᵏ positions from a multiple of 2ᵏ, clipped to the cohort.
/// Summing a block as a cohort of its own gives that node's value, so blocks can go to different learners. A sum is
/// held only until its sibling arrives.
///
/// The tree does no arithmetic itself, so that threads can add outside their lock.
#[derive(Debug)]
pub struct SumTree<T> {
    len: usize,
    /// Finished nodes by (start, end).
    waiting: BTreeMap<(usize, usize), T>,
}

#[derive(Debug)]
pub enum Added<T> {
    /// The sum is kept until its sibling comes.
    Kept,
    /// Add the two, in either order, and hand the result back as `parent`.
    Pair { sums: [T; 2], parent: Range<usize> },
    /// This is the sum of the whole cohort.
    Total(T),
}

impl<T> SumTree<T> {
    pub fn new(len: usize) -> Self {
        Self { len, waiting: BTreeMap::new() }
    }

    /// Takes the sum of an aligned block.
    pub fn add(&mut self, block: Range<usize>, sum: T) -> Added<T> {
        if block.len() == self.len {
            return Added::Total(sum);
        }
        // A clipped block is its own parent until it reaches a level where it is the right-hand child.
        let size = if block.end == self.len { 1 << block.start.trailing_zeros() } else { block.len() };
        debug_assert!(size.is_power_of_two() && block.start.is_multiple_of(size) && block.len() <= size);
        let start = block.start ^ size;
        let end = (start + size).min(self.len);
        match self.waiting.remove(&(start, end)) {
            Some(sibling) => Added::Pair { sums: [sum, sibling], parent: start.min(block.start)..end.max(block.end) },
            None => {
                self.waiting.insert((block.start, block.end), sum);
                Added::Kept
            }
        }
    }

    /// As [`Self::add`], carrying the sum up as far as it goes. Returns the total once it is complete.
    pub fn add_with(&mut self, mut block: Range<usize>, mut sum: T, mut plus: impl FnMut(T, T) -> T) -> Option<T> {
        loop {
            match self.add(block, sum) {
                Added::Kept => return None,
                Added::Total(total) => return Some(total),
                Added::Pair { sums: [a, b], parent } => (block, sum) = (parent, plus(a, b)),
            }
        }
    }

    /// The largest aligned block from `start` that has at most `most` positions, and at least one.
    pub fn block_from(&self, start: usize, most: usize) -> Range<usize> {
        let aligned = 1 << start.trailing_zeros().min(usize::BITS - 2);
        let rest = self.len - start;
        if rest <= most.min(aligned) { start..self.len } else { start..start + aligned.min(1 << most.max(1).ilog2()) }
    }
}

impl SumTree<Vec<f32>> {
    /// As [`Self::add_with`], for vectors that are added element by element.
    pub fn add_vector(&mut self, block: Range<usize>, sum: Vec<f32>) -> Option<Vec<f32>> {
        self.add_with(block, sum, |mut sum, other| {
            sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
            sum
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// The tree by its definition, as a formula.
    fn formula(range: Range<usize>) -> String {
        if range.len() == 1 {
            return range.start.to_string();
        }
        let middle = range.start + range.len().next_power_of_two() / 2;
        plus(formula(range.start..middle), formula(middle..range.end))
    }

    fn plus(a: String, b: String) -> String {
        if a < b { format!("({a}+{b})") } else { format!("({b}+{a})") }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_blocks_in_any_order_give_the_same_tree(
            len in 1..130usize,
            cuts in prop::collection::vec((0..140usize, any::<u16>()), 130),
        ) {
            let mut tree = SumTree::new(len);
            let mut blocks = Vec::new();
            let mut start = 0;
            while start < len {
                let (most, arrival) = cuts[start];
                let block = tree.block_from(start, most % (1 + arrival as usize % 140));
                prop_assert!(block.len() <= most.max(1));
                start = block.end;
                blocks.push((arrival, block));
            }
            blocks.sort_by_key(|(arrival, _)| *arrival);
            let mut totals: Vec<_> =
                blocks.into_iter().map(|(_, block)| tree.add_with(block.clone(), formula(block), plus)).collect();
            prop_assert_eq!(totals.pop().unwrap(), Some(formula(0..len)));
            prop_assert!(totals.iter().all(Option::is_none) && tree.waiting.is_empty());
        }
    }
}
