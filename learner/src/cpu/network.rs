//! A model as a chain of stages, with one thread's buffers for it.

use super::buffer::Buffer;
use super::conv::Conv;
use super::kernels::{padded, vectorized};
use super::linear::Linear;
use super::stage::{Backward, Stage, Step};
use super::unweighted::{Dropout, Pool, Relu};
use crate::model::{Layer, Model, Op};
use fedclock_data::{Dataset, Features, Samples, Shape};
use ndarray::Array2;
use pulp::Simd;
use std::ops::Range;

/// The batch as it passes between two stages.
struct Boundary {
    /// How it is stored, which a flatten does not change.
    shape: Shape,
    values: Buffer,
    gradient: Buffer,
}

pub(super) struct Network<S> {
    simd: S,
    /// Each stage with its part of the weights.
    stages: Vec<(Box<dyn Stage>, Range<usize>)>,
    boundaries: Vec<Boundary>,
    /// The position of each class among the outputs.
    classes: Vec<usize>,
}

impl<S: Simd> Network<S> {
    /// With room for `batch` samples.
    pub(super) fn new(simd: S, model: &Model, data: &Dataset, batch: usize) -> Self {
        let mut shapes = vec![model.layers[0].input];
        let mut stages: Vec<(Box<dyn Stage>, Range<usize>)> = Vec::new();
        let mut layers = model.layers.iter().filter(|layer| layer.op != Op::Flatten).peekable();
        while let Some(layer) = layers.next() {
            let stored = shapes[stages.len()];
            let is_relu = |next: &&Layer| next.op == Op::Relu;
            let (stage, output): (Box<dyn Stage>, Shape) = match layer.op {
                Op::Linear => {
                    let relu = layers.next_if(is_relu).is_some();
                    let sparse_data = layer.offset == 0 && data.share_of_zeros() > 0.25;
                    (Box::new(Linear::new(simd, stored, layer.output.len(), relu, sparse_data, batch)), layer.output)
                }
                Op::Conv(window) => {
                    // Relu and max pooling commute, so either order fuses.
                    let relu_first = layers.next_if(is_relu).is_some();
                    let pool = layers.peek().and_then(|next| match next.op {
                        Op::MaxPool(pool) if pool.stride >= pool.size && pool.padding == 0 => Some((pool, next.output)),
                        _ => None,
                    });
                    layers.next_if(|_| pool.is_some());
                    let relu = relu_first | layers.next_if(is_relu).is_some();
                    (Box::new(Conv::new(simd, layer, window, relu, pool, batch)), pool.map_or(layer.output, |p| p.1))
                }
                Op::MaxPool(window) => (Box::new(Pool::new(simd, layer, window, false, batch)), layer.output),
                Op::AvgPool(window) => (Box::new(Pool::new(simd, layer, window, true, batch)), layer.output),
                Op::Dropout(p) => (Box::new(Dropout::new(simd, stored, layer.index, p, batch)), stored),
                Op::Relu => (Box::new(Relu(simd)), stored),
                Op::Flatten => unreachable!("flatten layers were filtered out"),
            };
            let start = stages.last().map_or(0, |(_, weights)| weights.end);
            let weights = start..start + stage.weights_len();
            stages.push((stage, weights));
            shapes.push(output);
        }
        let last = shapes[stages.len()];
        let buffer = |shape: Shape| Buffer::zeros(batch * padded::<S>(shape.len()));
        Self {
            classes: (0..last.len()).map(|i| i % last.pixels() * last.channels + i / last.pixels()).collect(),
            boundaries: shapes
                .into_iter()
                .map(|shape| Boundary { shape, values: buffer(shape), gradient: buffer(shape) })
                .collect(),
            simd,
            stages,
        }
    }

    pub(super) fn weights_len(&self) -> usize {
        self.stages.last().map_or(0, |(_, weights)| weights.end)
    }

    /// Where each parameter of the flat model lies among the network's weights.
    pub(super) fn positions(&self) -> Vec<u32> {
        let stages = self.stages.iter();
        stages
            .flat_map(|(stage, weights)| stage.positions().into_iter().map(|at| (weights.start + at) as u32))
            .collect()
    }

    pub(super) fn forward(
        &mut self,
        weights: &[f32],
        data: &Dataset,
        samples: &Samples,
        rows: &[u32],
        step: Option<Step>,
    ) {
        match &samples.features {
            Features::Bytes(table) => self.load(table, rows, &data.scaling),
            Features::Floats(table) => self.load(table, rows, &data.scaling),
        }
        for (index, (stage, range)) in self.stages.iter_mut().enumerate() {
            let [input, output] = &mut self.boundaries[index..index + 2] else { unreachable!() };
            let input = &input.values[..rows.len() * padded::<S>(input.shape.len())];
            let output = &mut output.values[..rows.len() * padded::<S>(output.shape.len())];
            stage.forward(&weights[range.clone()], input, output, step);
        }
    }

    fn load<T: Copy + Into<f32>>(&mut self, table: &Array2<T>, rows: &[u32], scaling: &[[f32; 2]]) {
        let Boundary { shape, values, .. } = &mut self.boundaries[0];
        let table = table.as_slice().expect("samples are stored row by row");
        // The rows are scattered over main memory. Touching them all first lets their cache misses overlap.
        let lines = rows
            .iter()
            .flat_map(|&row| table[row as usize * shape.len()..][..shape.len()].iter().step_by(64 / size_of::<T>()));
        lines.for_each(|&value| _ = std::hint::black_box(value));
        vectorized!(self.simd, {
            for (&row, target) in rows.iter().zip(values.chunks_exact_mut(padded::<S>(shape.len()))) {
                let sample = &table[row as usize * shape.len()..][..shape.len()];
                if let [[a, b]] = *scaling {
                    target.iter_mut().zip(sample).for_each(|(to, &x)| *to = a * x.into() + b);
                } else if shape.pixels() == 1 {
                    target.iter_mut().zip(sample).zip(scaling).for_each(|((to, &x), [a, b])| *to = a * x.into() + b);
                } else {
                    for (channel, (plane, [a, b])) in sample.chunks_exact(shape.pixels()).zip(scaling).enumerate() {
                        for (pixel, &x) in plane.iter().enumerate() {
                            target[pixel * shape.channels + channel] = a * x.into() + b;
                        }
                    }
                }
            }
        })
    }

    /// The cross-entropy of one sample of the last forward pass. Sets its gradient for a mean over `batch` samples.
    pub(super) fn loss(&mut self, sample: usize, label: u32, batch: usize) -> f32 {
        let (classes, label) = (self.classes.len(), self.classes[label as usize]);
        let last = self.boundaries.last_mut().expect("a network has an output");
        let logits = &last.values[sample * padded::<S>(classes)..][..classes];
        let gradient = &mut last.gradient[sample * padded::<S>(classes)..][..classes];
        let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let mut sum = 0.0;
        for (g, logit) in gradient.iter_mut().zip(logits) {
            // Smaller terms change no sum, and their products would be denormal, which some processors do slowly.
            *g = if logit - largest < -50.0 { 0.0 } else { libm::expf(logit - largest) };
            sum += *g;
        }
        for (class, g) in gradient.iter_mut().enumerate() {
            *g = (*g / sum - f32::from(class == label)) / batch as f32;
        }
        libm::logf(sum) + (largest - logits[label])
    }

    /// How many classes rank ahead of `label` in one sample of the last forward pass. Ties go to the lower class.
    pub(super) fn rank(&self, sample: usize, label: u32) -> u8 {
        let logits = &self.boundaries[self.stages.len()].values[sample * padded::<S>(self.classes.len())..];
        let own = logits[self.classes[label as usize]];
        let ahead =
            (0..).zip(&self.classes).filter(|&(class, &at)| logits[at] > own || logits[at] == own && class < label);
        if own.is_nan() { u8::MAX } else { ahead.count().min(255) as u8 }
    }

    /// Adds `scale` × the gradient of the last batch to `gradient` or, if there is none, to `weights`.
    pub(super) fn backward(&mut self, batch: usize, weights: &mut [f32], mut gradient: Option<&mut [f32]>, scale: f32) {
        for (index, (stage, range)) in self.stages.iter_mut().enumerate().rev() {
            let [input, output] = &mut self.boundaries[index..index + 2] else { unreachable!() };
            let [input_len, output_len] = [input.shape, output.shape].map(|shape| batch * padded::<S>(shape.len()));
            let mut outgoing = (range.start > 0).then(|| &mut input.gradient[..input_len]);
            outgoing.iter_mut().for_each(|outgoing| outgoing.fill(0.0));
            stage.backward(Backward {
                input: &input.values[..input_len],
                output: &output.values[..output_len],
                incoming: &mut output.gradient[..output_len],
                weights: &mut weights[range.clone()],
                gradient: gradient.as_deref_mut().map(|gradient| &mut gradient[range.clone()]),
                outgoing,
                scale,
            });
        }
    }
}
