//! The comparison with PyTorch that a traced model must pass before it trains.
//!
//! Both sides run the model on real batches of two sizes, without dropout. The truth is PyTorch's result in float64.
//! Some models magnify rounding a thousandfold, so the error that is allowed grows with PyTorch's own in float32.

use crate::backend::Trainer;
use crate::cpu;
use crate::model::Model;
use crate::python::Learner;
use crate::python::messages::{Reference, Request, Truth, Unsettled};
use crate::settings::Settings;
use crate::workload::Workload;
use fedclock_base::{Error, Result};
use fedclock_data::{DataConfig, Dataset, Owners, Samples};
use fedclock_graph::Op;
use fedclock_protocol::{Job, Order, Work};
use std::sync::Arc;

/// The relative error that is always allowed in losses and buffers.
const CLOSE: f64 = 2e-5;
/// The same for gradients. They jump if rounding tips a relu or a maximum, which in a large model it nearly always does.
const ROUGHLY_CLOSE: f64 = 5e-3;
/// On top of that, an error may be this many times PyTorch's own.
const ROUNDING_FACTOR: f64 = 10.0;
/// A gradient whose true value is zero may have this share of the size that the model's gradients have on average.
const NEGLIGIBLE: f64 = 1e-4;
/// A figure that misses is tried on up to this many batches of a size. A wrong graph is wrong on all of them.
const ATTEMPTS: usize = 5;
/// A trainer shows a gradient only as a step of SGD. At this rate the step is far larger than the weights' rounding.
const RATE: f32 = 65536.0;
/// The larger batch is the config's, within these bounds. The upper one is lower for a model with many activations.
const FEWEST_SAMPLES: usize = 8;
const MOST_SAMPLES: usize = 32;
const MOST_ACTIVATIONS: usize = 1 << 24;

/// A disagreement is an [`Error::Input`].
pub(super) fn check(learner: &mut Learner, workload: &Workload) -> Result<()> {
    let survey = learner.data.test_batches(learner.data.survey_rows());
    let Unsettled { weights } = learner.crew.ask_one(&Request::Unsettle { survey })?;
    let model = without_dropout(&workload.model)?;
    let most = (MOST_ACTIVATIONS / model.activations()).min(MOST_SAMPLES);
    let larger = workload.largest_batch.min(most).max(FEWEST_SAMPLES);
    for size in [larger / 2 + 1, larger] {
        // For each figure, the batch on which it came closest.
        let mut closest: Vec<Figure> = Vec::new();
        for attempt in 0..ATTEMPTS {
            let rows = trial_rows(workload.data.test.len(), size, attempt);
            let batch = workload.data.test.select(&rows);
            let reference = learner.crew.ask_one(&Request::Reference { samples: learner.data.test_batches(rows) })?;
            let mut trainer = trainer_for(&workload.data, &batch, &model, &weights)?;
            keep_closest(&mut closest, compare(&mut *trainer, &batch, &model, &reference)?);
            if closest.iter().all(Figure::agrees) {
                break;
            }
        }
        if let Some(Figure { name, error, allowed }) = closest.iter().find(|figure| !figure.agrees()) {
            return Err(Error::Input(format!(
                "the traced model disagrees with PyTorch on batches of {size}: {name} is off by {error:.1e}, where \
                 rounding explains {allowed:.1e}. A trace cannot follow arithmetic that depends on the batch's size \
                 or on Python's state, nor a gradient that is changed by hand"
            )));
        }
    }
    Ok(())
}

/// One thing that both sides worked out. Its errors are Euclidean distances from the truth.
struct Figure {
    name: String,
    error: f64,
    allowed: f64,
}

impl Figure {
    /// `slack` is allowed on top of the rounding that PyTorch shows.
    fn new(name: impl Into<String>, actual: &[f32], truth: &Truth, slack: f64) -> Self {
        let error = norm(actual.iter().zip(truth.values.iter()).map(|(actual, truth)| actual - truth));
        Self { name: name.into(), error, allowed: slack + ROUNDING_FACTOR * truth.rounding }
    }

    /// It is false if anything is NaN or infinite.
    fn agrees(&self) -> bool {
        self.error <= self.allowed && self.allowed.is_finite()
    }
}

fn keep_closest(closest: &mut Vec<Figure>, latest: Vec<Figure>) {
    if closest.is_empty() {
        *closest = latest;
        return;
    }
    for (kept, new) in closest.iter_mut().zip(latest) {
        if new.agrees() || !kept.agrees() && new.error < kept.error {
            *kept = new;
        }
    }
}

/// Scores the batch and takes one step on it, and holds the results against PyTorch's.
fn compare(trainer: &mut dyn Trainer, batch: &Samples, model: &Model, reference: &Reference) -> Result<Vec<Figure>> {
    let size_of = |truth: &Truth| norm(truth.values.iter().copied());
    // A loss near zero is the difference of two scores, so it is no more exact than a loss of 1.
    let loss_slack = |truth: &Truth| CLOSE * (size_of(truth) + (truth.values.len() as f64).sqrt());
    let Reference { evaluation_losses, training_loss, tensors } = reference;

    let losses: Vec<f32> = trainer.score(0, batch)?.into_iter().map(|(loss, _)| loss).collect();
    let job = Job { client: 0, launch: 0, round: 1, version: 0, weight: 1.0 };
    let trained = trainer.train(&[Order::new(job, Work::new(1, batch.len() as u32))])?;
    let loss = trained.measured[0].map_or(f32::NAN, |measured| measured.report.loss as f32);
    let mut figures = vec![
        Figure::new("the loss in evaluation", &losses, evaluation_losses, loss_slack(evaluation_losses)),
        Figure::new("the loss in training", &[loss], training_loss, loss_slack(training_loss)),
    ];

    let gradients = model.tensors.iter().zip(tensors).filter(|(tensor, _)| !tensor.is_buffer);
    let all_gradients = gradients.flat_map(|(_, truth)| truth.values.iter().copied());
    let usual_gradient = norm(all_gradients) / (model.trained as f64).sqrt();
    let mut rest = &trained.sum[..];
    for (tensor, truth) in model.tensors.iter().zip(tensors) {
        let values = rest.split_off(..tensor.elements()).expect("the flat model holds every tensor");
        let root_len = (values.len() as f64).sqrt();
        figures.push(if tensor.is_buffer {
            Figure::new(format!("the buffer `{}`", tensor.name), values, truth, loss_slack(truth))
        } else {
            let gradient: Vec<f32> = values.iter().map(|step| -step / RATE).collect();
            let slack = ROUGHLY_CLOSE * size_of(truth) + NEGLIGIBLE * usual_gradient * root_len;
            Figure::new(format!("the gradient of `{}`", tensor.name), &gradient, truth, slack)
        });
    }
    Ok(figures)
}

/// `size` rows from all over a test set, which are others in each attempt if there are enough.
fn trial_rows(test_samples: usize, size: usize, attempt: usize) -> Vec<u32> {
    (0..size).map(|place| ((place * test_samples / size + attempt) % test_samples) as u32).collect()
}

fn without_dropout(model: &Model) -> Result<Model> {
    let mut graph = model.graph.clone();
    for node in &mut graph.nodes {
        if let Op::Dropout { p, .. } = &mut node.op {
            *p = 0.0;
        }
    }
    Model::of_graph(graph, model.tensors.clone(), model.frozen.clone())
}

/// A trainer of plain SGD with `weights` as version 0, and with one client, who holds this batch of `data`.
fn trainer_for(data: &Dataset, batch: &Samples, model: &Model, weights: &[f32]) -> Result<Box<dyn Trainer>> {
    let client = format!("client = {{ batch_size = {}, learning_rate = {RATE} }}", batch.len());
    let settings = Settings::parse(&format!("seed = 1\ndata.source = 'synthetic'\n{client}"))?;
    let owners = Owners { ids: vec!["trial".into()], train: vec![0; batch.len()], test: Vec::new() };
    let mut trial = Dataset::of_clients(&DataConfig::default(), 1, data.shape, batch.clone(), batch.clone(), owners)?;
    trial.classes = data.classes;
    trial.is_text = data.is_text;
    trial.scaling.clone_from(&data.scaling);
    let workload = Workload::of_model(settings, trial, model.clone(), Some(weights.to_vec()), Vec::new())?;
    let mut trainer = cpu::trainer(Arc::new(workload), 1);
    trainer.store(0, 0, weights)?;
    Ok(trainer)
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value) * f64::from(value)).sum::<f64>().sqrt()
}
