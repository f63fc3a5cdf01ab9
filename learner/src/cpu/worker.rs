//! One thread's training and evaluation.

use super::buffer::Buffer;
use super::delta::form_delta;
use super::kernels::vectorized;
use super::network::Network;
use super::stage::Step;
use crate::client::{ADAM_BETAS, ADAM_EPSILON, ClientConfig, adam_bias_corrections};
use crate::workload::Workload;
use fedclock_data::Samples;
use fedclock_protocol::{Measured, Order};
use fedclock_stages::LocalOptimizer;
use pulp::Simd;

/// Test samples in one forward pass.
pub(super) const EVALUATION_BATCH: usize = 32;

pub(super) struct Worker<S> {
    simd: S,
    pub(super) network: Network<S>,
    /// The largest batch that the network has buffers for. No result depends on it.
    room: usize,
    /// Both are empty under plain SGD, which steps inside the backward pass.
    gradient: Buffer,
    velocity: Buffer,
    /// Adam's second moment. Its first is `velocity`.
    squares: Buffer,
    losses: Vec<f32>,
}

impl<S: Simd> Worker<S> {
    pub(super) fn new(simd: S, workload: &Workload) -> Self {
        let room = workload.largest_batch.max(EVALUATION_BATCH);
        let network = Network::new(simd, &workload.model, &workload.data, room);
        let gradient = Buffer::zeros(if workload.client.is_plain_sgd() { 0 } else { network.weights_len() });
        let squares =
            Buffer::zeros(if workload.client.optimizer() == LocalOptimizer::Sgd { 0 } else { gradient.len() });
        Self { simd, network, room, velocity: gradient.clone(), squares, gradient, losses: Vec::new() }
    }

    /// Trains `order` from `start`, and leaves its weight × its delta in `weights`: zeros if it diverged.
    /// After each step the learning rate times `correction` is taken from the weights.
    pub(super) fn train(
        &mut self,
        workload: &Workload,
        order: &Order,
        start: &[f32],
        correction: Option<&[f32]>,
        weights: &mut [f32],
    ) -> Option<Measured> {
        let task = workload.task(order);
        if task.batch > self.room {
            self.room = task.batch;
            self.network = Network::new(self.simd, &workload.model, &workload.data, self.room);
        }
        weights.copy_from_slice(start);
        self.velocity.fill(0.0);
        self.squares.fill(0.0);
        self.losses.clear();
        for (index, rows) in task.rows.chunks(task.batch).enumerate() {
            let step = Step { dropout_key: task.dropout_key, index };
            self.network.forward(weights, &workload.data, &task.samples, rows, Some(step));
            for (sample, &row) in rows.iter().enumerate() {
                self.losses.push(self.network.loss(sample, task.samples.labels[row as usize], rows.len()));
            }
            if workload.client.is_plain_sgd() {
                self.network.backward(rows.len(), weights, None, -task.rate);
            } else {
                self.network.backward(rows.len(), weights, Some(&mut self.gradient), 1.0);
                match workload.client.optimizer() {
                    LocalOptimizer::Sgd => self.sgd_step(&workload.client, task.rate, start, weights),
                    _ => self.adam_step(&workload.client, task.rate, index, start, weights),
                }
            }
            if let Some(correction) = correction {
                let rate = task.rate;
                vectorized!(
                    self.simd,
                    weights.iter_mut().zip(correction).for_each(|(weight, by)| *weight -= rate * by)
                );
            }
        }
        let update_norm = form_delta(self.simd, weights, start, order.job.weight);
        let measured = update_norm.and_then(|norm| task.measured(&self.losses, norm));
        if measured.is_none() {
            weights.fill(0.0);
        }
        measured
    }

    /// PyTorch's SGD with the FedProx term. It leaves the gradient zero for the next step.
    fn sgd_step(&mut self, config: &ClientConfig, rate: f32, start: &[f32], weights: &mut [f32]) {
        let [momentum, decay, mu] = [config.momentum, config.weight_decay, config.proximal_mu].map(|x| x as f32);
        let clip = self.clipping_factor(config);
        let state = self.gradient.iter_mut().zip(&mut self.velocity[..]);
        vectorized!(self.simd, {
            for ((weight, start), (gradient, velocity)) in weights.iter_mut().zip(start).zip(state) {
                *velocity = momentum * *velocity + (clip * *gradient + decay * *weight + mu * (*weight - start));
                *weight -= rate * *velocity;
                *gradient = 0.0;
            }
        })
    }

    /// Step number `index` of PyTorch's Adam or AdamW, with the FedProx term. It leaves the gradient zero too.
    fn adam_step(&mut self, config: &ClientConfig, rate: f32, index: usize, start: &[f32], weights: &mut [f32]) {
        let [take_first, take_second] = ADAM_BETAS.map(|beta| (1.0 - beta) as f32);
        let [first_bias, second_bias] = adam_bias_corrections(index);
        let [coupled, decoupled] = config.coupled_and_decoupled_decay();
        let mu = config.proximal_mu as f32;
        let clip = self.clipping_factor(config);
        let state = self.gradient.iter_mut().zip(self.velocity.iter_mut().zip(&mut self.squares[..]));
        vectorized!(self.simd, {
            for ((weight, start), (gradient, (first, second))) in weights.iter_mut().zip(start).zip(state) {
                let whole = clip * *gradient + coupled * *weight + mu * (*weight - start);
                *first += take_first * (whole - *first);
                *second += take_second * (whole * whole - *second);
                let step = rate / first_bias * *first / (second.sqrt() / second_bias + ADAM_EPSILON as f32);
                *weight = *weight * (1.0 - rate * decoupled) - step;
                *gradient = 0.0;
            }
        })
    }

    /// What the gradient is multiplied by to keep its norm within `client.clip_norm`.
    fn clipping_factor(&self, config: &ClientConfig) -> f32 {
        config.clip_norm.map_or(1.0, |limit| (limit / (self.gradient_norm() + 1e-6)).min(1.0) as f32)
    }

    fn gradient_norm(&self) -> f64 {
        let mut sums = [0.0; 16];
        vectorized!(self.simd, {
            for chunk in self.gradient.chunks(sums.len()) {
                sums.iter_mut().zip(chunk).for_each(|(sum, &g)| *sum += f64::from(g) * f64::from(g));
            }
        });
        sums.iter().sum::<f64>().sqrt()
    }

    /// Scores the samples from `first` on, at most [`EVALUATION_BATCH`] of them.
    pub(super) fn evaluate(
        &mut self,
        workload: &Workload,
        weights: &[f32],
        samples: &Samples,
        first: usize,
        scores: &mut [(f32, u8)],
    ) {
        let rows: Vec<u32> = (first as u32..).take(scores.len()).collect();
        self.network.forward(weights, &workload.data, samples, &rows, None);
        for (sample, (score, &label)) in scores.iter_mut().zip(&samples.labels[first..]).enumerate() {
            *score = (self.network.loss(sample, label, 1), self.network.rank(sample, label));
        }
    }
}
