//! The back end for the user's own PyTorch model, and for any model that the user's hook trains.
//!
//! The learner still decides every batch, works out every utility and orders every sum. Python workers do the
//! arithmetic, and get the samples of a built-in source along with each request.

mod build;
mod crew;
mod data;
mod gather;
mod messages;
mod native;
mod own_data;
mod pool;
mod questions;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_with_torch;

pub(crate) use gather::gather;
pub(crate) use native::{Tracing, trace};
pub(crate) use own_data::{OwnData, load_own_data};

use crate::backend::{Backend, Change, Course, Scores, Trained};
use crate::local;
use crate::settings::Settings;
use crate::threads::{lock, shrinking_blocks};
use build::Origin;
use crew::{Crew, Hand};
use data::{Data, blame};
use fedclock_base::{Error, Invalid, Result, digest};
use fedclock_data::probe_positions;
use fedclock_protocol::{
    Description, EVALUATION_BATCH, Findings, MAX_CONSTANT_BYTES, MAX_METRICS, MAX_PARAMETERS, Measured, Order, Packed,
    Questions, SumTree, Summary, TensorInfo, TrainerFootprint,
};
use messages::{Described, Examined, ForHook, Hooked, Outcome, Probed, Request, Summed};
use own_data::record_files;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// A block of several orders carries at most about this many values of a built-in source.
const BLOCK_VALUES: usize = 1 << 22;
/// What a history calls its own figures. A model may supply `top_1` and `top_5`.
const RESERVED: [&str; 6] = ["round", "clock", "loss", "perplexity", "client_spread", "client_worst_decile"];

pub(crate) struct Learner {
    crew: Crew,
    settings: Settings,
    data: Data,
    summary: Summary,
    /// Without the answers to any [`Questions`].
    findings: Findings,
    /// The part of the description that does not come from the data.
    model: Description,
    /// The user's hook for local training, if there is one.
    client_hook: Option<Hooked>,
    /// What the workers had to say of the model as they built and tried it.
    warnings: Vec<String>,
}

impl Learner {
    pub(crate) fn start(settings: Settings, workers: usize, gpu: Option<usize>) -> Result<Self> {
        let learner = Self::start_quietly(settings, workers, gpu)?;
        learner.log_warnings();
        Ok(learner)
    }

    /// `fallback` says why the native engine does not train in its place. The aggregator shows that, once for a run.
    pub(crate) fn with_fallback(mut self, fallback: Option<String>) -> Self {
        self.findings.fallback = fallback;
        self
    }

    fn log_warnings(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    fn start_quietly(settings: Settings, workers: usize, gpu: Option<usize>) -> Result<Self> {
        let mut inputs = Vec::new();
        let origin = Origin::of(&settings, &mut inputs)?;
        let client_hook = settings.client.hook()?;
        // A missing file is reported before the data is loaded.
        client_hook.iter().try_for_each(|hook| hook.input().map(drop))?;
        let mut crew = Crew::start(&settings.python, workers)?;
        let data = Data::load(&mut crew, &settings, &mut inputs)?;
        let work = settings.local_work(data.sizes())?.samples;
        data.check_batches(&mut crew, &settings.client, &work)?;
        let (hook, built) = origin.build(&mut crew, &settings, &data, gpu, &mut inputs)?;
        let examined: Examined = data.on_test_rows("trying the model on", &data.survey_rows(), |rows| {
            let trial = data.test_batches(vec![rows[0]; 2]);
            crew.ask_all(&hook, &Request::Examine { trial, survey: data.test_batches(rows.to_vec()) })
        })?;
        record_files(&examined.files, &mut inputs)?;
        let client_hook: Option<Hooked> =
            client_hook.map(|hook| crew.ask_all(&hook, &Request::Hook { hook: &hook })).transpose()?;
        client_hook.iter().try_for_each(|hooked| record_files(&hooked.files, &mut inputs))?;
        let warnings = [&built.warnings[..], &examined.warnings].concat();
        let with_constants = settings.model.saves_constants();
        let constant_bytes = if with_constants { examined.constant_bytes } else { 0 };
        check_limits(&examined, constant_bytes).map_err(|problem| Error::Input(format!("{hook}: {problem}")))?;
        let Described { weights, constants } = crew.ask_one(&Request::Describe { with_constants })?;

        let (test_samples, _) = data.extent();
        // What the user's code made counts too, since it may have read anything.
        let made = [&examined.digest, &digest(bytemuck::cast_slice(data.sizes())), &settings.digest(&inputs)?];
        let summary = Summary {
            digest: digest(made.map(String::as_str).concat().as_bytes()),
            device: examined.device,
            width: workers as u32,
            clients: work.len() as u32,
            parameters: weights.len() as u32,
            test_samples: test_samples as u32,
            constant_bytes: constant_bytes as u32,
        };
        let mut findings = settings.findings(data.unused(), examined.has_ranks, &examined.tensors)?;
        findings.is_personal |= client_hook.as_ref().is_some_and(|hooked| hooked.personalizes);
        if client_hook.as_ref().is_some_and(|hooked| !hooked.takes_step) {
            let of_step = [
                "client.optimizer",
                "client.momentum",
                "client.weight_decay",
                "client.proximal_mu",
                "client.clip_norm",
            ];
            findings.unused.add(&of_step, "the hook's train has no parameter `step`");
        }
        if findings.is_personal && data.test_client(0).is_none() {
            let key = if findings.local_tensors.is_empty() { "client.python" } else { "client.local" };
            let problem =
                "gives each client a model of its own, so data.python must return the test set as a dict by client";
            return Err(Invalid::new(key, problem).into());
        }
        let Examined { tensors, metrics, is_language_model, .. } = examined;
        let model = Description {
            work: Packed(work),
            tensors,
            weights,
            constants,
            is_language_model,
            metrics,
            inputs,
            ..Description::default()
        };
        Ok(Self { crew, settings, data, summary, findings, model, client_hook, warnings })
    }

    /// The blocks of orders that the workers take one by one.
    fn blocks(&self, orders: &[Order]) -> Vec<Range<usize>> {
        let (_, sample_values) = self.data.extent();
        let longest_work = orders.iter().map(|order| order.work.samples() as usize).max().unwrap_or(1);
        let largest_block = BLOCK_VALUES / (sample_values * longest_work);
        shrinking_blocks(orders.len(), self.crew.len(), largest_block)
    }
}

impl Backend for Learner {
    fn summary(&self) -> Summary {
        self.summary.clone()
    }

    fn footprint(&self) -> TrainerFootprint {
        TrainerFootprint::Workers
    }

    fn describe(&self) -> Description {
        let Description { client_ids, sizes, divergence, flipped, test_clients, .. } = self.data.describe();
        Description { client_ids, sizes, divergence, flipped, test_clients, ..self.model.clone() }
    }

    fn findings(&mut self, questions: Questions) -> Result<Findings> {
        let mut findings = self.findings.clone();
        if questions.mean_labels {
            findings.mean_labels = Packed(self.mean_labels()?);
        }
        if questions.forward_mflop {
            findings.forward_mflop = Some(self.forward_mflop()?);
        }
        if questions.test_set {
            findings.test_set = self.data.labelled().map(|data| data.test_set(&self.settings.data, self.settings.seed));
        }
        Ok(findings)
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.model.tensors
    }

    fn sizes(&self) -> &[u32] {
        self.data.sizes()
    }

    fn work(&self) -> &[u32] {
        &self.model.work
    }

    fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) -> Result<()> {
        self.crew.store(version, oldest, weights);
        Ok(())
    }

    fn train(&mut self, orders: &[Order]) -> Result<Trained> {
        let blocks = self.blocks(orders);
        let Self { settings, data, .. } = self;
        let tree = Mutex::new(SumTree::new(orders.len()));
        let results = self.crew.share(&blocks, |hand, block| {
            let own = &orders[block.clone()];
            let jobs = own.iter().map(|order| spell_out(order, settings, data)).collect();
            let Summed { sum, outcomes } = hand.call(&Request::Train { jobs })?;
            let total = lock(&tree).add_vector(block.clone(), sum.0);
            let measured = own.iter().zip(outcomes).map(|(order, outcome)| measure(order, &outcome?, data));
            Ok((total, measured.collect::<Vec<_>>()))
        })?;
        let (totals, measured): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let sum = totals.into_iter().flatten().next().expect("the last block completes the tree");
        Ok(Trained { sum, measured: measured.concat() })
    }

    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()> {
        let Self { settings, data, client_hook, .. } = self;
        let places: Vec<usize> = (0..orders.len()).collect();
        self.crew.share(&places, |hand, &place| {
            let order = &orders[place];
            let mut job = spell_out(&local::unweighted(order), settings, data);
            job.correction = course.correction(place).map(Packed);
            job.for_hook = client_hook.as_ref().map(|_| {
                let (state, message) = course.for_hook(place);
                ForHook { number: order.job.client, round: order.job.round, state, message }
            });
            let Summed { sum, mut outcomes } = hand.call(&Request::Train { jobs: vec![job] })?;
            let change = outcomes.pop().flatten().and_then(|outcome| {
                let measured = measure(order, &outcome, data)?;
                Some(Change { own_state: outcome.state, reply: outcome.reply, ..Change::new(sum.0, measured) })
            });
            course.deliver(place, change);
            Ok(())
        })?;
        Ok(())
    }

    fn evaluate_rows(&mut self, version: u32, rows: &[u32], own_state: &[u8]) -> Result<Scores> {
        let personalizes = self.client_hook.as_ref().is_some_and(|hooked| hooked.personalizes);
        let state = personalizes.then_some(own_state);
        let batches: Vec<&[u32]> = rows.chunks(EVALUATION_BATCH).collect();
        let parts = self.crew.share(&batches, |hand, rows| score(hand, &self.data, version, rows, state))?;
        let mut all = Scores::default();
        parts.into_iter().for_each(|part| all.append(part));
        Ok(all)
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Scores> {
        let rows: Vec<u32> = samples.map(|row| row as u32).collect();
        self.evaluate_rows(version, &rows, &[])
    }

    fn probe(&mut self, version: u32, clients: &[u32]) -> Result<Packed<f32>> {
        let losses = self.crew.share(clients, |hand, &client| {
            let rows = probe_positions(self.data.sizes()[client as usize]);
            let samples = self.data.client_batches(client, rows, EVALUATION_BATCH);
            let reply = hand.call(&Request::Probe { version, seed: client.into(), samples });
            let Probed { losses } =
                reply.map_err(|error| blame(error, format_args!("scoring client {}", self.data.name(client))))?;
            Ok(local::mean_loss(&losses) as f32)
        })?;
        Ok(Packed(losses))
    }
}

/// All that a worker needs to train an order in the plain way.
fn spell_out(order: &Order, settings: &Settings, data: &Data) -> messages::Job {
    let Order { job, work, .. } = order;
    let size = data.sizes()[job.client as usize];
    let positions = local::batch_order(settings.seed, job, size, work.samples() as usize);
    let mut samples = data.client_batches(job.client, positions, work.batch_size as usize);
    let augment = settings.data.augment;
    if !augment.is_off() {
        samples = samples.in_views(augment.views(settings.seed, job.client, job.launch));
    }
    messages::Job {
        client: data.name(job.client),
        size,
        version: job.version,
        weight: job.weight,
        rate: settings.client.rate(job.round),
        seed: local::dropout_key(settings.seed, job),
        samples,
        correction: None,
        for_hook: None,
    }
}

fn measure(order: &Order, outcome: &Outcome, data: &Data) -> Option<Measured> {
    let size = data.sizes()[order.job.client as usize];
    let report = local::report(&outcome.losses, order.work.batch_size as usize, size as usize)?;
    Some(Measured::new(report, outcome.update_norm))
}

/// Scores one batch of test samples. With a client's `state`, the user's hook first makes the model that client's own.
fn score(hand: &mut Hand, data: &Data, version: u32, rows: &[u32], state: Option<&[u8]>) -> Result<Scores> {
    data.on_test_rows("scoring", rows, |rows| {
        // The first row seeds whatever the user's code draws, so that every model is scored on the same samples.
        let seed = rows[0].into();
        let samples = data.test_batches(rows.to_vec());
        match state {
            Some(state) => hand.call(&Request::ScoreOwn { version, seed, samples, state: Packed(state.to_vec()) }),
            None => hand.call(&Request::Score { version, seed, samples }),
        }
    })
}

/// `constant_bytes` counts the frozen tensors that are to be saved.
fn check_limits(model: &Examined, constant_bytes: usize) -> Result<(), String> {
    if constant_bytes > MAX_CONSTANT_BYTES {
        return Err(format!(
            "the model has {constant_bytes} bytes of frozen tensors, and a run can save {MAX_CONSTANT_BYTES}; set \
             model.save = \"trained\" to leave them out"
        ));
    }
    let parameters = model.tensors.iter().fold(0, |sum: usize, tensor| sum.saturating_add(tensor.elements()));
    for (count, what, limit) in
        [(parameters, "parameters to train", MAX_PARAMETERS), (model.metrics.len(), "metrics", MAX_METRICS)]
    {
        if count > limit {
            return Err(format!("the model has {count} {what}, and the limit is {limit}"));
        }
    }
    let taken = model.metrics.iter().find(|name| RESERVED.contains(&name.as_str()));
    taken.map_or(Ok(()), |name| Err(format!("histories have a `{name}` already; give your metric another name")))
}
