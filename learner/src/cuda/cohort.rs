//! The device memory of the clients that train side by side, and the tables that they take their samples from.

use super::device::{Arg, Buffer, Device, args, blocks_for};
use super::network::{DeviceTask, Network, Pass};
use super::products::{Grid, Room};
use crate::client::{ADAM_BETAS, ADAM_EPSILON, ClientConfig, adam_bias_corrections};
use crate::workload::Workload;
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

/// [`Samples`] on the device.
pub(super) enum Table {
    Bytes(Buffer<u8>, Buffer<i32>),
    Floats(Buffer<f32>, Buffer<i32>),
}

impl Table {
    pub(super) fn of(device: &Rc<dyn Device>, samples: &Samples) -> Result<Self> {
        let labels = Buffer::of(device, bytemuck::cast_slice(&samples.labels))?;
        const ROWS: &str = "samples are stored row by row";
        Ok(match &samples.features {
            Features::Bytes(table) => Self::Bytes(Buffer::of(device, table.as_slice().expect(ROWS))?, labels),
            Features::Floats(table) => Self::Floats(Buffer::of(device, table.as_slice().expect(ROWS))?, labels),
        })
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
    pub(super) fn new(device: &Rc<dyn Device>, workload: &Workload, capacity: Capacity) -> Result<Self> {
        let Capacity { clients, samples, .. } = capacity;
        let room = Room { actual: capacity.room, usual: usual_room(workload) };
        let weights = clients * workload.model.parameters;
        let state = if workload.client.is_plain_sgd() { 0 } else { weights };
        Ok(Self {
            network: Network::new(device, &workload.model, room, clients)?,
            tasks: Buffer::new(device, clients)?,
            diverged: Buffer::new(device, clients)?,
            weights: Buffer::new(device, weights)?,
            squares: Buffer::new(device, clients * blocks_for(workload.model.parameters))?,
            gradients: Buffer::new(device, state)?,
            velocities: Buffer::new(device, state)?,
            second_moments: Buffer::new(
                device,
                if workload.client.optimizer() == LocalOptimizer::Sgd { 0 } else { weights },
            )?,
            clip_factors: Buffer::of(device, &vec![1.0; clients])?,
            rows: Buffer::new(device, samples)?,
            losses: Buffer::new(device, samples)?,
            ranks: Buffer::new(device, samples)?,
            capacity,
        })
    }

    /// Runs the last forward pass backwards, and takes a step of the optimiser. Each model has `len` floats, and
    /// `versions` holds those that the clients started from.
    pub(super) fn step(
        &self,
        device: &dyn Device,
        pass: Pass,
        config: &ClientConfig,
        versions: &Buffer<f32>,
        len: usize,
    ) -> Result<()> {
        if config.is_plain_sgd() {
            return self.network.backward(pass, None);
        }
        let Self { tasks, gradients, clip_factors, velocities, second_moments, weights, .. } = self;
        let Pass { step, grid: Grid { clients, .. }, .. } = pass;
        self.network.backward(pass, Some(gradients))?;
        if let Some(limit) = config.clip_norm {
            device.launch("clip", 1, clients, args![tasks, step, gradients, len, limit as f32, clip_factors])?;
        }
        let mut arguments = args![tasks, step, versions, gradients, clip_factors, velocities].to_vec();
        let [coupled, decoupled] = config.coupled_and_decoupled_decay();
        let mu = config.proximal_mu as f32;
        if config.optimizer() == LocalOptimizer::Sgd {
            arguments.extend(args![weights, len, config.momentum as f32, coupled, mu]);
            return device.launch("sgd", blocks_for(len), clients, &arguments);
        }
        arguments.extend(args![second_moments, weights, len, coupled, decoupled, mu]);
        arguments.extend(ADAM_BETAS.map(|beta| Arg::from((1.0 - beta) as f32)));
        arguments.extend(adam_bias_corrections(step).map(Arg::from));
        arguments.push(Arg::from(ADAM_EPSILON as f32));
        device.launch("adam", blocks_for(len), clients, &arguments)
    }

    /// Loads a step's batches, runs them forwards and scores them.
    pub(super) fn forward(&self, pass: Pass, table: &Table, scaling: &Buffer<f32>, pixels: usize) -> Result<()> {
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
