//! Limits how many copies of a large model the threads hold while they train one block.
//!
//! Each order takes a copy, which then waits in the tree of sums until its sibling is done. A thread that runs ahead of
//! a slow one leaves more and more of them waiting. So a thread is held back while too many copies are out.

use crate::threads::lock;
use std::sync::{Condvar, Mutex};

pub(super) struct Turnstile {
    most_copies: usize,
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    next_place: usize,
    /// Those in training and those that wait in the tree.
    copies: usize,
    threads_at_work: usize,
}

/// A thread's leave to train one order. It ends when it is dropped.
pub(super) struct Turn<'a> {
    turnstile: &'a Turnstile,
    /// The order's position in the block.
    pub(super) place: usize,
    /// How many copies the thread has freed by adding them to others.
    pub(super) freed: usize,
}

impl Turnstile {
    pub(super) fn new(threads: usize) -> Self {
        Self { most_copies: 2 * threads + 2, counts: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits until there is room for another copy. If no thread is at work, none would ever be freed, so one may pass.
    pub(super) fn next_turn(&self) -> Turn<'_> {
        let is_full = |counts: &mut Counts| counts.copies >= self.most_copies && counts.threads_at_work > 0;
        let mut counts = self.changed.wait_while(lock(&self.counts), is_full).expect("another thread panicked");
        let place = counts.next_place;
        counts.next_place += 1;
        counts.copies += 1;
        counts.threads_at_work += 1;
        Turn { turnstile: self, place, freed: 0 }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut counts = lock(&self.turnstile.counts);
        counts.copies -= self.freed;
        counts.threads_at_work -= 1;
        self.turnstile.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::carry_up;
    use fedclock_protocol::SumTree;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    #[test]
    fn two_threads_hold_six_copies_or_else_the_fewest_that_the_tree_allows() {
        // The 64th order finds six sums waiting: of 32, 16, 8, 4, 2 and 1 orders.
        for (orders, most) in [(63, 6), (100, 7)] {
            let turnstile = Turnstile::new(2);
            let tree = Mutex::new(SumTree::new(orders));
            let [started, held, peak, total] = [0; 4].map(AtomicUsize::new);
            let work = || {
                while started.fetch_add(1, SeqCst) < orders {
                    let mut turn = turnstile.next_turn();
                    peak.fetch_max(held.fetch_add(1, SeqCst) + 1, SeqCst);
                    if turn.place.is_multiple_of(7) {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                    let place = turn.place;
                    let add = |sum: &mut usize, other| {
                        *sum += other;
                        held.fetch_sub(1, SeqCst);
                        turn.freed += 1;
                    };
                    total.fetch_add(carry_up(&tree, place, place, add).unwrap_or(0), SeqCst);
                }
            };
            std::thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)]));
            assert_eq!([peak.into_inner(), total.into_inner()], [most, (0..orders).sum()]);
        }
    }
}
