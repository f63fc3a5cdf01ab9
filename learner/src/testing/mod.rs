//! What the tests of every back end share: small workloads, and the comparison with the plain reference.

pub(crate) mod graphs;
pub(crate) mod plans;
mod reference;

use crate::backend::Trainer;
use crate::built_in::load_workload;
use crate::settings::Settings;
use crate::workload::Workload;
use fedclock_base::{Purpose, stream};
use fedclock_data::Shape;
use fedclock_protocol::{Job, Order, Work};
use rand::RngExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) fn job(client: u32) -> Job {
    Job { client, launch: 0, round: 1, version: 0, weight: 1.0 }
}

/// The job with the work that the config gives its client.
pub(crate) fn usual(workload: &Workload, job: Job) -> Order {
    Order::new(job, workload.client.schedule(workload.data.sizes[job.client as usize]))
}

/// The workload of these settings, which are TOML.
pub(crate) fn load(settings: &str) -> Workload {
    load_workload(Settings::parse(settings).unwrap()).unwrap()
}

/// Random data of five classes, with clients of these sizes. `None` if the model does not fit it.
pub(crate) fn workload(settings: &str, shape: Shape, sizes: &[usize], test: usize) -> Option<Arc<Workload>> {
    Workload::random(settings, shape, sizes, test).ok().map(Arc::new)
}

/// Seeded models of odd shapes with every kind of layer and local option, each with three uneven clients.
pub(crate) fn odd_workloads() -> impl Iterator<Item = (String, Arc<Workload>)> {
    odd_workloads_with(&[9, 1, 4])
}

/// The same models with clients of these sizes.
fn odd_workloads_with(sizes: &[usize]) -> impl Iterator<Item = (String, Arc<Workload>)> {
    (0..).filter_map(move |seed| {
        let mut rng = stream(seed, Purpose::InitialWeights, [0, 0]);
        let mut pick = |low: usize, high: usize| rng.random_range(low..=high);
        let shape = Shape::image(pick(1, 3), pick(3, 11), pick(3, 11));
        let mut layers = Vec::new();
        for _ in 0..pick(0, 5) {
            let (size, stride) = (pick(1, 3), pick(1, 3));
            let window = format!("size = {size}, stride = {stride}, padding = {}", pick(0, size / 2));
            layers.push(match pick(0, 8) {
                0..=3 => {
                    let (channels, kernel, stride, padding) = (pick(1, 37), pick(1, 4), pick(1, 2), pick(0, 2));
                    format!(
                        "'conv2d', channels = {channels}, kernel = {kernel}, stride = {stride}, padding = {padding}"
                    )
                }
                4 | 5 => format!("'max_pool', {window}"),
                6 => format!("'avg_pool', {window}"),
                7 => "'relu'".into(),
                _ => "'dropout', p = 0.2".into(),
            });
        }
        layers.push("'flatten'".into());
        for _ in 0..pick(0, 3) {
            layers.push(
                [format!("'linear', features = {}", pick(2, 70)), "'relu'".into(), "'dropout'".into()][pick(0, 2)]
                    .clone(),
            );
        }
        // Now and then the flattened image is the output.
        if pick(0, 9) > 0 {
            layers.push("'linear', features = 5".into());
        }
        let options = [
            "steps = 2",
            "epochs = 1",
            "steps = 3\nmomentum = 0.7\nweight_decay = 0.1",
            "steps = 2\nproximal_mu = 2\nclip_norm = 0.8",
        ];
        let layers: Vec<String> = layers.iter().map(|layer| format!("{{ type = {layer} }}")).collect();
        let settings = format!(
            "model.layers = [{}]\n[client]\nbatch_size = {}\n{}",
            layers.join(", "),
            pick(1, 9),
            options[pick(0, 3)]
        );
        let workload = workload(&settings, shape, sizes, 35)?;
        Some((format!("seed {seed}, {shape}: {settings}"), workload))
    })
}

/// The presets on 28 × 28 images, with two small clients.
pub(crate) fn preset_workloads() -> impl Iterator<Item = (String, Arc<Workload>)> {
    ["logistic", "mlp", "lenet", "cnn"].into_iter().map(|preset| {
        let settings = format!("model.preset = '{preset}'\nclient = {{ steps = 2, batch_size = 2 }}");
        (preset.to_owned(), workload(&settings, Shape::image(1, 28, 28), &[3, 1], 2).unwrap())
    })
}

/// More channels, units and samples in a batch than one mask or tile of any back end holds.
pub(crate) fn wide_workloads() -> impl Iterator<Item = (String, Arc<Workload>)> {
    let conv = "{ type = 'conv2d', channels = 2, kernel = 2 }, { type = 'conv2d', channels = 70, kernel = 2 },";
    [("", 12), (conv, 4)].into_iter().map(|(front, side)| {
        let back = "{ type = 'flatten' }, { type = 'linear', features = 131 }, { type = 'relu' }, { type = 'linear', features = 5 }";
        let settings = format!("model.layers = [{front} {back}]\nclient = {{ steps = 2, batch_size = 70 }}");
        let workload = workload(&settings, Shape::image(1, side, side), &[75, 2], 3).unwrap();
        (settings, workload)
    })
}

fn fixture_folder(group: &str, case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(group).join(case)
}

/// The workload of one of the cases that PyTorch has answers for.
pub(crate) fn fixture(case: &str) -> Workload {
    load(&fixture_settings(&fixture_folder("pytorch", case)).to_string())
}

/// The learners' part of the config in this folder.
fn fixture_settings(folder: &Path) -> toml::Table {
    let mut config: toml::Table = std::fs::read_to_string(folder.join("config.toml")).unwrap().parse().unwrap();
    config.retain(|key, _| ["seed", "data", "model", "client"].contains(&key));
    config["data"]["path"] = folder.join("data.npz").to_str().unwrap().into();
    config["model"]["init"] = folder.join("init.safetensors").to_str().unwrap().into();
    config
}

/// How far PyTorch moved each weight in the case in this folder.
fn expected_delta(workload: &Workload, folder: &Path) -> Vec<f32> {
    let expected = workload.model.read_weights(&std::fs::read(folder.join("expected.safetensors")).unwrap()).unwrap();
    expected.iter().zip(&workload.initial()).map(|(after, before)| after - before).collect()
}

/// Checks each tensor to a relative 1e-4 of its largest entry, past the rounding of the `f32` weights. NaN fails.
pub(crate) fn assert_close(workload: &Workload, actual: &[f32], expected: &[f64], context: &str) {
    assert_eq!(actual.len(), expected.len());
    let mut pairs = actual.iter().zip(expected);
    for tensor in &workload.model.tensors {
        let pairs: Vec<_> = pairs.by_ref().take(tensor.elements()).collect();
        let limit = 1e-4 * pairs.iter().fold(0.0, |largest, (_, b)| b.abs().max(largest)) + 4e-7;
        for (index, (&a, b)) in pairs.into_iter().enumerate() {
            assert!((f64::from(a) - b).abs() <= limit, "{}[{index}] is {a}, not {b}, for {context}", tensor.name);
        }
    }
}

/// Trains every client, from two model versions and with different weights, and evaluates the test set. The first client
/// also takes one planned step on all its samples.
pub(crate) fn assert_matches_reference(workload: &Workload, trainers: &mut [Box<dyn Trainer>], context: &str) {
    let versions = [workload.initial(), workload.initial().iter().map(|w| -0.9 * w).collect()];
    let mut orders: Vec<Order> = (0..workload.work.len() as u32)
        .map(|client| Job { launch: client, version: client % 2, weight: 1.0 / (1.0 + client as f32), ..job(client) })
        .map(|job| usual(workload, job))
        .collect();
    orders.push(Order::new(Job { launch: 1, ..job(0) }, Work::new(1, workload.data.sizes[0])));
    let mut sum = vec![0.0; workload.model.parameters];
    let mut measured = Vec::new();
    for order in &orders {
        let (delta, own) = reference::train(workload, order, &versions[order.job.version as usize]);
        sum.iter_mut().zip(delta).for_each(|(sum, delta)| *sum += f64::from(order.job.weight) * delta);
        measured.push(own);
    }
    let scores = reference::evaluate(workload, &versions[1]);
    let near = |a: f64, b: f64| (a - b).abs() <= 1e-4 * b.abs() + 1e-5;
    for trainer in trainers {
        let context = format!("{} on {context}", trainer.device());
        (0..).zip(&versions).for_each(|(version, weights)| trainer.store(version, 0, weights).unwrap());
        let trained = trainer.train(&orders).unwrap();
        assert_close(workload, &trained.sum, &sum, &context);
        for (actual, expected) in trained.measured.iter().map(|measured| measured.unwrap()).zip(&measured) {
            assert!(near(actual.report.loss, expected.report.loss), "the loss of {context}");
            assert!(near(actual.report.utility, expected.report.utility), "the utility of {context}");
            let [norm, expected_norm] = [actual.update_norm, expected.update_norm];
            assert!(near(norm, expected_norm), "the norm is {norm}, not {expected_norm}, for {context}");
        }
        let evaluated = trainer.evaluate(1, 0..scores.len()).unwrap();
        assert_eq!(trainer.score(1, &workload.data.test.select(&[1, 0])).unwrap(), [evaluated[1], evaluated[0]]);
        for (actual, expected) in evaluated.into_iter().zip(&scores) {
            assert!(
                near(actual.0.into(), expected.0.into()) && actual.1 == expected.1,
                "{actual:?} {expected:?} {context}"
            );
        }
    }
}

#[test]
fn the_reference_has_pytorchs_gradients() {
    for case in ["linear", "relu", "conv2d", "max-pool", "max-pool-overlap", "avg-pool", "dropout", "bytes"] {
        let workload = fixture(case);
        let moved = expected_delta(&workload, &fixture_folder("pytorch", case));
        let (delta, _) = reference::train(&workload, &usual(&workload, job(0)), &workload.initial());
        assert_close(&workload, &moved, &delta, case);
    }
}
