//! Traced models with PyTorch's answers for one batch, from `scripts/make_graph_fixtures.py`.

use super::job;
use crate::backend::Trainer;
use crate::model::Model;
use crate::settings::Settings;
use crate::workload::Workload;
use fedclock_data::{Dataset, Owners, Samples, Shape};
use fedclock_graph::{Extent, Graph};
use fedclock_protocol::{Order, Packed, TensorInfo, Work};
use serde::Deserialize;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};

/// One step with so large a rate leaves a delta that is far above the rounding of the weights.
const RATE: f32 = 1024.0;

#[derive(Deserialize)]
struct Stored {
    graph: Graph,
    frozen: Packed<f32>,
    tensors: Vec<TensorInfo>,
    weights: Packed<f32>,
    inputs: Packed<f32>,
    labels: Packed<u32>,
    #[serde(flatten)]
    answers: Answers,
}

#[derive(Deserialize)]
struct Answers {
    losses: Packed<f32>,
    gradient: Packed<f32>,
    buffers: Packed<f32>,
    evaluation_losses: Packed<f32>,
    tolerance: f32,
}

pub(crate) struct GraphCase {
    pub(crate) name: String,
    /// It has one client, whose samples are the batch and also the test set.
    pub(crate) workload: Arc<Workload>,
    answers: Answers,
}

impl GraphCase {
    /// The cases in `tests/fixtures/graphs`, which together have every primitive.
    pub(crate) fn stored() -> impl Iterator<Item = Self> {
        Self::all_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/graphs")).into_iter()
    }

    /// The larger cases, which PyTorch makes on the spot. Their names start with `random-`, `wide-` or `torchvision-`.
    pub(crate) fn generated() -> impl Iterator<Item = &'static Self> {
        static CASES: LazyLock<Vec<GraphCase>> = LazyLock::new(|| {
            let folder = tempfile::tempdir().unwrap();
            let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/make_graph_fixtures.py");
            let output = Command::new(script).args(["--large", "--out"]).arg(folder.path()).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            GraphCase::all_in(folder.path())
        });
        CASES.iter()
    }

    fn all_in(folder: &Path) -> Vec<Self> {
        let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        assert!(files.len() >= 10, "{} has too few cases", folder.display());
        files.iter().map(|file| Self::read(file)).collect()
    }

    fn read(file: &Path) -> Self {
        let stored: Stored = rmp_serde::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let settings = format!("seed = 1\ndata.source = 'synthetic'\nclient.learning_rate = {RATE:.1}");
        let settings = Settings::parse(&settings).unwrap();
        let Extent { height, width, channels } = stored.graph.input;
        let shape = Shape::image(channels, height, width);
        let samples = Samples::floats(stored.inputs.0, shape.len(), stored.labels.0);
        let owners = Owners { ids: vec!["0".into()], train: vec![0; samples.len()], test: Vec::new() };
        let data = Dataset::of_clients(&settings.data, 1, shape, samples.clone(), samples, owners).unwrap();
        let model = Model::of_graph(stored.graph, stored.tensors, stored.frozen.0).unwrap();
        let workload = Workload::of_model(settings, data, model, Some(stored.weights.0), Vec::new()).unwrap();
        let name = file.file_stem().unwrap().to_str().unwrap().into();
        Self { name, workload: Arc::new(workload), answers: stored.answers }
    }

    /// Checks the losses in training and in evaluation, each tensor's gradient, and the buffers after the step.
    pub(crate) fn assert_followed_by(&self, trainer: &mut dyn Trainer) {
        let Answers { losses, gradient, buffers, evaluation_losses, tolerance } = &self.answers;
        let context = format!("{} on {}", self.name, trainer.device());
        let largest = |values: &[f32]| values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let assert_close = |what: &str, actual: &[f32], expected: &[f32], floor: f32| {
            assert_eq!(actual.len(), expected.len());
            let limit = tolerance * largest(expected).max(floor);
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert!(
                    (actual - expected).abs() <= limit,
                    "{what}[{index}] is {actual}, not {expected}, for {context}"
                );
            }
        };

        trainer.store(0, 0, &self.workload.initial()).unwrap();
        let scores = trainer.evaluate(0, 0..losses.len()).unwrap();
        let evaluated: Vec<f32> = scores.iter().map(|&(loss, _)| loss).collect();
        assert_close("the evaluation's loss", &evaluated, evaluation_losses, 0.0);

        let trained = trainer.train(&[Order::new(job(0), Work::new(1, losses.len() as u32))]).unwrap();
        let loss = trained.measured[0].unwrap_or_else(|| panic!("{context} diverged")).report.loss as f32;
        assert_close("the loss", &[loss], &[losses.iter().sum::<f32>() / losses.len() as f32], 0.0);
        let (deltas, after) = trained.sum.split_at(gradient.len());
        let actual: Vec<f32> = deltas.iter().map(|delta| -delta / RATE).chain(after.iter().copied()).collect();
        let expected = [&gradient[..], &buffers[..]].concat();
        // A true gradient may be zero, as that of a bias before a batch norm is. Rounding then leaves a trace of the others.
        let floor = 0.02 * largest(gradient);
        let mut start = 0;
        for tensor in &self.workload.model.tensors {
            let range = start..start + tensor.elements();
            assert_close(
                &tensor.name,
                &actual[range.clone()],
                &expected[range.clone()],
                if tensor.is_buffer { 0.0 } else { floor },
            );
            start = range.end;
        }
    }
}
