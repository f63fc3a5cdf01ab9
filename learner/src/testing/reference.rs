//! Local training of a list of layers in the plainest terms: `f64`, one sample at a time, and nothing fused. The fast
//! back ends are tested against this, and this against PyTorch.

use crate::local::DropoutMask;
use crate::workload::Workload;
use fedclock_data::{Features, Samples};
use fedclock_graph::{Graph, Node, Op, Pool, Reduction, Window};
use fedclock_protocol::{Measured, Order};

/// Calls `term(output, input, weight, factor)` for every product in a node: output += factor × input × weight, where
/// an absent weight is 1. Given its input every layer is such a sum, and its gradients follow from the same terms.
fn for_each_term(
    graph: &Graph,
    node: &Node,
    x: &[f64],
    mask: &dyn Fn(usize) -> f64,
    mut term: impl FnMut(usize, usize, Option<usize>, f64),
) {
    let Node { input, output, .. } = *node;
    for o in 0..output.len() {
        let (pixel, channel) = (o / output.channels, o % output.channels);
        // The start of each input pixel under the window, with its tap.
        let under = |Window { size, stride, padding, .. }: Window| {
            let (top, left) = (pixel / output.width * stride[0], pixel % output.width * stride[1]);
            (0..size[0] * size[1]).filter_map(move |tap| {
                let y = (top + tap / size[1]).checked_sub(padding[0]).filter(|&y| y < input.height)?;
                let x = (left + tap % size[1]).checked_sub(padding[1]).filter(|&x| x < input.width)?;
                Some(((y * input.width + x) * input.channels, tap))
            })
        };
        match node.op {
            Op::Conv(conv) => under(conv.window).for_each(|(at, tap)| {
                let filter = graph.tensors[conv.weight].offset + channel * input.channels * conv.window.taps();
                for c in 0..input.channels {
                    term(o, at + c, Some(filter + c * conv.window.taps() + tap), 1.0);
                }
            }),
            Op::Pool(Pool { reduction: Reduction::Max, window: Some(window) }) => {
                let best = under(window).map(|(at, _)| at + channel).reduce(|a, b| if x[b] > x[a] { b } else { a });
                term(o, best.unwrap(), None, 1.0);
            }
            Op::Pool(Pool { window: Some(window), .. }) => {
                under(window).for_each(|(at, _)| term(o, at + channel, None, 1.0 / window.taps() as f64))
            }
            Op::Activate { .. } => term(o, o, None, f64::from(x[o] > 0.0)),
            Op::Dropout { .. } => term(o, o, None, mask(channel * output.pixels() + pixel)),
            Op::Gather { ref sources } => term(o, sources[o] as usize, None, 1.0),
            _ => unreachable!("no layer becomes {:?}", node.op),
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
    let graph = &workload.model.graph;
    let scaled = (0..stored.len()).map(|i| {
        let (pixel, channel) = (i / graph.input.channels, i % graph.input.channels);
        let [a, b] = workload.data.scaling[channel].map(f64::from);
        a * stored[channel * graph.input.pixels() + pixel] + b
    });
    let keys = step.as_ref().map(|step| (step.0, step.1, step.2));
    let mask = |layer: &Node, i: usize| match (&layer.op, keys) {
        (&Op::Dropout { p, key, .. }, Some((task_key, step, place))) => {
            DropoutMask::new(task_key, step, key, p).factor(place * layer.input.len() + i).into()
        }
        _ => 1.0,
    };
    let bias = |layer: &Node, o: usize| match layer.op {
        Op::Conv(conv) => conv.bias.map(|bias| graph.tensors[bias].offset + o % layer.output.channels),
        _ => None,
    };

    let mut values: Vec<Vec<f64>> = vec![scaled.collect()];
    for layer in &graph.nodes {
        let x = values.last().unwrap();
        let mut y: Vec<f64> = (0..layer.output.len()).map(|o| bias(layer, o).map_or(0.0, |at| w[at])).collect();
        for_each_term(graph, layer, x, &|i| mask(layer, i), |o, i, weight, factor| {
            y[o] += factor * x[i] * weight.map_or(1.0, |at| w[at])
        });
        values.push(y);
    }
    let (logits, label) = (values.pop().unwrap(), samples.labels[row] as usize);
    let total: f64 = logits.iter().map(|logit| logit.exp()).sum();
    if let Some((.., gradient)) = step {
        let mut dy: Vec<f64> =
            (0..logits.len()).map(|class| logits[class].exp() / total - f64::from(class == label)).collect();
        for (layer, x) in graph.nodes.iter().zip(&values).rev() {
            let mut dx = vec![0.0; x.len()];
            for_each_term(graph, layer, x, &|i| mask(layer, i), |o, i, weight, factor| {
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
