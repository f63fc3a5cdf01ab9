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

/// Prints a line of progress, whether or not anyone can read it.
pub(crate) fn note(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// A task that shows on standard error once it has taken a while.
pub(crate) struct Progress {
    bar: ProgressBar,
    total: usize,
    /// The steps done, and when the task began or last printed a line.
    state: Mutex<(usize, Instant)>,
}

impl Progress {
    pub(crate) fn new(task: &'static str, total: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {pos}/{len} {wide_bar} {eta} left");
        let bar = ProgressBar::new(total as u64).with_style(style.expect("the template is valid"));
        Self {
            bar: bar.with_prefix(task).with_finish(ProgressFinish::AndClear),
            total,
            state: (0, Instant::now()).into(),
        }
    }

    pub(crate) fn step(&self) {
        let (done, since) = &mut *self.state.lock().expect("no step panics");
        *done += 1;
        if !self.bar.is_hidden() && since.elapsed() > BAR_AFTER {
            self.bar.set_position(*done as u64);
        } else if since.elapsed() > LINE_EVERY {
            note(format_args!("{} {done}/{}", self.bar.prefix(), self.total));
            *since = Instant::now();
        }
    }
}

/// Maps `items` on several threads. The results keep their order, and an error is that of the first item to have one.
pub(crate) fn in_parallel<T, U: Send>(
    task: &'static str,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let (progress, threads) = (Progress::new(task, items.len()), items.len().min(cores()).min(MAX_THREADS));
    let queue = Mutex::new(Some(items.enumerate()));
    let queue = || queue.lock().expect("taking an item does not panic");
    let next = || queue().as_mut()?.next();
    let worker = || {
        let results = std::iter::from_fn(&next).map(|(index, item)| {
            let result = work(item).inspect_err(|_| *queue() = None);
            progress.step();
            (index, result)
        });
        results.collect::<Vec<_>>()
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("readers return their errors")).collect()
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
