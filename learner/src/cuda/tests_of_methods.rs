//! Whole runs whose learner has the CUDA kernels on the host, against the answers from
//! `scripts/make_method_fixtures.py`.

use super::host;
use crate::testing::load;
use crate::{LearnerOptions, serve};
use fedclock_aggregator::{Destination, Experiment, Learners};
use fedclock_protocol::Token;
use std::path::Path;
use tokio_util::sync::CancellationToken;

fn experiment(folder: &Path, case: &str) -> Experiment {
    let mut text = std::fs::read_to_string(folder.join(format!("{case}.toml"))).unwrap();
    for file in ["data.npz", "init.safetensors", "devices.csv"] {
        text = text.replace(file, folder.join(file).to_str().unwrap());
    }
    let mut config: toml::Table = text.parse().unwrap();
    let mut experiment = Experiment::default();
    experiment.seed = config["seed"].clone().try_into().unwrap();
    let mut take = |key| config.remove(key).unwrap_or(toml::Table::new().into());
    experiment.rounds = take("rounds").try_into().unwrap();
    experiment.round = take("round").try_into().unwrap();
    experiment.server = take("server").try_into().unwrap();
    experiment.profiles = take("profiles").try_into().unwrap();
    experiment.learner_settings = config.to_string();
    experiment
}

#[tokio::test]
#[ignore = "needs g++"]
async fn every_method_matches_its_reference() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/methods");
    let figures: serde_json::Map<_, _> =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert!(figures.len() >= 19);
    for (case, figures) in figures {
        let experiment = experiment(&folder, &case);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let token = Token::random().unwrap();
        let out = tempfile::tempdir().unwrap();
        let destination = Destination::Under(out.path().into());
        let learners = Learners::new(listener, token.clone(), Vec::new());
        let cancel = CancellationToken::new();
        let (end, ()) = tokio::try_join!(
            fedclock_aggregator::run(&experiment, learners, &destination, &cancel, |_| {}),
            serve(&address, &token, LearnerOptions { gpu: Some(host::INDEX), ..LearnerOptions::default() }),
        )
        .unwrap();
        assert!(std::fs::read_to_string(end.dir.join("manifest.json")).unwrap().contains("kernels on the host"));

        let workload = load(&experiment.learner_settings);
        let moves = |file: &Path| -> Vec<f32> {
            let weights = workload.model.read_weights(&std::fs::read(file).unwrap()).unwrap();
            weights.iter().zip(&workload.initial()).map(|(after, before)| after - before).collect()
        };
        let expected: Vec<f64> =
            moves(&folder.join(format!("{case}.safetensors"))).into_iter().map(f64::from).collect();
        crate::testing::assert_close(&workload, &moves(&end.dir.join("model.safetensors")), &expected, &case);
        let history: serde_json::Value =
            serde_json::from_slice(&std::fs::read(end.dir.join("training_perf.json")).unwrap()).unwrap();
        let loss = history["perf"].as_array().unwrap().last().unwrap()["loss"].as_f64().unwrap();
        assert!((loss / figures["loss"].as_f64().unwrap() - 1.0).abs() < 1e-4, "{case}: the loss is {loss}");
    }
}
