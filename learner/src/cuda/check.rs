//! The comparison with the CPU that a GPU must pass before it computes any result.

use super::trainer::CudaTrainer;
use crate::data::Shape;
use crate::workload::Workload;
use crate::{Trainer, cpu};
use fedclock_base::{Error, Result};
use fedclock_protocol::Job;
use std::sync::Arc;

/// The relative difference that counts as agreement.
const CLOSE: f64 = 1e-4;
/// Rounding can tip one relu or one maximum the other way, which moves a tensor's delta by up to about this much. That
/// is chance, so another cohort is tried; a faulty kernel is wrong on them all.
const TIPPED: f64 = 0.1;
const ATTEMPTS: u32 = 8;

/// A small workload with every kind of layer and local option, for trying a GPU before there is any model.
pub(super) fn sample_workload() -> Result<Workload> {
    let settings = "
        client = { batch_size = 4, momentum = 0.5, weight_decay = 0.01, proximal_mu = 0.1, clip_norm = 0.5 }
        model.layers = [
            { type = 'conv2d', channels = 5, kernel = 3, padding = 1 }, { type = 'relu' }, { type = 'max_pool', size = 2 },
            { type = 'conv2d', channels = 33, kernel = 2, stride = 2, padding = 1 }, { type = 'avg_pool', size = 2 },
            { type = 'relu' }, { type = 'flatten' }, { type = 'dropout' }, { type = 'linear', features = 70 },
            { type = 'relu' }, { type = 'linear', features = 5 },
        ]";
    Workload::random(settings, Shape::image(2, 13, 12), &[9, 1, 3], 40)
}

/// Trains a tiny cohort of the trainer's own model and data on both back ends. Returns the relative difference.
pub(super) fn compare(gpu: &mut CudaTrainer) -> Result<f64> {
    let real = gpu.workload.clone();
    gpu.workload = Arc::new(real.shortened());
    let difference = closest_attempt(gpu);
    gpu.workload = real;
    match difference? {
        difference if difference <= CLOSE => Ok(difference),
        difference => Err(Error::Run(format!(
            "{} disagrees with the CPU on a trial cohort, by a relative {difference:.1e} where {CLOSE:e} is allowed; \
             use --device cpu",
            gpu.device()
        ))),
    }
}

fn closest_attempt(gpu: &mut CudaTrainer) -> Result<f64> {
    let workload = gpu.workload.clone();
    let mut cpu = cpu::trainer(workload.clone(), 1);
    gpu.store(0, 0, &workload.initial)?;
    cpu.store(0, 0, &workload.initial)?;
    let losses = |trainer: &mut dyn Trainer| -> Result<Vec<f64>> {
        Ok(trainer.evaluate(0, 0..workload.data.test.len().min(40))?.iter().map(|score| score.0.into()).collect())
    };
    let scored = relative(&losses(gpu)?, &losses(&mut *cpu)?, 0.01);

    let mut clients = (0..).zip(&workload.work).filter(|(_, work)| **work > 0).map(|(client, _)| client).cycle();
    let mut difference = f64::INFINITY;
    for launch in 0..ATTEMPTS {
        let job = |(client, weight)| Job { client, launch, round: 1, version: 0, weight };
        let jobs: Vec<Job> =
            [1.0, 0.5, 2.0].map(|weight| job((clients.next().expect("some client is eligible"), weight))).into();
        let (actual, expected) = (gpu.train(&jobs)?, cpu.train(&jobs)?);
        let figures = |trained: &crate::Trained| -> Vec<f64> {
            trained.reports.iter().flat_map(|report| report.map_or([-1.0; 2], |r| [r.loss, r.utility])).collect()
        };
        difference = scored.max(relative(&figures(&actual), &figures(&expected), 0.01));
        let mut start = 0;
        for tensor in &workload.model.tensors {
            let part = |values: &[f32]| -> Vec<f64> {
                values[start..][..tensor.elements()].iter().map(|&x| x.into()).collect()
            };
            // A delta cannot be more exact than the weights that it is the difference of.
            let floor = 0.01 * norm(part(&workload.initial));
            difference = difference.max(relative(&part(&actual.sum), &part(&expected.sum), floor));
            start += tensor.elements();
        }
        if difference <= CLOSE || difference > TIPPED {
            break;
        }
    }
    Ok(difference)
}

fn norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|x| x * x).sum::<f64>().sqrt()
}

/// ‖actual − expected‖ / (‖expected‖ + floor). It is infinite, never NaN, if anything is not finite.
fn relative(actual: &[f64], expected: &[f64], floor: f64) -> f64 {
    let distance = norm(actual.iter().zip(expected).map(|(a, b)| a - b));
    let ratio = distance / (norm(expected.iter().copied()) + floor + f64::MIN_POSITIVE);
    if ratio.is_nan() { f64::INFINITY } else { ratio }
}
