//! The comparison with the CPU that a GPU must pass before it computes any result.

use super::trainer::CudaTrainer;
use crate::backend::{Change, Course, Trained, Trainer};
use crate::cpu;
use crate::threads::lock;
use crate::workload::Workload;
use fedclock_base::{Error, Result};
use fedclock_data::Shape;
use fedclock_graph::{Node, Op, Scope};
use fedclock_protocol::{Job, Order, Packed, Work};
use fedclock_stages::LocalOptimizer;
use std::sync::{Arc, Mutex};

/// The relative difference that counts as agreement.
const CLOSE: f64 = 1e-4;
/// Rounding can flip one relu or one maximum, which moves a tensor's delta by up to about this much. So if the error is
/// below this and the same twice, the check is repeated with other clients. A faulty kernel is wrong for them all.
const TIPPED: f64 = 0.1;
const ATTEMPTS: u32 = 8;
/// With more activations a sample than this, some of them tip in most cohorts.
const LARGE_MODEL: usize = 50_000;
/// What counts as agreement for such a model, and under Adam, which magnifies the rounding of the smallest gradients.
const ROUGHLY_CLOSE: f64 = 3e-3;
/// A batch norm over fewer values than this magnifies rounding, by up to hundreds of times if there are just two.
const STEADY_VALUES: usize = 16;

/// One client's part in a trial cohort.
struct Trial {
    weight: f32,
    steps: u32,
    /// It is raised for a model with a [`steady_batch`] over 1. A client with fewer samples takes them all.
    batch_size: u32,
}

/// The first two share a slice, in which one has the larger batch and the other takes more steps.
const TRIALS: [Trial; 3] = [
    Trial { weight: 1.0, steps: 2, batch_size: 4 },
    Trial { weight: 0.5, steps: 3, batch_size: 2 },
    Trial { weight: 2.0, steps: 1, batch_size: 3 },
];

impl Trial {
    fn order(&self, workload: &Workload, client: u32, launch: u32) -> Order {
        let job = Job { client, launch, round: 1, version: 0, weight: self.weight };
        let wanted = self.batch_size + steady_batch(workload) - 1;
        let batch_size = wanted.min(workload.data.sizes[client as usize]);
        // A deep model with norms magnifies rounding from one step to the next, until no tolerance would tell a fault.
        let steps = if has_norm(workload) { 1 } else { self.steps };
        Order::new(job, Work::new(steps, batch_size))
    }
}

/// Tries what methods need of a back end: each order's own delta, under a correction as SCAFFOLD makes them.
struct Corrected<'a> {
    initial: &'a [f32],
    deltas: Mutex<Vec<Vec<f32>>>,
}

impl Corrected<'_> {
    /// The parameters' deltas of the orders, one after another. One that diverged is all zeros.
    fn deltas(trainer: &mut dyn Trainer, orders: &[Order], workload: &Workload) -> Result<Vec<f64>> {
        let initial = &workload.initial();
        let course = Corrected { initial, deltas: Mutex::new(vec![vec![0.0; initial.len()]; orders.len()]) };
        trainer.train_each(orders, &course)?;
        let deltas = course.deltas.into_inner().expect("a thread panicked");
        Ok(deltas.iter().flat_map(|delta| parameters_in(delta, workload)).collect())
    }
}

impl Course for Corrected<'_> {
    fn correction(&self, place: usize) -> Option<Vec<f32>> {
        Some(self.initial.iter().map(|weight| weight / (2 + place) as f32).collect())
    }

    fn for_hook(&self, _: usize) -> (Packed<u8>, Packed<u8>) {
        Default::default()
    }

    fn deliver(&self, place: usize, change: Option<Change>) {
        if let Some(change) = change {
            lock(&self.deltas)[place] = change.values;
        }
    }
}

/// Trains a tiny cohort of the trainer's own model and data on both back ends. Returns the relative difference.
pub(super) fn compare(gpu: &mut CudaTrainer) -> Result<f64> {
    let mut workload = Workload::clone(&gpu.workload);
    if !has_norm(&workload) {
        return compare_on(gpu, &workload);
    }
    // The model takes just one step, so later steps and the optimiser are tried on a linear model.
    let settings = "model.layers = [{ type = 'dropout' }, { type = 'linear', features = 5 }]\nclient.momentum = 0.5";
    let mut linear = Workload::random(settings, Shape::flat(21), &[9, 1, 3], 4)?;
    let with_momentum = std::mem::replace(&mut linear.client, workload.client.clone());
    if workload.client.optimizer() != LocalOptimizer::Sgd {
        // A norm can cancel the gradient of a bias before it, and Adam turns the rounding that is left into steps.
        workload.client = with_momentum;
    }
    let of_optimizer = compare(&mut CudaTrainer::new(gpu.device.clone(), Arc::new(linear))?)?;
    Ok(compare_on(gpu, &workload)?.max(of_optimizer))
}

/// `workload` has the trainer's model and data.
fn compare_on(gpu: &mut CudaTrainer, workload: &Workload) -> Result<f64> {
    let is_rough = workload.model.activations() > LARGE_MODEL || workload.client.optimizer() != LocalOptimizer::Sgd;
    let allowed = if is_rough { ROUGHLY_CLOSE } else { CLOSE };
    let (real, slice) = (gpu.workload.clone(), gpu.slice);
    gpu.switch_to(Arc::new(workload.at_rate(trial_rate(workload)?)));
    // Three clients in slices of two also try the sum across slices.
    gpu.slice = slice.min(2);
    let difference = closest_attempt(gpu, allowed);
    gpu.switch_to(real);
    gpu.slice = slice;
    match difference? {
        difference if difference <= allowed => Ok(difference),
        difference => Err(Error::Run(format!(
            "{} disagrees with the CPU on a trial cohort, by a relative {difference:.1e} where {allowed:e} is allowed; \
             use --device cpu",
            gpu.device()
        ))),
    }
}

/// The parameters' part of a flat model.
fn parameters_in(flat: &[f32], workload: &Workload) -> impl Iterator<Item = f64> {
    flat[..workload.model.trained].iter().map(|&x| x.into())
}

fn has_norm(workload: &Workload) -> bool {
    workload.model.graph.nodes.iter().any(|node| matches!(node.op, Op::Norm(_)))
}

/// The fewest samples that give each batch norm its [`STEADY_VALUES`].
fn steady_batch(workload: &Workload) -> u32 {
    let is_batch_norm = |node: &&Node| matches!(node.op, Op::Norm(norm) if matches!(norm.scope, Scope::Batch { .. }));
    let norms = workload.model.graph.nodes.iter().filter(is_batch_norm);
    norms.map(|node| STEADY_VALUES.div_ceil(node.input.pixels())).max().unwrap_or(1) as u32
}

/// The clients that may be sampled and that hold a steady batch. If none holds one, they are the largest that may be.
fn eligible(workload: &Workload) -> impl Iterator<Item = u32> + Clone {
    let all = (0..).zip(&workload.data.sizes).filter(|&(client, _)| workload.work[client as usize] > 0);
    let largest = all.clone().map(|(_, &size)| size).max().unwrap_or(0);
    let enough = steady_batch(workload).min(largest);
    all.filter(move |&(_, &size)| size >= enough).map(|(client, _)| client)
}

/// A rate that moves the weights by about 3%: enough to show above their rounding, too little to magnify it.
fn trial_rate(workload: &Workload) -> Result<f64> {
    const PROBE: f64 = 1e-4;
    let mut cpu = cpu::trainer(Arc::new(workload.at_rate(PROBE)), 1);
    let initial = workload.initial();
    cpu.store(0, 0, &initial)?;
    let client = eligible(workload).next().expect("some client is eligible");
    let delta = cpu.train(&[TRIALS[0].order(workload, client, 0)])?.sum;
    let [size, moved] = [&initial, &delta].map(|values| norm(parameters_in(values, workload)));
    Ok(if size > 0.0 && moved > 0.0 { (0.03 * PROBE * size / moved).min(0.1) } else { PROBE })
}

fn closest_attempt(gpu: &mut CudaTrainer, allowed: f64) -> Result<f64> {
    let workload = gpu.workload.clone();
    let mut cpu = cpu::trainer(workload.clone(), 1);
    let initial = workload.initial();
    gpu.store(0, 0, &initial)?;
    cpu.store(0, 0, &initial)?;
    // A model that overflows on both back ends is the run's fault, which the first evaluation reports.
    let finite_loss = |&(loss, _): &(f32, u8)| if loss.is_finite() { loss.into() } else { -1.0 };
    let losses = |trainer: &mut dyn Trainer| -> Result<Vec<f64>> {
        Ok(trainer.evaluate(0, 0..workload.data.test.len().min(40))?.iter().map(finite_loss).collect())
    };
    let scored = relative(&losses(gpu)?, &losses(&mut *cpu)?, 0.01);

    // A delta cannot be more exact than the weights that it is the difference of. So its error is measured against its
    // own norm plus a hundredth of theirs.
    let norm_floor = 0.01 * norm(parameters_in(&initial, &workload));
    let mut clients = eligible(&workload).cycle();
    let mut difference = f64::INFINITY;
    for launch in 0..ATTEMPTS {
        let orders =
            TRIALS.map(|trial| trial.order(&workload, clients.next().expect("some client is eligible"), launch));
        let (actual, expected) = (gpu.train(&orders)?, cpu.train(&orders)?);
        let figures = |trained: &Trained| -> Vec<f64> {
            let reports = trained.measured.iter().map(|measured| measured.map(|measured| measured.report));
            reports.flat_map(|report| report.map_or([-1.0; 2], |r| [r.loss, r.utility])).collect()
        };
        let norms = |trained: &Trained| -> Vec<f64> {
            trained.measured.iter().map(|measured| measured.map_or(-1.0, |measured| measured.update_norm)).collect()
        };
        difference = scored.max(relative(&figures(&actual), &figures(&expected), 0.01));
        difference = difference.max(relative(&norms(&actual), &norms(&expected), norm_floor));
        let corrected = |trainer: &mut dyn Trainer| Corrected::deltas(trainer, &orders, &workload);
        difference = difference.max(relative(&corrected(gpu)?, &corrected(&mut *cpu)?, norm_floor));
        let mut start = 0;
        for tensor in &workload.model.tensors {
            let part = |values: &[f32]| -> Vec<f64> {
                values[start..][..tensor.elements()].iter().map(|&x| x.into()).collect()
            };
            // A tensor may start at zero and have no true gradient, as a bias before a batch norm may. Only rounding
            // moves it then. So no tensor's floor is below its share of the whole model's.
            let share = (tensor.elements() as f64 / workload.model.trained as f64).sqrt();
            let floor = (0.01 * norm(part(&initial))).max(share * norm_floor);
            difference = difference.max(relative(&part(&actual.sum), &part(&expected.sum), floor));
            start += tensor.elements();
        }
        // A tipped relu tips the same way every time. A miss that does not repeat is a race.
        if difference <= allowed || difference > TIPPED || gpu.train(&orders)? != actual {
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
