//! A run's method: all that happens between a round's orders and the server optimiser's step.
//!
//! - `config` checks that the settings of the stages, the rule and the rounds can work together.
//! - `gather` has the learners train, and sends each client's state along.
//! - `disk` makes sure that those states have room.
//! - `warnings` tells the user of parts of the method that come to nothing.
//!
//! This file turns what was gathered into the round's one update.

mod config;
mod disk;
mod gather;
mod warnings;

pub(crate) use gather::Gathered;

use crate::engine::Update;
use crate::experiment::Experiment;
use crate::optimizer::Part;
use crate::privacy::{Ledger, Privacy, RoundNoise};
use crate::rules::{Aggregation, ClientUpdate, Rule, Setting};
use crate::shard::Pushed;
use crate::slice::is_finite;
use disk::DiskNeed;
use fedclock_base::{Error, Input, Invalid, Result};
use fedclock_protocol::{Broadcast, Description, Findings, Packed, TensorInfo};
use fedclock_rundir::{ClientStates, Noise, StateIndex};
use fedclock_stages::{Algorithm, Layout, Origin, Stages};
use gather::Sent;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use warnings::Warnings;

pub(crate) struct Method {
    stages: Stages,
    pub(crate) layout: Layout,
    /// The tensors in a delta.
    tensors: Vec<TensorInfo>,
    /// For each client, whether it attacks.
    attackers: Vec<bool>,
    /// `None` for the mean.
    rule: Option<Box<dyn Rule>>,
    rule_name: String,
    privacy: Option<Privacy>,
    /// How many updates a round usually has.
    participants: usize,
    eligible: usize,
    /// SCAFFOLD's c, or nothing.
    control: Arc<Packed<f32>>,
    states: ClientStates,
    disk_need: DiskNeed,
    run_dir: PathBuf,
    warnings: Warnings,
    /// The last round's updates, whose memory the next round uses again.
    spare: Vec<Sent>,
}

/// What a checkpoint keeps of the method.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MethodState {
    control: Arc<Packed<f32>>,
    rule: Packed<u8>,
    ledger: Ledger,
    pub(crate) states: StateIndex,
}

/// What the server optimiser steps with.
pub(crate) struct Combined {
    /// A flat model. For a buffer it has the weighted sum of its values. It is empty if the shards have the updates.
    pub(crate) sum: Vec<f32>,
    /// If the shards have the updates one by one, what their rule must know of them.
    pub(crate) pushed: Vec<Pushed>,
    /// What the parameters' sum is divided by, unless that is the round's own total of weights.
    pub(crate) divisor: Option<f64>,
    pub(crate) parts: Vec<Part>,
    pub(crate) noise: Option<RoundNoise>,
}

impl Method {
    /// `attackers` says of each client whether it attacks. Clients' states wait for [`Self::move_into`].
    pub(crate) fn new(
        experiment: &Experiment,
        description: &Description,
        findings: &Findings,
        attackers: Vec<bool>,
    ) -> Result<Self> {
        let stages = experiment.stages()?;
        let layout = Layout::new(&description.tensors, &findings.local_tensors);
        let tensors: Vec<TensorInfo> = layout.parameter_tensors().cloned().collect();
        let eligible = description.work.iter().filter(|&&work| work > 0).count();
        // Only under `async` can a client be in one step twice.
        let most_updates = if experiment.round.is_async() { usize::MAX } else { eligible };
        let participants = experiment.round.participants().min(most_updates);

        let rule = match &experiment.own_rule {
            Some(own) => Some((own.build)()),
            None => {
                let momentum = stages.client.momentum();
                let interpreter = experiment.interpreter()?;
                let setting = Setting { seed: experiment.seed, momentum, interpreter, description, tensors: &tensors };
                experiment.server.rule().build(setting)?
            }
        };
        if let Some(needed) = rule.as_ref().map(|rule| rule.fewest_updates()).filter(|&needed| needed > eligible) {
            let problem = format!("needs {needed} updates in a round, but only {eligible} clients may be sampled");
            return Err(Invalid::new("server.aggregate", problem).into());
        }

        let sampling_rate = experiment.samples_independently().then(|| participants as f64 / eligible as f64);
        let privacy = Privacy::new(&stages.privacy, sampling_rate, experiment.rounds, experiment.seed)?;
        if privacy.is_some() && description.metrics.iter().any(|name| name == "epsilon") {
            return Err(Error::Input("a private run's history has an `epsilon`; give your metric another name".into()));
        }
        warnings::at_start(experiment, &stages, &layout, &attackers, participants);
        let has_control = stages.client.algorithm == Algorithm::Scaffold;
        Ok(Self {
            control: Packed(vec![0.0; if has_control { layout.parameters() } else { 0 }]).into(),
            disk_need: DiskNeed::new(eligible, participants, experiment.rounds),
            rule_name: experiment.rule_name().to_owned(),
            states: ClientStates::open(Path::new(""), StateIndex::default()),
            run_dir: PathBuf::new(),
            warnings: Warnings::default(),
            spare: Vec::new(),
            stages,
            layout,
            tensors,
            attackers,
            rule,
            privacy,
            participants,
            eligible,
        })
    }

    /// Refuses states that cannot fit on the disk of `folder`, as far as their size is known before any training.
    pub(crate) fn check_disk(&self, folder: &Path) -> Result<()> {
        self.disk_need.check(folder, 4 * self.stages.state_len(&self.layout) as u64)
    }

    /// Takes back what a checkpoint kept.
    pub(crate) fn restore(&mut self, state: &MethodState) -> Result<()> {
        self.control = state.control.clone();
        if let Some(privacy) = &mut self.privacy {
            privacy.ledger = state.ledger.clone();
        }
        self.rule.as_mut().map_or(Ok(()), |rule| rule.restore(&state.rule))
    }

    /// Keeps the clients' states in the folder of the run. `checkpointed` are those that are there already.
    pub(crate) fn move_into(&mut self, run_dir: &Path, checkpointed: StateIndex) {
        self.states = ClientStates::open(run_dir, checkpointed);
        self.run_dir = run_dir.to_owned();
    }

    /// Also puts the clients' new states safely on the disk. Call [`Self::note_checkpoint`] once it is written.
    pub(crate) fn save(&mut self) -> Result<MethodState> {
        Ok(MethodState {
            control: self.control.clone(),
            rule: Packed(self.rule.as_mut().map(|rule| rule.save()).transpose()?.unwrap_or_default()),
            ledger: self.privacy.as_ref().map(|privacy| privacy.ledger.clone()).unwrap_or_default(),
            states: self.states.flush()?,
        })
    }

    pub(crate) fn note_checkpoint(&mut self) {
        self.states.note_checkpoint();
    }

    pub(crate) fn rule_inputs(&self) -> &[Input] {
        self.rule.as_ref().map_or(&[], |rule| rule.inputs())
    }

    pub(crate) fn noise(&self) -> Option<Noise> {
        self.privacy.as_ref().map(|privacy| privacy.noise)
    }

    /// The ε after so many rounds, if the run adds noise.
    pub(crate) fn epsilon(&self, rounds: u32) -> Option<f64> {
        self.privacy.as_ref().map(|privacy| privacy.epsilon(rounds))
    }

    /// What goes to the clients with this version of the model, if anything does.
    pub(crate) fn broadcast(&mut self, version: u32) -> Result<Option<Broadcast>> {
        let mut message = self.rule.as_mut().map(|rule| rule.message()).transpose()?.unwrap_or_default();
        if !message.is_empty() && self.stages.client.algorithm != Algorithm::Python {
            self.warnings.of_unheard_message();
            message.clear();
        }
        let is_empty = self.control.is_empty() && message.is_empty();
        Ok((!is_empty).then(|| Broadcast { version, control: self.control.clone(), message: Packed(message) }))
    }

    /// What an update is multiplied by in the sum.
    fn weight_of(&self, update: &Update) -> f32 {
        if self.stages.privacy.clip.is_some() && self.rule.is_none() { 1.0 } else { update.weight }
    }

    /// Makes the update of round number `round`, and commits its clients' states. It is `None` if the round leaves the
    /// model alone. `weights` is the latest model, unless the shards have that and the updates. `discount` gives that of
    /// an update of some staleness.
    pub(crate) fn combine(
        &mut self,
        round: u32,
        updates: &[Update],
        gathered: &mut Gathered,
        weights: Option<&[f32]>,
        discount: impl Fn(u32) -> f64,
    ) -> Result<Option<Combined>> {
        if gathered.has_replies && self.rule_name != "python" {
            self.warnings.of_unheard_reply();
        }
        if self.stages.attack.is_alie() {
            self.collude(updates, gathered);
        }
        let parameters = self.layout.parameters();
        let mut arrived = Vec::new();
        let mut launch_numbers = Vec::new();
        let mut parts = Vec::new();
        for (place, update) in updates.iter().enumerate() {
            let Some(measured) = gathered.measured[place] else { continue };
            let staleness = round - update.launch.round;
            let weight = f64::from(self.weight_of(update));
            parts.push(Part { weight, staleness });
            launch_numbers.push(update.launch.number);
            let sent = gathered.each.get(place);
            arrived.push(ClientUpdate {
                client: update.launch.client,
                weight,
                discount: discount(staleness),
                staleness,
                steps: update.launch.work.steps,
                loss: measured.report.loss,
                delta: sent.map_or(&[], |sent| &sent.update[..parameters]),
                reply: sent.map_or(&[], |sent| &sent.reply),
            });
        }
        if !self.has_enough(round, arrived.len()) {
            return Ok(None);
        }

        let mut sum = Vec::new();
        let mut pushed = Vec::new();
        if let Some(weights) = weights {
            sum = self.add_up(updates, std::mem::take(&mut gathered.sum), &gathered.each);
            if let Some(update) = self.ask_rule(round, &arrived, weights)? {
                sum[..parameters].copy_from_slice(&update);
            }
            sum = self.layout.spread(sum);
        } else if self.rule.is_some() {
            pushed = arrived.iter().zip(launch_numbers).map(|(update, launch)| Pushed::new(update, launch)).collect();
        }
        let divisor = match self.rule {
            Some(_) => Some(1.0),
            None => self.stages.privacy.clip.map(|_| self.participants as f64),
        };
        let noise = self.privacy.as_ref().map(|privacy| privacy.noise_of(round));
        if let Some(privacy) = &mut self.privacy {
            privacy.charge(arrived.iter().map(|update| update.client));
        }
        for (control, change) in Arc::make_mut(&mut self.control).0.iter_mut().zip(&gathered.control_change) {
            *control += change / self.eligible as f32;
        }
        self.commit_states()?;
        self.spare = std::mem::take(&mut gathered.each);
        Ok(Some(Combined { sum, pushed, divisor, parts, noise }))
    }

    /// Adds the updates that came one by one to the learners' `sum`. A rule makes the parameters' part itself.
    fn add_up(&self, updates: &[Update], mut sum: Vec<f32>, each: &[Sent]) -> Vec<f32> {
        sum.resize(self.layout.update_len(), 0.0);
        let first_added = if self.rule.is_some() { self.layout.parameters() } else { 0 };
        for (sent, update) in each.iter().zip(updates) {
            let weight = self.weight_of(update);
            sum.iter_mut().zip(&sent.update).skip(first_added).for_each(|(sum, value)| *sum += weight * value);
        }
        sum
    }

    /// Whether a round with so many updates changes the model. It warns if they are too few for the rule.
    fn has_enough(&mut self, round: u32, updates: usize) -> bool {
        let needed = match &self.rule {
            Some(rule) => rule.fewest_updates().max(1),
            // A round without noise would give away that nobody was in it.
            None => usize::from(self.privacy.is_none()),
        };
        if updates < needed && self.rule.is_some() {
            self.warnings.of_short_round(round, updates, &self.rule_name, needed);
        }
        updates >= needed
    }

    /// The rule's update, or `None` under the mean.
    fn ask_rule(&mut self, number: u32, updates: &[ClientUpdate], model: &[f32]) -> Result<Option<Vec<f32>>> {
        let Some(rule) = &mut self.rule else { return Ok(None) };
        let parameters = self.layout.parameters();
        let has_local = self.layout.local_len() > 0;
        let shared = if has_local { Cow::Owned(self.layout.without_local(model.to_vec())) } else { model.into() };
        let weights = &shared[..parameters];
        let update = rule.aggregate(&Aggregation { number, updates, weights, tensors: &self.tensors })?;
        if update.len() != parameters {
            let problem = format!("has {} values, and the model has {parameters} to train", update.len());
            return Err(self.blame_rule(number, &problem));
        }
        if !is_finite(&update) {
            return Err(self.blame_rule(number, "is not finite"));
        }
        Ok(Some(update))
    }

    /// The error for a `problem` with the rule's update of that `round`.
    pub(crate) fn blame_rule(&self, round: u32, problem: &str) -> Error {
        Error::Input(format!("round {round}: the update that the rule {:?} made {problem}", self.rule_name))
    }

    /// Replaces the attackers' deltas by what they make of the honest ones. With no honest one they send their own.
    fn collude(&self, updates: &[Update], gathered: &mut Gathered) {
        let parameters = self.layout.parameters();
        let finite = (0..updates.len()).filter(|&place| gathered.measured[place].is_some());
        let (attackers, honest): (Vec<usize>, Vec<usize>) =
            finite.partition(|&place| self.attackers[updates[place].launch.client.index()]);
        if attackers.is_empty() || honest.is_empty() {
            return;
        }
        let honest: Vec<&[f32]> = honest.iter().map(|&place| &gathered.each[place].update[..parameters]).collect();
        let crafted = self.stages.attack.alie(&honest);
        for place in attackers {
            let launch = updates[place].launch;
            let delta = &mut gathered.each[place].update[..parameters];
            delta.copy_from_slice(&crafted);
            let origin =
                Origin { client: launch.client.0, launch: launch.number, is_attacker: true, keep: launch.keep };
            // As under error feedback, `random-k` must not enlarge the values, which would give the attacker away.
            let unsent = &mut vec![0.0; parameters];
            let norm = self.stages.apply(delta, None, &self.layout, origin, Some(unsent));
            gathered.measured[place].iter_mut().for_each(|measured| measured.update_norm = norm);
        }
    }

    fn commit_states(&mut self) -> Result<()> {
        // Only training shows how much a hook keeps.
        let is_size_unknown = self.stages.client.algorithm == Algorithm::Python && self.states.largest_bytes() == 0;
        self.states.commit();
        if is_size_unknown { self.disk_need.check(&self.run_dir, self.states.largest_bytes()) } else { Ok(()) }
    }
}
