//! Trains and evaluates a slice of a cohort at a time, with the data and the model versions kept on the device.

use super::cohort::{Capacity, Cohort, DeviceTask, Table, usual_room};
use super::device::{Arg, Buffer, Device, MAX_ELEMENTS, args, blocks_for, out_of_memory};
use super::layout::Layout;
use super::network::{Grid, Loaded};
use super::plan::Mode;
use crate::backend::{Change, Course, Trained, Trainer};
use crate::local::{Task, unweighted};
use crate::workload::Workload;
use fedclock_base::Result;
use fedclock_data::Samples;
use fedclock_protocol::{Measured, Order, SumTree, TrainerFootprint};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// The most clients in one launch.
const MAX_SLICE: usize = 4096;
/// The most floats that a slice has if each client's delta is brought back to the host.
const MAX_FETCHED: usize = 1 << 26;
/// An evaluation is a cohort of at most this many batches.
const MAX_EVALUATION_BATCHES: usize = 128;

/// The device memory that one client of a slice takes, in floats.
struct Footprint {
    /// For its weights, its optimiser's state, and what the plan needs whatever the batch.
    fixed: usize,
    /// For each sample of its batch.
    per_room: usize,
    /// For each sample of all its steps.
    per_sample: usize,
    /// The largest batch that evaluations and the config's own work need.
    usual_room: usize,
    /// The most samples in all the steps that they need.
    usual_samples: usize,
}

impl Footprint {
    /// Of a client with this much work. None counts as smaller than the usual one.
    fn floats(&self, batch: usize, samples: usize) -> usize {
        self.fixed + self.per_room * batch.max(self.usual_room) + self.per_sample * samples.max(self.usual_samples)
    }

    fn usual_floats(&self) -> usize {
        self.floats(self.usual_room, self.usual_samples)
    }

    /// The most clients with this much work that fit in `floats` and in a launch. It is a power of two, and at least 1.
    fn slice(&self, floats: usize, batch: usize, samples: usize) -> usize {
        let fitting = floats / self.floats(batch, samples);
        let indexable = MAX_ELEMENTS / samples.max(self.usual_samples);
        1 << fitting.min(indexable).clamp(1, MAX_SLICE).ilog2()
    }
}

pub(super) struct CudaTrainer {
    pub(super) device: Rc<dyn Device>,
    pub(super) workload: Arc<Workload>,
    model: Rc<Loaded>,
    /// All the training samples or, if each task brings its own, those of the latest slice.
    train: Table,
    test: Table,
    scaling: Buffer<f32>,
    /// The stored models side by side, and the version in each place.
    versions: Buffer<f32>,
    places: Vec<Option<u32>>,
    footprint: Footprint,
    /// The most clients with the config's own work that fit in memory at once, a power of two.
    pub(super) slice: usize,
    /// Grown as slices need it; `None` while it grows, and if that failed.
    cohort: Option<Cohort>,
    spare_sums: Vec<Buffer<f32>>,
}

impl CudaTrainer {
    pub(super) fn new(device: Rc<dyn Device>, workload: Arc<Workload>) -> Result<Self> {
        let model = Rc::new(Loaded::new(&device, &workload)?);
        let mut train = Table::empty(&device)?;
        let shared = workload.shared_samples();
        shared.map(|samples| train.fill(samples)).transpose()?;
        let test = Table::of(&device, &workload.data.test)?;
        let room = usual_room(&workload);
        let cohort = Cohort::new(&model, &workload.client, Capacity { clients: 1, room, samples: 1 })?;
        let areas = model.plan.areas.values();
        let longest_work = workload.work.iter().copied().max().unwrap_or(0) as usize;
        let footprint = Footprint {
            fixed: cohort.weights.len()
                + 2 * cohort.gradients.len()
                + cohort.second_moments.len()
                + 2 * cohort.squares.len()
                + areas.clone().map(|size| size.fixed).sum::<usize>(),
            per_room: areas.map(|size| size.per_sample).sum(),
            // A sample has its row, its loss and its rank. One that is made on demand has its values and label too.
            per_sample: 3 + if shared.is_some() { 0 } else { workload.data.shape.len() + 1 },
            usual_room: room,
            usual_samples: longest_work.max(room),
        };
        // The rest is for model versions, partial sums and the driver.
        let free_floats = device.free_bytes()? / 4 * 3 / size_of::<f32>();
        Ok(Self {
            slice: footprint.slice(free_floats, room, longest_work),
            footprint,
            scaling: Buffer::of(&device, workload.data.scaling.as_flattened())?,
            versions: Buffer::new(&device, 0)?,
            places: Vec::new(),
            cohort: Some(cohort),
            spare_sums: Vec::new(),
            device,
            workload,
            model,
            train,
            test,
        })
    }

    /// Goes on with another workload of the same model and data, whose optimiser may need other buffers.
    pub(super) fn switch_to(&mut self, workload: Arc<Workload>) {
        self.workload = workload;
        self.cohort = None;
    }

    fn place_of(&self, version: u32) -> u32 {
        self.places.iter().position(|&place| place == Some(version)).expect("the version was stored") as u32
    }

    /// The most clients with this much work in one slice. They get the memory that a slice of usual work takes.
    fn slice_for(&self, batch: usize, samples: usize) -> usize {
        self.footprint.slice(self.slice * self.footprint.usual_floats(), batch, samples)
    }

    /// The most of these orders in one slice.
    fn slice_of(&self, orders: &[Order]) -> usize {
        let largest_batch = orders.iter().map(|order| order.work.batch_size as usize).max().unwrap_or(0);
        let longest_work = orders.iter().map(|order| order.work.samples() as usize).max().unwrap_or(0);
        self.slice_for(largest_batch, longest_work)
    }

    fn layout(&self) -> &Layout {
        &self.model.plan.layout
    }

    /// Makes sure that the cohort covers `needed`. It keeps what earlier slices needed too, if both fit in memory.
    fn reserve(&mut self, needed: Capacity) -> Result<()> {
        let present = self.cohort.as_ref().map_or_else(Capacity::default, |cohort| cohort.capacity);
        if present.with(needed) == present {
            return Ok(());
        }
        let needed = Capacity { samples: needed.samples.next_power_of_two(), ..needed };
        let both = present.with(needed);
        let both_fit = both.clients <= self.slice_for(both.room, 0);
        // The old buffers are released before the new ones are allocated.
        self.cohort = None;
        self.cohort = Some(Cohort::new(&self.model, &self.workload.client, if both_fit { both } else { needed })?);
        Ok(())
    }

    /// Uploads a slice's tasks and rows, with room for them. Returns what its launches must have blocks for.
    fn prepare(&mut self, tasks: &[DeviceTask], rows: &[u32]) -> Result<Grid> {
        let batch = tasks.iter().map(|task| task.batch as usize).max().unwrap_or(0);
        let room = batch.max(self.footprint.usual_room);
        self.reserve(Capacity { clients: tasks.len(), room, samples: rows.len() })?;
        let cohort = self.cohort();
        cohort.tasks.write(0, tasks)?;
        cohort.rows.write(0, bytemuck::cast_slice(rows))?;
        cohort.diverged.write(0, &vec![0; tasks.len()])?;
        Ok(Grid { clients: tasks.len(), batch })
    }

    fn cohort(&self) -> &Cohort {
        self.cohort.as_ref().expect("a slice was prepared")
    }

    /// Scores these samples of `table`, or else of the test set.
    fn score_rows(&mut self, version: u32, table: Option<&Table>, samples: Range<usize>) -> Result<Vec<(f32, u8)>> {
        let room = self.footprint.usual_room;
        let len = self.layout().len;
        let version = self.place_of(version);
        let all: Vec<u32> = (samples.start as u32..samples.end as u32).collect();
        let mut scores = Vec::with_capacity(all.len());
        for rows in all.chunks(room * self.slice.min(MAX_EVALUATION_BATCHES)) {
            let task = |(index, batch): (usize, &[u32])| DeviceTask {
                batch: batch.len() as u32,
                steps: 1,
                first: (index * room) as u32,
                version,
                ..Default::default()
            };
            let described: Vec<DeviceTask> = rows.chunks(room).enumerate().map(task).collect();
            let grid = self.prepare(&described, rows)?;
            let cohort @ Cohort { tasks, weights, .. } = self.cohort();
            self.device.launch("begin", blocks_for(len), 1, args![tasks, &self.versions, weights.output(), len])?;
            cohort.forward(cohort.step(Mode::Evaluation, 0, grid), table.unwrap_or(&self.test), &self.scaling)?;
            let ranks = cohort.ranks.read(rows.len())?.into_iter().map(|rank| rank as u8);
            scores.extend(cohort.losses.read(rows.len())?.into_iter().zip(ranks));
        }
        Ok(scores)
    }

    /// Repeats `work` with smaller slices while memory runs out, as it may when others share the GPU.
    fn within_memory<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match work(self) {
                Err(error) if error == out_of_memory() && self.slice > 1 => {
                    (self.slice, self.cohort) = (self.slice / 2, None)
                }
                result => return result,
            }
        }
    }

    fn train_in_slices(&mut self, orders: &[Order]) -> Result<Trained> {
        let len = self.layout().len;
        let mut tree = SumTree::new(orders.len());
        let mut measured = Vec::new();
        let mut total = Vec::new();
        for slice in orders.chunks(self.slice_of(orders)) {
            let sum = self.spare_sums.pop().map_or_else(|| Buffer::new(&self.device, len), Ok)?;
            let block = measured.len()..measured.len() + slice.len();
            measured.extend(self.train_slice(slice, None)?);
            let Cohort { weights, diverged, .. } = self.cohort();
            self.device.launch(
                "sum_deltas",
                blocks_for(4 * len),
                1,
                args![weights, diverged, slice.len(), len, sum.output()],
            )?;
            let mut added = Ok(());
            let whole = tree.add_with(block, sum, |sum, other| {
                added = added
                    .clone()
                    .and_then(|()| self.device.launch("add", blocks_for(len), 1, args![&other, &sum, len]));
                self.spare_sums.push(other);
                sum
            });
            added?;
            if let Some(sum) = whole {
                total = self.layout().flat(&sum.read(len)?);
                self.spare_sums.push(sum);
            }
        }
        Ok(Trained { sum: total, measured })
    }

    /// Trains as many of the orders from place `first` on as make a slice, and delivers them. Returns how many that was.
    fn deliver_slice(&mut self, orders: &[Order], first: usize, course: &dyn Course) -> Result<usize> {
        let len = self.layout().len;
        let most = self.slice_of(orders).min(MAX_FETCHED / len).max(1);
        let slice: Vec<Order> = orders[first..].iter().take(most).map(unweighted).collect();
        let places = first..first + slice.len();
        let corrections = places.clone().map(|place| Some(self.layout().parameters(&course.correction(place)?)));
        let corrections = corrections.collect::<Option<Vec<_>>>();
        let corrections = corrections.map(|each| Buffer::of(&self.device, &each.concat())).transpose()?;
        let measured = self.train_slice(&slice, corrections.as_ref())?;
        let deltas = self.cohort().weights.read(slice.len() * len)?;
        for ((place, measured), delta) in places.zip(measured).zip(deltas.chunks(len)) {
            course.deliver(place, measured.map(|measured| Change::new(self.layout().flat(delta), measured)));
        }
        Ok(slice.len())
    }

    /// Trains one slice of orders, and leaves their weighted deltas in the cohort's `weights`.
    fn train_slice(&mut self, orders: &[Order], corrections: Option<&Buffer<f32>>) -> Result<Vec<Option<Measured>>> {
        let workload = self.workload.clone();
        let tasks: Vec<Task> = orders.iter().map(|order| workload.task(order)).collect();
        let brings_samples = workload.shared_samples().is_none();
        let (mut described, mut rows, mut made) = (Vec::new(), Vec::new(), 0);
        for (Order { job, .. }, task) in orders.iter().zip(&tasks) {
            described.push(DeviceTask {
                batch: task.batch as u32,
                steps: (task.rows.len() / task.batch) as u32,
                first: rows.len() as u32,
                version: self.place_of(job.version),
                rate: task.rate,
                weight: job.weight,
                dropout_key: task.dropout_key,
            });
            rows.extend(task.rows.iter().map(|row| made + row));
            made += if brings_samples { task.samples.len() as u32 } else { 0 };
        }
        let grid = self.prepare(&described, &rows)?;
        if brings_samples {
            self.train.fill(&Samples::join(tasks.iter().map(|task| &*task.samples)))?;
        }

        let (cohort, config, versions) = (self.cohort(), &workload.client, &self.versions);
        let Cohort { tasks: on_device, weights, squares, diverged, .. } = cohort;
        let clients = orders.len();
        let Layout { len, trained, .. } = *self.layout();
        let each_weight = |kernel, args: &[Arg]| self.device.launch(kernel, blocks_for(len), clients, args);
        each_weight("begin", args![on_device, versions, weights.output(), len])?;
        for number in 0..described.iter().map(|task| task.steps as usize).max().unwrap_or(0) {
            let step = cohort.step(Mode::Training, number, grid);
            cohort.forward(step, &self.train, &self.scaling)?;
            cohort.backward(step, config, versions)?;
            if let Some(corrections) = corrections {
                each_weight("correct", args![on_device, number, corrections, weights, len, trained])?;
            }
        }
        each_weight("finish", args![on_device, versions, weights, len, trained, diverged, squares.output()])?;

        let losses = cohort.losses.read(rows.len())?;
        let diverged = diverged.read(clients)?;
        let squares = squares.read(clients * blocks_for(len))?;
        let measure = |(client, squares): (usize, &[f64])| {
            let task = &tasks[client];
            let own_losses = &losses[described[client].first as usize..][..task.rows.len()];
            let update_norm = squares.iter().sum::<f64>().sqrt();
            task.measured(own_losses, update_norm).filter(|_| diverged[client] == 0)
        };
        Ok(squares.chunks(blocks_for(len)).enumerate().map(measure).collect())
    }
}

impl Trainer for CudaTrainer {
    fn device(&self) -> String {
        format!("cuda ({})", self.device.name())
    }

    fn footprint(&self) -> TrainerFootprint {
        TrainerFootprint::Gpu
    }

    fn width(&self) -> usize {
        // Fewer clients than this leave a GPU partly idle, so smaller blocks would gain nothing.
        self.slice.min(32)
    }

    fn store(&mut self, version: u32, oldest: u32, weights: &[f32]) -> Result<()> {
        self.places.iter_mut().for_each(|place| *place = place.filter(|&kept| kept >= oldest && kept != version));
        let place = self.places.iter().position(Option::is_none).unwrap_or(self.places.len());
        if place == self.places.len() {
            let stored = self.versions.read(self.versions.len())?;
            self.versions = Buffer::new(&self.device, stored.len() + self.layout().len)?;
            self.versions.write(0, &stored)?;
            self.places.push(None);
        }
        self.places[place] = Some(version);
        self.versions.write(place * self.layout().len, &self.layout().model(weights))
    }

    fn train(&mut self, orders: &[Order]) -> Result<Trained> {
        self.within_memory(|this| this.train_in_slices(orders))
    }

    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()> {
        let mut done = 0;
        while done < orders.len() {
            done += self.within_memory(|this| this.deliver_slice(orders, done, course))?;
        }
        Ok(())
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>> {
        self.within_memory(|this| this.score_rows(version, None, samples.clone()))
    }

    fn score(&mut self, version: u32, samples: &Samples) -> Result<Vec<(f32, u8)>> {
        self.within_memory(|this| this.score_rows(version, Some(&Table::of(&this.device, samples)?), 0..samples.len()))
    }
}
