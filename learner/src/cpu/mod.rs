//! The CPU back end. A thread takes whole clients and reuses its buffers; the vector width is chosen at run time.

mod arrangement;
mod buffer;
mod delta;
mod elementwise;
mod ends;
mod kernels;
mod network;
mod operator;
mod operators;
mod optimizer;
mod panels;
#[cfg(test)]
mod tests;
mod turnstile;
mod weights;
mod worker;

use crate::backend::{Change, Course, Trained, Trainer};
use crate::local::unweighted;
use crate::threads::{carry_up, lock, shrinking_blocks};
use crate::workload::Workload;
use arrangement::Arrangement;
use buffer::Buffer;
use fedclock_base::Result;
use fedclock_data::Samples;
use fedclock_protocol::{Order, SumTree, TrainerFootprint};
use kernels::vectorized;
use pulp::Simd;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use turnstile::Turnstile;
use weights::{Access, Weights};
use worker::{EVALUATION_BATCH, Worker};

/// A model of up to so many floats counts as small.
const SMALL_MODEL: usize = 1 << 23;

/// A trainer on the widest vectors that this processor has.
pub(crate) fn trainer(workload: Arc<Workload>, threads: usize) -> Box<dyn Trainer> {
    struct Build(Arc<Workload>, usize);
    impl pulp::WithSimd for Build {
        type Output = Box<dyn Trainer>;
        fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
            Box::new(CpuTrainer::new(simd, self.0, self.1))
        }
    }
    pulp::Arch::new().dispatch(Build(workload, threads))
}

/// The widest vector instructions that this processor has and the kernels can use.
pub fn vector_instructions() -> &'static str {
    struct Lanes;
    impl pulp::WithSimd for Lanes {
        type Output = usize;
        fn with_simd<S: Simd>(self, _: S) -> usize {
            S::F32_LANES
        }
    }
    instructions(pulp::Arch::new().dispatch(Lanes))
}

/// The name of the vector instructions that hold `lanes` floats.
fn instructions(lanes: usize) -> &'static str {
    match lanes {
        16 => "AVX-512",
        8 => "AVX2",
        4 => "NEON",
        _ => "no vector instructions",
    }
}

struct CpuTrainer<S> {
    simd: S,
    workload: Arc<Workload>,
    threads: usize,
    /// Made as they are first needed.
    workers: Vec<Worker<S>>,
    arrangement: Arrangement,
    versions: BTreeMap<u32, Buffer>,
    /// Model-sized buffers that are free.
    spare: Mutex<Vec<Buffer>>,
}

impl<S: Simd> CpuTrainer<S> {
    fn new(simd: S, workload: Arc<Workload>, threads: usize) -> Self {
        let worker = Worker::new(simd, &workload);
        let arrangement = Arrangement::new(&workload.model, worker.network.layouts());
        Self {
            simd,
            workload,
            threads,
            workers: vec![worker],
            arrangement,
            versions: BTreeMap::new(),
            spare: Mutex::default(),
        }
    }

    fn score_rows(&mut self, version: u32, samples: &Samples, rows: Range<usize>) -> Vec<(f32, u8)> {
        let mut scores = vec![(0.0, 0); rows.len()];
        self.share(scores.chunks_mut(EVALUATION_BATCH).enumerate(), |this, worker, (batch, scores)| {
            let access = Access::Evaluating(&this.versions[&version]);
            let weights = Weights { arrangement: &this.arrangement, access };
            worker.evaluate(&this.workload, weights, samples, rows.start + batch * EVALUATION_BATCH, scores);
        });
        scores
    }

    /// A flat model in the networks' own layout.
    fn arranged(&self, flat: &[f32]) -> Buffer {
        // The padding of a free buffer is still zero.
        let mut buffer = self.free_buffer();
        self.arrangement.arrange(flat, &mut buffer);
        buffer
    }

    /// The reverse of [`Self::arranged`]. The buffer is free afterwards.
    fn flattened(&self, buffer: Buffer) -> Vec<f32> {
        let flat = self.arrangement.flatten(&buffer);
        lock(&self.spare).push(buffer);
        flat
    }

    fn free_buffer(&self) -> Buffer {
        lock(&self.spare).pop().unwrap_or_else(|| Buffer::zeros(self.arrangement.len))
    }

    /// Whether to spare memory at some cost in time. No cache holds such a model anyway.
    fn is_large(&self) -> bool {
        self.arrangement.len > SMALL_MODEL
    }

    /// Calls `work` on every item. Threads take the next item as they come free.
    fn share<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(&Self, &mut Worker<S>, T) + Sync,
    ) {
        let mut workers = std::mem::take(&mut self.workers);
        let threads = self.threads.min(items.len());
        workers.resize_with(workers.len().max(threads), || Worker::new(self.simd, &self.workload));
        let items = Mutex::new(items);
        let next = || lock(&items).next();
        let run = |worker: &mut Worker<S>| std::iter::from_fn(next).for_each(|item| work(self, worker, item));
        std::thread::scope(|scope| {
            let (own, others) = workers[..threads].split_first_mut().expect("there is at least one item");
            for worker in others {
                scope.spawn(|| run(worker));
            }
            run(own);
        });
        self.workers = workers;
    }
}

impl<S: Simd> Trainer for CpuTrainer<S> {
    fn device(&self) -> String {
        format!("cpu ({})", instructions(S::F32_LANES))
    }

    fn width(&self) -> usize {
        self.threads
    }

    fn footprint(&self) -> TrainerFootprint {
        let Workload { client, model, largest_batch, .. } = &*self.workload;
        let network = &self.workers[0].network;
        let in_training = network.slot_floats(&model.program.training, *largest_batch);
        let evaluation_batch = EVALUATION_BATCH.min(self.workload.data.test.len());
        let in_evaluation = network.slot_floats(&model.program.evaluation, evaluation_batch);
        let of_optimizer = optimizer::buffers_of(client) * self.arrangement.trained_len;
        TrainerFootprint::Threads {
            optimizer: 4 * of_optimizer as u64,
            activations: 4 * (in_training + in_evaluation) as u64,
        }
    }

    fn store(&mut self, version: u32, oldest: u32, weights: &[f32]) -> Result<()> {
        let old = self.versions.extract_if(.., |&kept, _| kept < oldest || kept == version);
        lock(&self.spare).extend(old.map(|(_, buffer)| buffer));
        let buffer = self.arranged(weights);
        self.versions.insert(version, buffer);
        Ok(())
    }

    fn train(&mut self, orders: &[Order]) -> Result<Trained> {
        let measured = Mutex::new(vec![None; orders.len()]);
        let tree = Mutex::new(SumTree::new(orders.len()));
        let total = Mutex::new(Vec::new());
        // It returns how many copies of the model it has freed.
        let train_one = |this: &Self, worker: &mut Worker<S>, place: usize| {
            let order = &orders[place];
            let start = &this.versions[&order.job.version];
            let mut sum = this.free_buffer();
            let own = worker.train(&this.workload, &this.arrangement, order, start, None, &mut sum);
            lock(&measured)[place] = own;
            let mut freed = 0;
            let add = |kept: &mut Buffer, other: Buffer| {
                vectorized!(this.simd, kept.iter_mut().zip(&other[..]).for_each(|(a, b)| *a += b));
                lock(&this.spare).push(other);
                freed += 1;
            };
            if let Some(whole) = carry_up(&tree, place, sum, add) {
                if this.is_large() {
                    // The sum is about to be copied twice: into PyTorch's order, and to whoever receives it.
                    lock(&this.spare).clear();
                }
                *lock(&total) = this.flattened(whole);
            }
            freed
        };
        if self.is_large() {
            let turnstile = Turnstile::new(self.threads);
            self.share(0..orders.len(), |this, worker, _| {
                let mut turn = turnstile.next_turn();
                turn.freed = train_one(this, worker, turn.place);
            });
        } else {
            // A thread takes neighbours in the tree of sums, so that the deltas which it adds are in its own cache.
            let blocks = shrinking_blocks(orders.len(), self.threads, 8);
            self.share(blocks.into_iter(), |this, worker, block| {
                for place in block {
                    train_one(this, worker, place);
                }
            });
        }
        Ok(Trained { sum: std::mem::take(&mut lock(&total)), measured: std::mem::take(&mut lock(&measured)) })
    }

    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()> {
        self.share(orders.iter().enumerate(), |this, worker, (place, order)| {
            let correction = course.correction(place).map(|flat| this.arranged(&flat));
            let start = &this.versions[&order.job.version];
            let mut delta = this.free_buffer();
            let order = &unweighted(order);
            let measured =
                worker.train(&this.workload, &this.arrangement, order, start, correction.as_deref(), &mut delta);
            lock(&this.spare).extend(correction);
            let values = this.flattened(delta);
            course.deliver(place, measured.map(|measured| Change::new(values, measured)));
        });
        Ok(())
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>> {
        Ok(self.score_rows(version, &self.workload.clone().data.test, samples))
    }

    fn score(&mut self, version: u32, samples: &Samples) -> Result<Vec<(f32, u8)>> {
        Ok(self.score_rows(version, samples, 0..samples.len()))
    }
}
