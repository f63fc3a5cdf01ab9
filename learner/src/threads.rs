//! What threads that train side by side have in common.

use fedclock_protocol::{Added, SumTree};
use std::sync::{Mutex, MutexGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked")
}

/// Carries the `sum` of the order at `place` up the tree as far as it goes, and returns the total if that completes it.
/// `add` adds its second argument to its first, and runs outside the tree's lock.
pub(crate) fn carry_up<T>(tree: &Mutex<SumTree<T>>, place: usize, mut sum: T, add: impl Fn(&mut T, T)) -> Option<T> {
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
