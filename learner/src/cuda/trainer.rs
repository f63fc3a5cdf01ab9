//! Trains and evaluates a slice of a cohort at a time, with the data and the model versions kept on the device.

use super::device::{Arg, Buffer, Device, MAX_ELEMENTS, args, blocks_for, out_of_memory};
use super::network::{DeviceTask, Network, Pass};
use super::products::for_each_run;
use crate::backend::{Trained, Trainer};
use crate::local::Task;
use crate::workload::Workload;
use fedclock_base::Result;
use fedclock_data::{Features, Samples};
use fedclock_protocol::{Job, Report, SumTree};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// The most clients in one launch.
const MAX_SLICE: usize = 4096;
/// An evaluation is a cohort of at most this many batches, each of at least this many samples.
const EVALUATION: (usize, usize) = (128, 32);

/// The samples that each client of a slice has room for.
fn room(workload: &Workload) -> usize {
    workload.largest_batch.max(EVALUATION.1)
}

/// [`Samples`] on the device.
enum Table {
    Bytes(Buffer<u8>, Buffer<i32>),
    Floats(Buffer<f32>, Buffer<i32>),
}

impl Table {
    fn of(device: &Rc<dyn Device>, samples: &Samples) -> Result<Self> {
        let labels = Buffer::of(device, bytemuck::cast_slice(&samples.labels))?;
        const ROWS: &str = "samples are stored row by row";
        Ok(match &samples.features {
            Features::Bytes(table) => Self::Bytes(Buffer::of(device, table.as_slice().expect(ROWS))?, labels),
            Features::Floats(table) => Self::Floats(Buffer::of(device, table.as_slice().expect(ROWS))?, labels),
        })
    }
}

/// The buffers whose size follows the number of clients in a slice.
struct Cohort {
    clients: usize,
    network: Network,
    tasks: Buffer<DeviceTask>,
    diverged: Buffer<i32>,
    weights: Buffer<f32>,
    /// These three are unused under plain SGD, which steps inside the backward pass.
    gradients: Buffer<f32>,
    velocities: Buffer<f32>,
    clip_factors: Buffer<f32>,
    /// One entry for each sample that the slice processes.
    rows: Buffer<i32>,
    losses: Buffer<f32>,
    ranks: Buffer<i32>,
}

impl Cohort {
    fn new(device: &Rc<dyn Device>, workload: &Workload, clients: usize, samples: usize) -> Result<Self> {
        let weights = clients * workload.model.parameters;
        let state = if workload.client.is_plain_sgd() { 0 } else { weights };
        Ok(Self {
            network: Network::new(device, &workload.model, room(workload), clients)?,
            tasks: Buffer::new(device, clients)?,
            diverged: Buffer::new(device, clients)?,
            weights: Buffer::new(device, weights)?,
            gradients: Buffer::new(device, state)?,
            velocities: Buffer::new(device, state)?,
            clip_factors: Buffer::of(device, &vec![1.0; clients])?,
            rows: Buffer::new(device, samples)?,
            losses: Buffer::new(device, samples)?,
            ranks: Buffer::new(device, samples)?,
            clients,
        })
    }

    /// Loads a step's batches, runs them forwards and scores them.
    fn forward(&self, pass: Pass, table: &Table, scaling: &Buffer<f32>, pixels: usize) -> Result<()> {
        let network = &self.network;
        let (first, last) = (&network.boundaries[0], &network.boundaries[network.boundaries.len() - 1]);
        let (load, features, labels) = match table {
            Table::Bytes(features, labels) => ("load_bytes", Arg::from(features), labels),
            Table::Floats(features, labels) => ("load_floats", Arg::from(features), labels),
        };
        network.launch(
            load,
            pass,
            first.len,
            args![features, &self.rows, scaling, first.len, pixels, first.values.output()],
        )?;
        network.forward(pass)?;
        let Self { rows, losses, ranks, diverged, .. } = self;
        network.launch(
            "score",
            pass,
            1,
            args![&last.values, last.gradient.output(), last.len, labels, rows, losses, ranks, diverged],
        )
    }
}

pub(super) struct CudaTrainer {
    device: Rc<dyn Device>,
    pub(super) workload: Arc<Workload>,
    /// `None` for data that is made on demand, which goes up slice by slice.
    train: Option<Table>,
    test: Table,
    scaling: Buffer<f32>,
    /// The stored models side by side, and the version in each place.
    versions: Buffer<f32>,
    places: Vec<Option<u32>>,
    /// The most clients that fit in memory at once, a power of two.
    pub(super) slice: usize,
    /// Grown to the largest slice so far; `None` while it grows, and if that failed.
    cohort: Option<Cohort>,
    spare_sums: Vec<Buffer<f32>>,
}

impl CudaTrainer {
    pub(super) fn new(device: Rc<dyn Device>, workload: Arc<Workload>) -> Result<Self> {
        let train = workload.data.stored_samples().map(|samples| Table::of(&device, samples)).transpose()?;
        let test = Table::of(&device, &workload.data.test)?;
        let cohort = Cohort::new(&device, &workload, 1, 1)?;
        let longest = (workload.work.iter().copied().max().unwrap_or(0) as usize).max(cohort.network.room);
        let per_row = 3 + if train.is_some() { 0 } else { workload.data.shape.len() + 1 };
        let floats =
            cohort.network.client_floats + cohort.weights.len() + 2 * cohort.gradients.len() + per_row * longest;
        // The rest is for model versions, partial sums and the driver.
        let fitting = device.free_bytes()? / 4 * 3 / (4 * floats);
        Ok(Self {
            slice: 1 << fitting.min(MAX_ELEMENTS / longest).clamp(1, MAX_SLICE).ilog2(),
            scaling: Buffer::of(&device, workload.data.scaling.as_flattened())?,
            versions: Buffer::new(&device, 0)?,
            places: Vec::new(),
            cohort: Some(cohort),
            spare_sums: Vec::new(),
            device,
            workload,
            train,
            test,
        })
    }

    fn place_of(&self, version: u32) -> u32 {
        self.places.iter().position(|&place| place == Some(version)).expect("the version was stored") as u32
    }

    /// Uploads a slice's tasks and rows, with room for them.
    fn prepare(&mut self, tasks: &[DeviceTask], rows: &[u32]) -> Result<()> {
        let (clients, samples) = self.cohort.as_ref().map_or((0, 0), |cohort| (cohort.clients, cohort.rows.len()));
        if tasks.len() > clients || rows.len() > samples {
            self.cohort = None;
            let (clients, samples) = (tasks.len().max(clients), rows.len().next_power_of_two().max(samples));
            self.cohort = Some(Cohort::new(&self.device, &self.workload, clients, samples)?);
        }
        let cohort = self.cohort();
        cohort.tasks.write(0, tasks)?;
        cohort.rows.write(0, bytemuck::cast_slice(rows))?;
        cohort.diverged.write(0, &vec![0; tasks.len()])
    }

    fn cohort(&self) -> &Cohort {
        self.cohort.as_ref().expect("a slice was prepared")
    }

    /// Scores these samples of `table`, or else of the test set.
    fn score_rows(&mut self, version: u32, table: Option<&Table>, samples: Range<usize>) -> Result<Vec<(f32, u8)>> {
        let (room, len, version) = (room(&self.workload), self.workload.model.parameters, self.place_of(version));
        let all: Vec<u32> = (samples.start as u32..samples.end as u32).collect();
        let mut scores = Vec::with_capacity(all.len());
        for rows in all.chunks(room * self.slice.min(EVALUATION.0)) {
            let task = |(index, batch): (usize, &[u32])| DeviceTask {
                batch: batch.len() as u32,
                steps: 1,
                first: (index * room) as u32,
                version,
                ..Default::default()
            };
            let described: Vec<DeviceTask> = rows.chunks(room).enumerate().map(task).collect();
            self.prepare(&described, rows)?;
            let cohort @ Cohort { tasks, weights, .. } = self.cohort();
            self.device.launch("begin", blocks_for(len), 1, args![tasks, &self.versions, weights.output(), len])?;
            let pass = Pass { tasks, clients: described.len(), step: 0, weights, training: false };
            cohort.forward(pass, table.unwrap_or(&self.test), &self.scaling, self.workload.data.shape.pixels())?;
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

    fn train_in_slices(&mut self, jobs: &[Job]) -> Result<Trained> {
        let len = self.workload.model.parameters;
        let (mut tree, mut reports, mut total) = (SumTree::new(jobs.len()), Vec::new(), vec![0.0; len]);
        for slice in jobs.chunks(self.slice) {
            let sum = self.spare_sums.pop().map_or_else(|| Buffer::new(&self.device, len), Ok)?;
            let block = reports.len()..reports.len() + slice.len();
            reports.extend(self.train_slice(slice, &sum)?);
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
                let arranged = sum.read(len)?;
                for_each_run(&self.workload.model, |to, from, len| {
                    total[to..to + len].copy_from_slice(&arranged[from..from + len])
                });
                self.spare_sums.push(sum);
            }
        }
        Ok(Trained { sum: total, reports })
    }

    /// Trains at most `self.slice` jobs, and leaves the sum of their weighted deltas in `sum`.
    fn train_slice(&mut self, jobs: &[Job], sum: &Buffer<f32>) -> Result<Vec<Option<Report>>> {
        let workload = self.workload.clone();
        let tasks: Vec<Task> = jobs.iter().map(|job| workload.task(job)).collect();
        let (mut described, mut rows, mut made) = (Vec::new(), Vec::new(), 0);
        for (job, task) in jobs.iter().zip(&tasks) {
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
            made += if self.train.is_some() { 0 } else { task.samples.len() as u32 };
        }
        self.prepare(&described, &rows)?;
        let on_demand;
        let table = match &self.train {
            Some(table) => table,
            None => {
                on_demand = Table::of(&self.device, &Samples::join(tasks.iter().map(|task| &*task.samples)))?;
                &on_demand
            }
        };

        let (cohort, config, versions) = (self.cohort(), &workload.client, &self.versions);
        let Cohort { tasks: on_device, weights, gradients, velocities, clip_factors, diverged, .. } = cohort;
        let (clients, len) = (jobs.len(), workload.model.parameters);
        let each_weight = |kernel, args: &[Arg]| self.device.launch(kernel, blocks_for(len), clients, args);
        each_weight("begin", args![on_device, versions, weights.output(), len])?;
        for step in 0..described.iter().map(|task| task.steps as usize).max().unwrap_or(0) {
            let pass = Pass { tasks: on_device, clients, step, weights, training: true };
            cohort.forward(pass, table, &self.scaling, workload.data.shape.pixels())?;
            if config.is_plain_sgd() {
                cohort.network.backward(pass, None)?;
                continue;
            }
            cohort.network.backward(pass, Some(gradients))?;
            if let Some(limit) = config.clip_norm {
                self.device.launch(
                    "clip",
                    1,
                    clients,
                    args![on_device, step, gradients, len, limit as f32, clip_factors],
                )?;
            }
            let [momentum, decay, mu] = [config.momentum, config.weight_decay, config.proximal_mu].map(|x| x as f32);
            each_weight(
                "sgd",
                args![
                    on_device,
                    step,
                    versions,
                    gradients,
                    clip_factors,
                    velocities,
                    weights,
                    len,
                    momentum,
                    decay,
                    mu
                ],
            )?;
        }
        each_weight("finish", args![on_device, versions, weights, len, diverged])?;
        self.device.launch(
            "sum_deltas",
            blocks_for(4 * len),
            1,
            args![weights, diverged, clients, len, sum.output()],
        )?;

        let (losses, diverged) = (cohort.losses.read(rows.len())?, diverged.read(clients)?);
        let reports = tasks.iter().zip(described).zip(diverged).map(|((task, described), diverged)| {
            task.report(&losses[described.first as usize..][..task.rows.len()]).filter(|_| diverged == 0)
        });
        Ok(reports.collect())
    }
}

impl Trainer for CudaTrainer {
    fn device(&self) -> String {
        format!("cuda ({})", self.device.name())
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
            self.versions = Buffer::new(&self.device, stored.len() + weights.len())?;
            self.versions.write(0, &stored)?;
            self.places.push(None);
        }
        self.places[place] = Some(version);
        let mut arranged = vec![0.0; weights.len()];
        for_each_run(&self.workload.model, |from, to, len| {
            arranged[to..to + len].copy_from_slice(&weights[from..from + len])
        });
        self.versions.write(place * weights.len(), &arranged)
    }

    fn train(&mut self, jobs: &[Job]) -> Result<Trained> {
        self.within_memory(|this| this.train_in_slices(jobs))
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>> {
        self.within_memory(|this| this.score_rows(version, None, samples.clone()))
    }

    fn score(&mut self, version: u32, samples: &Samples) -> Result<Vec<(f32, u8)>> {
        self.within_memory(|this| this.score_rows(version, Some(&Table::of(&this.device, samples)?), 0..samples.len()))
    }
}
