//! Local training in the plainest terms: `f64`, PyTorch's layouts, one sample at a time. The fast back ends are tested
//! against this, and this against PyTorch.

use crate::local::DropoutMask;
use crate::model::{Layer, Op};
use crate::workload::Workload;
use fedclock_data::{Features, Samples};
use fedclock_protocol::{Measured, Order};

/// Calls `term(output, input, weight, factor)` for every product in a layer: output += factor × input × weight, where
/// an absent weight is 1. Given its input every layer is such a sum, and its gradients follow from the same terms.
fn for_each_term(
    layer: &Layer,
    x: &[f64],
    mask: &dyn Fn(usize) -> f64,
    mut term: impl FnMut(usize, usize, Option<usize>, f64),
) {
    let Layer { input, output, offset, .. } = *layer;
    for o in 0..output.len() {
        let (channel, pixel) = (o / output.pixels(), o % output.pixels());
        let filter = offset + channel * layer.fan_in();
        let under = |window: crate::model::Window| {
            let (top, left) = (pixel / output.width * window.stride, pixel % output.width * window.stride);
            (0..window.size * window.size).filter_map(move |k| {
                let y = (top + k / window.size).checked_sub(window.padding).filter(|&y| y < input.height)?;
                let x = (left + k % window.size).checked_sub(window.padding).filter(|&x| x < input.width)?;
                Some((y * input.width + x, k))
            })
        };
        let plane = channel * input.pixels();
        match layer.op {
            Op::Linear => (0..input.len()).for_each(|i| term(o, i, Some(filter + i), 1.0)),
            Op::Conv(window) => under(window).for_each(|(at, k)| {
                for c in 0..input.channels {
                    term(o, c * input.pixels() + at, Some(filter + c * window.size * window.size + k), 1.0);
                }
            }),
            Op::MaxPool(window) => {
                let best = under(window).map(|(at, _)| plane + at).reduce(|a, b| if x[b] > x[a] { b } else { a });
                term(o, best.unwrap(), None, 1.0);
            }
            Op::AvgPool(window) => {
                under(window).for_each(|(at, _)| term(o, plane + at, None, (window.size as f64).powi(-2)))
            }
            Op::Relu => term(o, o, None, f64::from(x[o] > 0.0)),
            Op::Dropout(_) => term(o, o, None, mask(o)),
            Op::Flatten => term(o, o, None, 1.0),
        }
    }
}

/// The loss and rank of one sample. In training, `step` is (dropout key, step, place in the batch, gradient to add to).
fn sample(
    workload: &Workload,
    w: &[f64],
    samples: &Samples,
    row: usize,
    step: Option<(u64, usize, usize, &mut [f64])>,
) -> (f32, u8) {
    let stored: Vec<f64> = match &samples.features {
        Features::Bytes(table) => table.row(row).iter().map(|&x| x.into()).collect(),
        Features::Floats(table) => table.row(row).iter().map(|&x| x.into()).collect(),
    };
    let scaled = stored.iter().enumerate().map(|(i, x)| {
        let [a, b] = workload.data.scaling[i / workload.data.shape.pixels()].map(f64::from);
        a * x + b
    });
    let keys = step.as_ref().map(|step| (step.0, step.1, step.2));
    let mask = |layer: &Layer, i: usize| match (layer.op, keys) {
        (Op::Dropout(p), Some((key, step, place))) => {
            DropoutMask::new(key, step, layer.index, p).factor(place * layer.input.len() + i).into()
        }
        _ => 1.0,
    };
    let bias = |layer: &Layer, o: usize| (layer.fan_in() > 0).then(|| layer.bias_offset() + o / layer.output.pixels());

    let mut values: Vec<Vec<f64>> = vec![scaled.collect()];
    for layer in &workload.model.layers {
        let x = values.last().unwrap();
        let mut y: Vec<f64> = (0..layer.output.len()).map(|o| bias(layer, o).map_or(0.0, |at| w[at])).collect();
        for_each_term(layer, x, &|i| mask(layer, i), |o, i, weight, factor| {
            y[o] += factor * x[i] * weight.map_or(1.0, |at| w[at])
        });
        values.push(y);
    }
    let (logits, label) = (values.pop().unwrap(), samples.labels[row] as usize);
    let total: f64 = logits.iter().map(|logit| logit.exp()).sum();
    if let Some((.., gradient)) = step {
        let mut dy: Vec<f64> =
            (0..logits.len()).map(|class| logits[class].exp() / total - f64::from(class == label)).collect();
        for (layer, x) in workload.model.layers.iter().zip(&values).rev() {
            let mut dx = vec![0.0; x.len()];
            for_each_term(layer, x, &|i| mask(layer, i), |o, i, weight, factor| {
                dx[i] += factor * dy[o] * weight.map_or(1.0, |at| w[at]);
                weight.into_iter().for_each(|at| gradient[at] += dy[o] * x[i]);
            });
            (0..dy.len()).for_each(|o| bias(layer, o).into_iter().for_each(|at| gradient[at] += dy[o]));
            dy = dx;
        }
    }
    let ahead = (0..logits.len()).filter(|&c| logits[c] > logits[label] || logits[c] == logits[label] && c < label);
    ((total.ln() - logits[label]) as f32, ahead.count().min(255) as u8)
}

pub(crate) fn evaluate(workload: &Workload, weights: &[f32]) -> Vec<(f32, u8)> {
    let w: Vec<f64> = weights.iter().map(|&w| w.into()).collect();
    (0..workload.data.test.len()).map(|row| sample(workload, &w, &workload.data.test, row, None)).collect()
}

/// An order's unweighted delta, and what it measures.
pub(crate) fn train(workload: &Workload, order: &Order, start: &[f32]) -> (Vec<f64>, Measured) {
    let (task, config) = (workload.task(order), &workload.client);
    let start: Vec<f64> = start.iter().map(|&w| w.into()).collect();
    let (mut w, mut velocity, mut losses) = (start.clone(), vec![0.0; start.len()], Vec::new());
    for (step, rows) in task.rows.chunks(task.batch).enumerate() {
        let mut gradient = vec![0.0; w.len()];
        for (place, &row) in rows.iter().enumerate() {
            losses.push(
                sample(workload, &w, &task.samples, row as usize, Some((task.dropout_key, step, place, &mut gradient)))
                    .0,
            );
        }
        let norm = gradient.iter().map(|g| g * g).sum::<f64>().sqrt() / task.batch as f64;
        let scale = config.clip_norm.map_or(1.0, |limit| (limit / (norm + 1e-6)).min(1.0)) / task.batch as f64;
        for i in 0..w.len() {
            let g = scale * gradient[i] + config.weight_decay * w[i] + config.proximal_mu * (w[i] - start[i]);
            velocity[i] = config.momentum * velocity[i] + g;
            w[i] -= f64::from(task.rate) * velocity[i];
        }
    }
    let delta: Vec<f64> = w.iter().zip(start).map(|(w, start)| w - start).collect();
    let norm = delta.iter().map(|d| d * d).sum::<f64>().sqrt();
    (delta, task.measured(&losses, norm).unwrap())
}
