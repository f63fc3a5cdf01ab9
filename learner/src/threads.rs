//! What threads that train side by side have in common.

use fedclock_protocol::{Added, SumTree};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked")
}

/// Carries the `sum` of the order at `place` up the tree as far as it goes, and returns the total if that completes it.
/// `add` adds its second argument to its first, and runs outside the tree's lock.
pub(crate) fn carry_up<T>(
    tree: &Mutex<SumTree<T>>,
    place: usize,
    mut sum: T,
    mut add: impl FnMut(&mut T, T),
) -> Option<T> {
    let mut block = place..place + 1;
    loop {
        let added = lock(tree).add(block, sum);
        match added {
            Added::Kept => return None,
            Added::Total(total) => return Some(total),
            Added::Pair { sums: [mut kept, other], parent } => {
                add(&mut kept, other);
                block = parent;
                sum = kept;
            }
        }
    }
}

/// Divides `count` orders into aligned blocks of at most `largest`. They shrink towards the end, so that so many
/// `threads` finish together.
pub(crate) fn shrinking_blocks(count: usize, threads: usize, largest: usize) -> Vec<Range<usize>> {
    let tree = SumTree::<()>::new(count);
    let shares = 2 * threads - 1;
    let from = |start: usize| (start < count).then(|| tree.block_from(start, ((count - start) / shares).min(largest)));
    std::iter::successors(from(0), |block| from(block.end)).collect()
}
