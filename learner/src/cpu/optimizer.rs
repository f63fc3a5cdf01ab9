//! The local optimisers other than plain SGD, which steps inside the backward pass.

use super::buffer::Buffer;
use super::kernels::vectorized;
use crate::client::{ADAM_BETAS, ADAM_EPSILON, ClientConfig, adam_bias_corrections};
use fedclock_stages::LocalOptimizer;
use pulp::Simd;

/// Each buffer is as long as the arranged parameters, or empty if the optimiser has no use for it.
pub(super) struct Optimizer<S> {
    simd: S,
    pub(super) gradient: Buffer,
    velocity: Buffer,
    /// Adam's second moment. Its first is `velocity`.
    squares: Buffer,
}

/// How many of its buffers the optimiser of `config` uses.
pub(super) fn buffers_of(config: &ClientConfig) -> usize {
    match config.optimizer() {
        _ if config.is_plain_sgd() => 0,
        LocalOptimizer::Sgd => 2,
        _ => 3,
    }
}

impl<S: Simd> Optimizer<S> {
    pub(super) fn new(simd: S) -> Self {
        Self { simd, gradient: Buffer::default(), velocity: Buffer::default(), squares: Buffer::default() }
    }

    /// Gets ready for a launch that trains `len` floats.
    pub(super) fn begin(&mut self, config: &ClientConfig, len: usize) {
        if config.is_plain_sgd() {
            return;
        }
        self.gradient.room_for(len);
        self.velocity.room_for(len).fill(0.0);
        if config.optimizer() != LocalOptimizer::Sgd {
            self.squares.room_for(len).fill(0.0);
        }
    }

    /// Step number `index` of a launch that began at `start`. It leaves the gradient zero for the next one.
    pub(super) fn step(&mut self, config: &ClientConfig, rate: f32, index: usize, start: &[f32], weights: &mut [f32]) {
        match config.optimizer() {
            LocalOptimizer::Sgd => self.sgd_step(config, rate, start, weights),
            _ => self.adam_step(config, rate, index, start, weights),
        }
    }

    /// PyTorch's SGD with the FedProx term.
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

    /// Step number `index` of PyTorch's Adam or AdamW, with the FedProx term.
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
}
