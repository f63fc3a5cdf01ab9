//! The device memory of the clients that train side by side, and the tables that they take their samples from.

use super::device::{Arg, Buffer, Device, args, blocks_for};
use super::network::{Grid, Loaded, Network, Step};
use super::plan::Mode;
use crate::client::{ADAM_BETAS, ADAM_EPSILON, ClientConfig, adam_bias_corrections};
use crate::workload::Workload;
use bytemuck::{Pod, Zeroable};
use fedclock_base::Result;
use fedclock_data::{Features, Samples};
use fedclock_stages::LocalOptimizer;
use std::rc::Rc;

/// The fewest samples in a batch of an evaluation.
const EVALUATION_BATCH: usize = 32;

/// The samples that each client needs room for, in evaluations and in the config's own work.
pub(super) fn usual_room(workload: &Workload) -> usize {
    workload.largest_batch.max(EVALUATION_BATCH)
}

/// `Task` in `common.cu`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct DeviceTask {
    pub(super) batch: u32,
    pub(super) steps: u32,
    pub(super) first: u32,
    pub(super) version: u32,
    pub(super) rate: f32,
    pub(super) weight: f32,
    pub(super) dropout_key: u64,
}

/// [`Samples`] on the device. Only one of `bytes` and `floats` is in use at a time.
pub(super) struct Table {
    bytes: Buffer<u8>,
    floats: Buffer<f32>,
    has_bytes: bool,
    labels: Buffer<i32>,
}

impl Table {
    pub(super) fn empty(device: &Rc<dyn Device>) -> Result<Self> {
        let (bytes, floats, labels) = (Buffer::new(device, 0)?, Buffer::new(device, 0)?, Buffer::new(device, 0)?);
        Ok(Self { bytes, floats, has_bytes: false, labels })
    }

    pub(super) fn of(device: &Rc<dyn Device>, samples: &Samples) -> Result<Self> {
        let mut table = Self::empty(device)?;
        table.fill(samples).map(|()| table)
    }

    /// Replaces its samples. It keeps its memory if they fit, since releasing memory waits for the GPU.
    pub(super) fn fill(&mut self, samples: &Samples) -> Result<()> {
        self.has_bytes = matches!(samples.features, Features::Bytes(_));
        match &samples.features {
            Features::Bytes(table) => self.bytes.fill_from(table.value_count(), table.blocks())?,
            Features::Floats(table) => self.floats.fill_from(table.value_count(), table.blocks())?,
        }
        self.labels.fill(bytemuck::cast_slice(&samples.labels))
    }
}

/// What a [`Cohort`] has memory for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Capacity {
    pub(super) clients: usize,
    /// The samples in one batch of one client.
    pub(super) room: usize,
    /// The samples in all the steps of all the clients.
    pub(super) samples: usize,
}

impl Capacity {
    /// The smallest capacity that covers both.
    pub(super) fn with(self, other: Self) -> Self {
        Self {
            clients: self.clients.max(other.clients),
            room: self.room.max(other.room),
            samples: self.samples.max(other.samples),
        }
    }
}

/// The buffers whose size follows the clients in a slice and their work.
pub(super) struct Cohort {
    pub(super) capacity: Capacity,
    pub(super) network: Network,
    pub(super) tasks: Buffer<DeviceTask>,
    pub(super) diverged: Buffer<i32>,
    pub(super) weights: Buffer<f32>,
    /// For each client and each block of the kernel `finish`, the sum of the squares in that part of the delta.
    pub(super) squares: Buffer<f64>,
    /// These three are unused under plain SGD, which steps inside the backward pass.
    pub(super) gradients: Buffer<f32>,
    pub(super) velocities: Buffer<f32>,
    pub(super) clip_factors: Buffer<f32>,
    /// Adam's second moments, if that is the optimiser. Its first are `velocities`.
    pub(super) second_moments: Buffer<f32>,
    /// One entry for each sample that the slice processes.
    pub(super) rows: Buffer<i32>,
    pub(super) losses: Buffer<f32>,
    pub(super) ranks: Buffer<i32>,
}

impl Cohort {
    pub(super) fn new(model: &Rc<Loaded>, config: &ClientConfig, capacity: Capacity) -> Result<Self> {
        let Capacity { clients, room, samples } = capacity;
        let Loaded { device, plan, .. } = &**model;
        let parameters_if =
            |is_needed: bool| Buffer::new(device, if is_needed { clients * plan.layout.trained } else { 0 });
        let cohort = Self {
            network: Network::new(model, room, clients)?,
            tasks: Buffer::new(device, clients)?,
            diverged: Buffer::new(device, clients)?,
            weights: Buffer::new(device, clients * plan.layout.len)?,
            squares: Buffer::new(device, clients * blocks_for(plan.layout.len))?,
            gradients: parameters_if(!config.is_plain_sgd())?,
            velocities: parameters_if(!config.is_plain_sgd())?,
            second_moments: parameters_if(config.optimizer() != LocalOptimizer::Sgd)?,
            clip_factors: Buffer::of(device, &vec![1.0; clients])?,
            rows: Buffer::new(device, samples)?,
            losses: Buffer::new(device, samples)?,
            ranks: Buffer::new(device, samples)?,
            capacity,
        };
        if !config.is_plain_sgd() {
            // No kernel writes the gaps between tensors, or the gradient of a parameter that does not reach the loss.
            let trained = plan.layout.trained;
            device.launch("clear", blocks_for(trained), clients, args![cohort.gradients.output(), trained])?;
        }
        Ok(cohort)
    }

    /// Step `number` of the prepared clients.
    pub(super) fn step(&self, mode: Mode, number: usize, grid: Grid) -> Step<'_> {
        let gradients = (self.gradients.len() > 0).then_some(&self.gradients);
        Step { mode, number, grid, tasks: &self.tasks, weights: &self.weights, gradients }
    }

    /// Loads a step's batches, runs them forwards and scores them. `scaling` has two floats for each channel.
    pub(super) fn forward(&self, step: Step, table: &Table, scaling: &Buffer<f32>) -> Result<()> {
        let Self { network, tasks, rows, losses, ranks, diverged, .. } = self;
        let Loaded { device, plan, .. } = &*network.model;
        let Grid { clients, batch } = step.grid;
        let passes = plan.passes(step.mode);
        let launch = |kernel: &str, elements: usize, own: &[Arg]| {
            let arguments = [&args![tasks, step.number, network.room][..], own].concat();
            device.launch(kernel, blocks_for(elements), clients, &arguments)
        };

        let (load, features) = match table.has_bytes {
            true => ("load_bytes", Arg::from(&table.bytes)),
            false => ("load_floats", Arg::from(&table.floats)),
        };
        let len = passes.input.sample_len();
        let input = network.memory(passes.input).output();
        launch(load, batch * len, args![features, rows, scaling, len, scaling.len() / 2, input])?;
        network.run(&passes.forward, step)?;
        let scores = network.memory(passes.scores);
        let gradient = network.memory(passes.score_gradient).output();
        let classes = passes.scores.sample_len();
        launch("score", batch, args![scores, gradient, classes, &table.labels, rows, losses, ranks, diverged])
    }

    /// Runs the last forward pass backwards, and takes a step of the optimiser. `versions` holds the models that the
    /// clients started from.
    pub(super) fn backward(&self, step: Step, config: &ClientConfig, versions: &Buffer<f32>) -> Result<()> {
        let Self { network, tasks, clip_factors, velocities, second_moments, weights, .. } = self;
        let Loaded { device, plan, .. } = &*network.model;
        network.run(&plan.passes(Mode::Training).backward, step)?;
        let Some(gradients) = step.gradients else { return Ok(()) };

        let (number, clients) = (step.number, step.grid.clients);
        let (len, trained) = (plan.layout.len, plan.layout.trained);
        if let Some(limit) = config.clip_norm {
            device.launch("clip", 1, clients, args![tasks, number, gradients, trained, limit as f32, clip_factors])?;
        }
        let mut arguments = args![tasks, number, versions, gradients, clip_factors, velocities].to_vec();
        let [coupled, decoupled] = config.coupled_and_decoupled_decay();
        let mu = config.proximal_mu as f32;
        if config.optimizer() == LocalOptimizer::Sgd {
            arguments.extend(args![weights, len, trained, config.momentum as f32, coupled, mu]);
            return device.launch("sgd", blocks_for(trained), clients, &arguments);
        }
        arguments.extend(args![second_moments, weights, len, trained, coupled, decoupled, mu]);
        arguments.extend(ADAM_BETAS.map(|beta| Arg::from((1.0 - beta) as f32)));
        arguments.extend(adam_bias_corrections(number).map(Arg::from));
        arguments.push(Arg::from(ADAM_EPSILON as f32));
        device.launch("adam", blocks_for(trained), clients, &arguments)
    }
}
