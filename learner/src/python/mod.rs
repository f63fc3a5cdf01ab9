//! The back end for the user's own PyTorch model.
//!
//! The learner still decides every batch, works out every utility and orders every sum. Python workers do the
//! arithmetic, and get the samples of a built-in source along with each request.

mod crew;
mod data;
mod messages;
mod own_data;
mod questions;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_with_torch;

pub(crate) use own_data::gather;

use crate::backend::{Backend, Scores, Trained};
use crate::client::ClientConfig;
use crate::local;
use crate::settings::Settings;
use crew::{Crew, Hand};
use data::{Data, blame};
use fedclock_base::{Error, Purpose, Result, digest, stream};
use fedclock_data::probe_positions;
use fedclock_protocol::{
    Description, EVALUATION_BATCH, Findings, MAX_CONSTANT_BYTES, MAX_METRICS, MAX_PARAMETERS, Measured, Order, Packed,
    Questions, SumTree, Summary,
};
use fedclock_python::Hook;
use messages::{Built, Described, Examined, Format, Init, Outcome, Probed, Request, Sgd, Summed};
use own_data::record_files;
use rand::Rng as _;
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
}

impl Learner {
    pub(crate) fn start(settings: Settings, hook: &Hook, workers: usize, gpu: Option<usize>) -> Result<Self> {
        let mut inputs = vec![hook.input()?];
        let init = settings.model.stored_tensors(&mut inputs)?.map(|(path, tensors)| Init { path, tensors });
        let mut crew = Crew::start(&settings.python, workers)?;
        let data = Data::load(&mut crew, &settings, &mut inputs)?;
        let work = settings.local_work(data.sizes())?.samples;
        data.check_batches(&mut crew, &settings.client, &work)?;
        let ClientConfig { momentum, weight_decay, proximal_mu, clip_norm, .. } = settings.client;
        let build = Request::Build {
            hook,
            seed: stream(settings.seed, Purpose::InitialWeights, [0, 0]).next_u64(),
            gpu,
            format: if let Data::BuiltIn(data) = &data { Some(Format::of(data)) } else { None },
            init,
            sgd: Sgd { momentum, weight_decay, proximal_mu, clip_norm },
        };
        let built: Built = crew.ask_all(hook, &build)?;
        let examined: Examined = data.on_test_rows("trying the model on", &data.survey_rows(), |rows| {
            let trial = data.test_batches(vec![rows[0]; 2]);
            crew.ask_all(hook, &Request::Examine { trial, survey: data.test_batches(rows.to_vec()) })
        })?;
        record_files(&examined.files, &mut inputs)?;
        built.warnings.iter().chain(&examined.warnings).for_each(|warning| tracing::warn!("{warning}"));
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
        let findings = settings.findings(data.unused(), examined.has_ranks);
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
        Ok(Self { crew, settings, data, summary, findings, model })
    }

    /// Aligned blocks that shrink towards the end, so that the workers finish together.
    fn blocks(&self, orders: &[Order]) -> Vec<Range<usize>> {
        let (_, sample_values) = self.data.extent();
        let longest_work = orders.iter().map(|order| order.work.samples() as usize).max().unwrap_or(1);
        let largest_block = BLOCK_VALUES / (sample_values * longest_work);
        let count = orders.len();
        let tree = SumTree::<()>::new(count);
        let shares = 2 * self.crew.len() - 1;
        let from = |start: usize| {
            (start < count).then(|| tree.block_from(start, ((count - start) / shares).min(largest_block)))
        };
        std::iter::successors(from(0), |block| from(block.end)).collect()
    }
}

impl Backend for Learner {
    fn summary(&self) -> Summary {
        self.summary.clone()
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
        Ok(findings)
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
        let Settings { seed, client: config, .. } = &self.settings;
        let data = &self.data;
        let spell_out = |Order { job, work, .. }: &Order| {
            let size = data.sizes()[job.client as usize];
            let positions = local::batch_order(*seed, job, size, work.samples() as usize);
            messages::Job {
                client: data.name(job.client),
                size,
                version: job.version,
                weight: job.weight,
                rate: config.rate(job.round),
                seed: local::dropout_key(*seed, job),
                samples: data.client_batches(job.client, positions, work.batch_size as usize),
            }
        };
        let measure = |(order, outcome): (&Order, Option<Outcome>)| {
            let Outcome { losses, update_norm } = outcome?;
            let size = data.sizes()[order.job.client as usize];
            let report = local::report(&losses, order.work.batch_size as usize, size as usize)?;
            Some(Measured::new(report, update_norm))
        };
        let tree = Mutex::new(SumTree::new(orders.len()));
        let results = self.crew.share(&blocks, |hand, block| {
            let own = &orders[block.clone()];
            let Summed { sum, outcomes } = hand.call(&Request::Train { jobs: own.iter().map(spell_out).collect() })?;
            let total = tree.lock().expect("another thread panicked").add_vector(block.clone(), sum.0);
            Ok((total, own.iter().zip(outcomes).map(measure).collect::<Vec<_>>()))
        })?;
        let (totals, measured): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let sum = totals.into_iter().flatten().next().expect("the last block completes the tree");
        Ok(Trained { sum, measured: measured.concat() })
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Scores> {
        let rows: Vec<u32> = samples.map(|row| row as u32).collect();
        let batches: Vec<&[u32]> = rows.chunks(EVALUATION_BATCH).collect();
        let parts = self.crew.share(&batches, |hand, rows| score(hand, &self.data, version, rows))?;
        let mut all = Scores::default();
        for Scores { losses, ranks, metrics } in parts {
            all.losses.0.extend(losses.0);
            all.ranks.0.extend(ranks.0);
            all.metrics.0.extend(metrics.0);
        }
        Ok(all)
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

/// Scores one batch of test samples.
fn score(hand: &mut Hand, data: &Data, version: u32, rows: &[u32]) -> Result<Scores> {
    data.on_test_rows("scoring", rows, |rows| {
        // The first row seeds whatever the user's code draws, so that every model is scored on the same samples.
        hand.call(&Request::Score { version, seed: rows[0].into(), samples: data.test_batches(rows.to_vec()) })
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
