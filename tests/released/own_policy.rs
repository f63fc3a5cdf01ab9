//! A program written against release 0.1.0, whose policy takes the clients that have waited longest. It must keep
//! compiling and running, so do not edit it. Only the test at the end has been added.

use fedclock_aggregator::{Destination, Experiment, Learners, OwnPolicy};
use fedclock_learner::LearnerOptions;
use fedclock_protocol::Token;
use fedclock_sampler::{ClientId, Error, Request, Result, Rng, Sampler};
use tokio_util::sync::CancellationToken;

/// The round in which each client was last picked.
struct LongestWait(Vec<u32>);

impl Sampler for LongestWait {
    fn select(&mut self, request: &Request, _: &mut Rng) -> Vec<ClientId> {
        let mut picked = request.available.to_vec();
        picked.sort_by_key(|client| self.0[client.index()]);
        picked.truncate(request.count);
        picked.iter().for_each(|client| self.0[client.index()] = request.round);
        picked
    }

    // These two let `fedclock_aggregator::resume` go on with a run.
    fn save(&mut self) -> Result<Vec<u8>> {
        serde_json::to_vec(&self.0).map_err(|cause| Error::Run(cause.to_string()))
    }

    fn restore(&mut self, state: &[u8]) -> Result<()> {
        self.0 = serde_json::from_slice(state).map_err(|cause| Error::Input(cause.to_string()))?;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut experiment = Experiment::default();
    (experiment.name, experiment.seed, experiment.rounds) = ("longest-wait".into(), 1, 50);
    experiment.learner_settings = "seed = 1\ndata = { source = 'synthetic', synthetic.iid = true }".into();
    experiment.own_policy =
        Some(OwnPolicy::new("longest-wait", |clients| Box::new(LongestWait(vec![0; clients.len()]))));

    // One learner, in this process.
    let (listener, token) = (std::net::TcpListener::bind("127.0.0.1:0")?, Token::random()?);
    let address = listener.local_addr()?.to_string();
    let learners = Learners::new(listener, token.clone(), Vec::new());
    let (destination, cancel) = (Destination::Under("runs".into()), CancellationToken::new());
    let (end, ()) = tokio::try_join!(
        fedclock_aggregator::run(&experiment, learners, &destination, &cancel, |_| {}),
        fedclock_learner::serve(&address, &token, LearnerOptions::default()),
    )?;
    let best = end.best.ok_or(end.stop.reason())?;
    println!("top-1 {:.2}% after {}; see {}", best.top_1, end.progress.clock.readable(), end.dir.display());
    Ok(())
}

#[test]
fn it_still_runs_and_records_its_policy() {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    main().unwrap();
    let history = std::fs::read("runs/longest-wait-1/training_perf.json").unwrap();
    let history: serde_json::Value = serde_json::from_slice(&history).unwrap();
    assert_eq!(history["sample_mode"], "longest-wait");
    assert_eq!(history["perf"].as_array().unwrap().last().unwrap()["round"], 50);
}
