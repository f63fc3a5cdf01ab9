//! The clients on their devices, as they really are. A policy sees at most their predicted times.

use super::Launch;
use crate::Experiment;
use crate::optimizer::Weighting;
use fedclock_base::{ClientId, Result};
use fedclock_profiles::Fleet;
use fedclock_protocol::{Description, Findings, MAX_WORK, Work, WorkRule};
use fedclock_sampler::{Assignment, Client};
use fedclock_stages::{Layout, Transfers};
use std::ops::RangeInclusive;

/// The weights that a plan may give besides 0. A learner multiplies by them in single precision.
const WEIGHTS: RangeInclusive<f64> = 1e-12..=1e12;

pub(crate) struct World {
    pub(crate) fleet: Fleet,
    /// Each client with its usual launch, and the times that its profile predicts for that.
    pub(crate) clients: Vec<Client>,
    /// The data's own client ids, or nothing if it has none.
    pub(super) names: Vec<String>,
    pub(crate) transfers: Transfers,
    /// For each client, whether it attacks. No policy is told.
    pub(crate) attackers: Vec<bool>,
    pub(crate) has_attack: bool,
    rule: WorkRule,
    /// The largest batch that the model can train on.
    batch_limit: u32,
}

impl World {
    pub(crate) fn new(
        experiment: &Experiment,
        description: &Description,
        findings: &Findings,
        mut fleet: Fleet,
    ) -> Result<Self> {
        let stages = experiment.stages()?;
        let transfers = Transfers::new(&stages, &Layout::new(&description.tensors, &findings.local_tensors));
        fleet.resize_transfers(transfers.download(), transfers.upload(None));
        let rule = experiment.work_rule()?;
        let mut clients = Vec::with_capacity(description.sizes.len());
        for (id, (&size, &samples)) in (0..).zip(description.sizes.iter().zip(description.work.iter())) {
            let phases = fleet.predicted(ClientId(id), samples)?;
            let mut client = Client::new(size, samples, phases.total()).with_phases(phases);
            // A program may describe work that is not made of the config's batches. That counts as one step.
            let batch_size = rule.work(size).batch_size;
            if samples.is_multiple_of(batch_size) {
                client.batch_size = batch_size;
            }
            if experiment.server.weighting == Weighting::Even {
                client.weight = 1;
            }
            clients.push(client);
        }
        let names = description.client_ids.clone().unwrap_or_default();
        let attackers = stages.attack.attackers(experiment.seed, clients.len());
        let batch_limit = findings.batch_limit.unwrap_or(u32::MAX);
        Ok(Self { fleet, clients, names, transfers, attackers, has_attack: stages.attack.is_on(), rule, batch_limit })
    }

    /// The steps and the batch size that `assignment` comes to.
    pub(super) fn work(&self, assignment: &Assignment) -> Work {
        let client = &self.clients[assignment.client.index()];
        match (assignment.steps, assignment.batch_size) {
            (None, None) => Work::new(client.steps(), client.batch_size),
            (steps, batch_size) => self.rule.overridden(steps, batch_size).work(client.size),
        }
    }

    /// What its update counts before any discount for staleness.
    pub(super) fn weight(&self, assignment: &Assignment) -> f64 {
        assignment.weight.unwrap_or(self.clients[assignment.client.index()].weight.into())
    }

    /// Says what is impossible about `assignment`, in words that follow "gave client 3".
    pub(super) fn check(&self, assignment: &Assignment) -> Result<(), String> {
        if assignment.steps == Some(0) || assignment.batch_size == Some(0) {
            return Err("no work, but steps and batch_size must be at least 1".into());
        }
        let work = self.work(assignment);
        let Work { steps, batch_size, .. } = work;
        // The learners have checked the usual work.
        if assignment.batch_size.is_some() && batch_size > self.batch_limit {
            return Err(format!("a batch_size of {batch_size}, and this model's limit is {}", self.batch_limit));
        }
        let is_planned = assignment.steps.is_some() || assignment.batch_size.is_some();
        if is_planned && work.samples() > MAX_WORK {
            return Err(format!("{steps} steps of {batch_size} samples, and the limit is {MAX_WORK} samples a launch"));
        }
        match assignment.keep {
            Some(keep) if !(keep > 0.0 && keep <= 1.0) => {
                return Err(format!("a keep of {keep:?}, but it must be above 0 and at most 1"));
            }
            Some(_) if !self.transfers.takes_keep() => {
                return Err("a keep, but compression.upload = \"quantize\" sends every value".into());
            }
            _ => {}
        }
        match assignment.weight {
            Some(weight) if weight != 0.0 && !WEIGHTS.contains(&weight) => Err(format!(
                "a weight of {weight:?}, but it must be 0, or from {:e} to {:e}",
                WEIGHTS.start(),
                WEIGHTS.end()
            )),
            _ => Ok(()),
        }
    }

    /// The client's number, and its id in the data if that is another.
    pub(super) fn label(&self, client: ClientId) -> String {
        let number = client.0.to_string();
        match self.names.get(client.index()) {
            Some(name) if *name != number => format!("client {number} ({name:?})"),
            _ => format!("client {number}"),
        }
    }

    /// Completes a launch from a checkpoint of format 1, in which every launch was its client's usual one.
    pub(super) fn upgrade(&self, launch: &mut Launch) {
        if launch.work == Work::default() {
            let usual = Assignment::new(launch.client);
            launch.work = self.work(&usual);
            launch.weight = self.weight(&usual);
            launch.phases = self.clients[launch.client.index()].phases();
        }
    }
}
