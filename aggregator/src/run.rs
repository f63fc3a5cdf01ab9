//! Drives one experiment: the engine schedules, the learners compute, the optimiser steps, the files are written.

use crate::engine::{self, Engine, Step, Update};
use crate::optimizer::Optimizer;
use crate::pool::Pool;
use crate::rundir::{History, Manifest, RunDir, Status, Tables, TimingTable, write_clients};
use crate::{Conclusion, Destination, Evaluation, Event, Experiment, Learners, Progress, Stop, Timing};
use fedclock_base::{Error, Result};
use fedclock_profiles::Profiles;
use fedclock_protocol::{Description, Job, Packed, TensorInfo};
use std::sync::Arc;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Runs `experiment` to its end or until `cancel`. No local learner outlives the call.
pub async fn run(
    experiment: &Experiment,
    learners: Learners,
    destination: &Destination,
    cancel: &CancellationToken,
    mut observe: impl FnMut(Event),
) -> Result<Conclusion> {
    let began = Instant::now();
    experiment.validate()?;
    destination.check()?;
    let profiles = Profiles::load(&experiment.profiles)?;
    let mut pool = Pool::start(learners, &experiment.learner_settings)?;
    let conclusion = async {
        let described = cancel.run_until_cancelled(pool.describe()).await;
        let (summary, description) =
            described.ok_or_else(|| Error::Run("interrupted before the run began".into()))??;
        let mut run = Run::new(experiment, &mut pool, description, profiles, destination, began)?;
        (run.manifest.device, run.manifest.learners) = (summary.device.clone(), run.pool.learners());
        run.manifest.write(&run.dir)?;
        observe(Event::Started { dir: run.dir.path(), summary: &summary, learners: run.manifest.learners });
        let stop = Stop::of(cancel.run_until_cancelled(run.rounds(&mut observe)).await);
        run.conclude(stop)
    }
    .await;
    pool.stop().await;
    conclusion
}

struct Run<'a> {
    experiment: &'a Experiment,
    pool: &'a mut Pool,
    engine: Engine,
    optimizer: Optimizer,
    weights: Arc<Packed<f32>>,
    tensors: Vec<TensorInfo>,
    /// Each test sample's client, if evaluations report on clients.
    test_clients: Vec<u32>,
    progress: Progress,
    began: Instant,
    dir: RunDir,
    manifest: Manifest,
    tables: Tables,
    timings: TimingTable,
    history: History,
}

impl<'a> Run<'a> {
    fn new(
        experiment: &'a Experiment,
        pool: &'a mut Pool,
        description: Description,
        profiles: Profiles,
        destination: &Destination,
        began: Instant,
    ) -> Result<Self> {
        let (manifest, fleet) = Manifest::with_fleet(experiment, &description, profiles);
        let clients = engine::clients(&description, &fleet)?;
        let engine = Engine::new(experiment, clients, fleet.availability().clone())?;
        if experiment.eval.per_client && description.test_clients.is_empty() {
            tracing::warn!("eval.per_client has no effect, since the test data names no clients");
        }

        if let Some(target) = experiment.stop.top_1.filter(|&target| target < 1.0) {
            tracing::warn!("stop.top_1 is in percent, so {target} means {target}%");
        }

        let dir = RunDir::create(destination, &experiment.name, &experiment.config_text)?;
        write_clients(&dir, &description, engine.clients(), &fleet)?;
        let weights = Arc::new(description.weights);
        pool.publish(0, 1, &weights);
        Ok(Self {
            optimizer: Optimizer::new(&experiment.server),
            tensors: description.tensors,
            test_clients: if experiment.eval.per_client { description.test_clients.0 } else { Vec::new() },
            progress: Progress::default(),
            tables: Tables::create(&dir, description.client_ids)?,
            timings: TimingTable::create(&dir)?,
            history: History::new(experiment),
            experiment,
            pool,
            engine,
            weights,
            began,
            dir,
            manifest,
        })
    }

    async fn rounds(&mut self, observe: &mut impl FnMut(Event)) -> Result<Stop> {
        let Experiment { eval, stop, .. } = self.experiment;
        let mut symptom = None;
        loop {
            let (round, mut end) = (self.progress.round, self.experiment.finished(&self.progress));
            if symptom.is_none() && (end.is_some() || round.is_multiple_of(eval.every)) {
                let Evaluation { top_1, loss, .. } = self.evaluate().await?;
                end = stop.top_1.filter(|&target| top_1 >= target).map(|_| Stop::Target).or(end);
                symptom = (!loss.is_finite()).then_some("the test loss is not finite");
            }
            if round > 0 {
                self.timings.write(round, &self.progress.timing)?;
            }
            self.history.write_if_due(&self.dir)?;
            observe(Event::Round(&self.progress));
            if let Some(cause) = symptom {
                let advice = "lower the learning rate, scale the data or set client.clip_norm";
                return Ok(Stop::Diverged(format!("diverged in round {round}: {cause}; {advice}")));
            }
            // The wall clock adds no evaluation, so an interrupted run's files are the start of a whole run's.
            if let Some(end) = end.or(self.experiment.interrupted(self.began)) {
                return Ok(end);
            }
            // A round with no update waits for nothing, and signals and heartbeats still need their turn.
            tokio::task::yield_now().await;
            symptom = self.round().await?;
        }
    }

    /// Plays one round. Returns the symptom if it diverged.
    async fn round(&mut self) -> Result<Option<&'static str>> {
        let mut mark = Instant::now();
        let mut lap = || std::mem::replace(&mut mark, Instant::now()).elapsed().as_secs_f64();
        self.pool.take_traffic();
        let scheduled = loop {
            match self.engine.schedule()? {
                Step::Train(scheduled) => break scheduled,
                Step::Losses(clients) => {
                    let losses = self.pool.probe(&clients).await?;
                    self.engine.answer(clients, losses);
                }
            }
        };
        let job = |&Update { launch, weight }| {
            let version = self.pool.version_for(launch.round);
            Job { client: launch.client.0, launch: launch.number, round: launch.round, version, weight }
        };
        let jobs: Vec<Job> = scheduled.updates.iter().map(job).collect();
        let mut timing = Timing { schedule_s: lap(), ..Timing::default() };

        let (sum, reports) = self.pool.train(&jobs).await?;
        timing.train_s = lap();
        let round = self.engine.settle(scheduled, &reports);
        timing.schedule_s += lap();

        let mut symptom = (!jobs.is_empty()).then_some("no client's update was finite");
        if round.divisor > 0.0 {
            self.optimizer.step(&mut Arc::make_mut(&mut self.weights).0, &sum, round.divisor);
            symptom = (!self.is_finite()).then_some("the global model is no longer finite");
            self.pool.publish(round.number, self.engine.oldest_useful_launch(), &self.weights);
        }
        timing.step_s = lap();

        self.tables.write_round(&round)?;
        tracing::debug!(round = round.number, clock = %round.clock, updates = jobs.len(), loss = round.train_loss, "closed");
        timing.write_s = lap();
        self.progress.tally.count(&round);
        self.progress = Progress {
            round: round.number,
            clock: round.clock,
            timing,
            traffic: self.pool.take_traffic(),
            ..self.progress
        };
        Ok(symptom)
    }

    async fn evaluate(&mut self) -> Result<Evaluation> {
        let began = Instant::now();
        let scores = self.pool.evaluate().await?;
        let evaluation = Evaluation::new(self.progress.round, self.progress.clock, &scores, &self.test_clients);
        self.history.push(evaluation);
        (self.progress.evaluation, self.progress.timing.eval_s) = (Some(evaluation), began.elapsed().as_secs_f64());
        Ok(evaluation)
    }

    fn is_finite(&self) -> bool {
        self.weights.iter().fold(true, |finite, weight| finite & weight.is_finite())
    }

    /// Writes all that can be written, even after a failure, and the manifest last.
    fn conclude(mut self, mut stop: Stop) -> Result<Conclusion> {
        let ran_its_course = matches!(stop.status(), Status::Finished | Status::Diverged);
        let written = [
            self.history.write(&self.dir),
            if ran_its_course { self.tables.write_unfinished(&self.engine.in_flight()) } else { Ok(()) },
            if self.is_finite() { self.dir.write_model(&self.tensors, &self.weights) } else { Ok(()) },
        ];
        if let Some(error) = written.into_iter().find_map(Result::err) {
            stop = Stop::Failed(error.to_string());
        }
        let best = self
            .history
            .points()
            .iter()
            .copied()
            .reduce(|best, next| if next.top_1 > best.top_1 { next } else { best });
        Ok(Conclusion { best, ..self.manifest.conclude(&self.dir, stop, self.progress, self.began)? })
    }
}
