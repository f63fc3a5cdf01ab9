//! Long reads: sharing them among the cores, and showing how far they are.

use fedclock_base::{Result, cores};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Each thread holds a whole file, so more of them would cost more memory than they save time.
const MAX_THREADS: usize = 16;
/// The wait before a bar shows on a terminal, and between two lines in a log.
const BAR_AFTER: Duration = Duration::from_millis(300);
const LINE_EVERY: Duration = Duration::from_secs(5);

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic if that has been closed.
pub(crate) fn note(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// A task that shows on standard error once it has taken a while: as a bar on a terminal, and as lines in a log.
pub(crate) struct Progress {
    bar: ProgressBar,
    total: usize,
    state: Mutex<State>,
}

struct State {
    steps_done: usize,
    /// When the task began, or last printed a line.
    quiet_since: Instant,
}

impl Progress {
    pub(crate) fn new(task: &'static str, total: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {pos}/{len} {wide_bar} {eta} left");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.expect("the template is valid"))
            .with_prefix(task)
            .with_finish(ProgressFinish::AndClear);
        Self { bar, total, state: Mutex::new(State { steps_done: 0, quiet_since: Instant::now() }) }
    }

    /// As [`in_parallel`], for items that are only some of the task's steps.
    pub(crate) fn in_parallel<T, U: Send, E: Send>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> Result<U, E> + Sync,
    ) -> Result<Vec<U>, E> {
        let threads = items.len().min(threads());
        // After an error the queue becomes `None`. Items are taken in order, so all the earlier ones still finish.
        let queue = Mutex::new(Some(items.enumerate()));
        let lock_queue = || queue.lock().expect("taking an item does not panic");
        let next_item = || lock_queue().as_mut()?.next();
        let worker = || {
            let mut results = Vec::new();
            while let Some((index, item)) = next_item() {
                let result = work(item);
                if result.is_err() {
                    *lock_queue() = None;
                }
                self.step();
                results.push((index, result));
            }
            results
        };
        let mut results: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
            workers.into_iter().flat_map(|worker| worker.join().expect("readers return their errors")).collect()
        });
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    pub(crate) fn step(&self) {
        let mut state = self.state.lock().expect("no step panics");
        state.steps_done += 1;
        let quiet_for = state.quiet_since.elapsed();
        if !self.bar.is_hidden() && quiet_for > BAR_AFTER {
            self.bar.set_position(state.steps_done as u64);
        } else if quiet_for > LINE_EVERY {
            note(format_args!("{} {}/{}", self.bar.prefix(), state.steps_done, self.total));
            state.quiet_since = Instant::now();
        }
    }
}

/// Maps `items` on several threads. The results keep their order, and an error is that of the first item to have one.
pub(crate) fn in_parallel<T, U: Send>(
    task: &'static str,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    Progress::new(task, items.len()).in_parallel(items, work)
}

/// How many threads [`in_parallel`] uses if there are enough items.
pub(crate) fn threads() -> usize {
    cores().min(MAX_THREADS)
}
