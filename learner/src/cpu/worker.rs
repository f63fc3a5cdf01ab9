//! One thread's training and evaluation.

use super::arrangement::Arrangement;
use super::buffer::Buffer;
use super::delta::form_delta;
use super::ends;
use super::kernels::vectorized;
use super::network::{Memory, Network};
use super::operator::Step;
use super::optimizer::Optimizer;
use super::weights::{Access, Weights};
use crate::local::Task;
use crate::workload::Workload;
use fedclock_data::Samples;
use fedclock_protocol::{Measured, Order};
use pulp::Simd;

/// Test samples in one forward pass.
pub(super) const EVALUATION_BATCH: usize = 32;

pub(super) struct Worker<S> {
    simd: S,
    pub(super) network: Network<S>,
    training_slots: Vec<Buffer>,
    evaluation_slots: Vec<Buffer>,
    optimizer: Optimizer<S>,
    /// The loss of each sample of the launch so far.
    losses: Vec<f32>,
}

impl<S: Simd> Worker<S> {
    pub(super) fn new(simd: S, workload: &Workload) -> Self {
        Self {
            simd,
            network: Network::new(simd, workload),
            training_slots: Vec::new(),
            evaluation_slots: Vec::new(),
            optimizer: Optimizer::new(simd),
            losses: Vec::new(),
        }
    }

    /// Trains `order` from `start`. That leaves in `model` the order's weight times the parameters' delta and the
    /// buffers' values, or zeros if it diverged. After each step the learning rate times `correction` is taken from the
    /// parameters.
    pub(super) fn train(
        &mut self,
        workload: &Workload,
        arrangement: &Arrangement,
        order: &Order,
        start: &[f32],
        correction: Option<&[f32]>,
        model: &mut [f32],
    ) -> Option<Measured> {
        let (task, config, trained) = (workload.task(order), &workload.client, arrangement.trained_len);
        model.copy_from_slice(start);
        self.optimizer.begin(config, trained);
        self.losses.clear();
        for index in 0..task.rows.len() / task.batch {
            self.forward_and_back(workload, arrangement, &task, index, model);
            if !config.is_plain_sgd() {
                self.optimizer.step(config, task.rate, index, start, &mut model[..trained]);
            }
            if let Some(correction) = correction {
                let parameters = model[..trained].iter_mut().zip(correction);
                vectorized!(self.simd, parameters.for_each(|(weight, by)| *weight -= task.rate * by));
            }
        }
        let (parameters, buffers) = model.split_at_mut(trained);
        buffers.iter_mut().for_each(|value| *value *= order.job.weight);
        let update_norm = form_delta(self.simd, parameters, &start[..trained], order.job.weight);
        let update_norm = update_norm.filter(|_| buffers.iter().all(|value| value.is_finite()));
        let measured = update_norm.and_then(|norm| task.measured(&self.losses, norm));
        if measured.is_none() {
            model.fill(0.0);
        }
        measured
    }

    /// Takes batch number `index` of `task` through the model. Under plain SGD that is the whole step.
    fn forward_and_back(
        &mut self,
        workload: &Workload,
        arrangement: &Arrangement,
        task: &Task,
        index: usize,
        model: &mut [f32],
    ) {
        let rows = &task.rows[index * task.batch..][..task.batch];
        let schedule = &workload.model.program.training;
        let step = Some(Step { dropout_key: task.dropout_key, index });
        let mut memory = Memory::new(schedule, &mut self.training_slots, rows.len());
        ends::load(self.simd, &workload.data, &task.samples, rows, memory.input());
        let access = Access::Stepping { model, rate: task.rate };
        self.network.run(&schedule.forward, &mut memory, Weights { arrangement, access }, step);

        for (&row, (scores, gradient)) in rows.iter().zip(memory.scores()) {
            self.losses.push(ends::loss(scores, task.samples.labels[row as usize] as usize, rows.len(), gradient));
        }

        let access = match workload.client.is_plain_sgd() {
            true => Access::Stepping { model, rate: task.rate },
            false => Access::Collecting { model, gradient: &mut self.optimizer.gradient },
        };
        self.network.run(&schedule.backward, &mut memory, Weights { arrangement, access }, step);
    }

    /// Sets the loss and the rank of the samples from `first` on.
    pub(super) fn evaluate(
        &mut self,
        workload: &Workload,
        weights: Weights,
        samples: &Samples,
        first: usize,
        results: &mut [(f32, u8)],
    ) {
        let rows: Vec<u32> = (first as u32..).take(results.len()).collect();
        let schedule = &workload.model.program.evaluation;
        let mut memory = Memory::new(schedule, &mut self.evaluation_slots, rows.len());
        ends::load(self.simd, &workload.data, samples, &rows, memory.input());
        self.network.run(&schedule.forward, &mut memory, weights, None);
        for ((result, &label), (scores, gradient)) in
            results.iter_mut().zip(&samples.labels[first..]).zip(memory.scores())
        {
            *result = (ends::loss(scores, label as usize, 1, gradient), ends::rank(scores, label as usize));
        }
    }
}
