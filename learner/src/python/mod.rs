//! The back end for the user's own PyTorch model.
//!
//! The learner still decides every batch, works out every utility and orders every sum. Python workers do the
//! arithmetic, and get the samples of a built-in source along with each request.

mod crew;
mod messages;
mod own_data;
#[cfg(test)]
mod tests;

pub(crate) use own_data::gather;

use crate::Trained;
use crate::data::{Dataset, probe_rows};
use crate::local;
use crate::work::{Backend, Scores};
use crate::workload::{Settings, describe_data};
use crew::{Crew, Hand};
use fedclock_base::{Error, Input, Invalid, Purpose, Result, digest, stream};
use fedclock_protocol::{
    Description, EVALUATION_BATCH, Job, MAX_CONSTANT_BYTES, MAX_METRICS, MAX_PARAMETERS, Packed, SumTree, Summary,
};
use fedclock_python::{Hook, source_input};
use messages::{Batches, Built, Described, Format, Init, Request, Sgd, Summed};
use own_data::OwnData;
use rand::Rng as _;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// A block of several jobs carries at most about this many values of a built-in source.
const BLOCK_VALUES: usize = 1 << 22;
/// What a history calls its own figures.
const RESERVED: [&str; 8] =
    ["round", "clock", "top_1", "top_5", "loss", "perplexity", "client_spread", "client_worst_decile"];

enum Data {
    BuiltIn(Box<Dataset>),
    Own(OwnData),
}

impl Data {
    fn load(crew: &mut Crew, settings: &Settings, inputs: &mut Vec<Input>) -> Result<Self> {
        let config = &settings.data;
        let Some(hook) = settings.data_hook()? else {
            return Ok(Self::BuiltIn(Box::new(Dataset::load(config, settings.seed, inputs)?)));
        };
        let changes = [
            ("data.validation", config.validation > 0.0),
            ("data.flipped_clients", config.flipped_clients > 0.0),
            ("data.normalize", config.normalize.is_some()),
        ];
        if let Some((key, _)) = changes.into_iter().find(|change| change.1) {
            let problem = format!("cannot change data that goes straight to model.python; do this in {hook}");
            return Err(Invalid::new(key, problem).into());
        }
        Ok(Self::Own(OwnData::load(crew, settings, &hook, inputs)?))
    }

    fn describe(&self) -> Description {
        match self {
            Self::BuiltIn(data) => describe_data(data),
            Self::Own(data) => Description {
                client_ids: Some(data.ids.clone()),
                sizes: Packed(data.sizes.clone()),
                test_clients: Packed(data.test_clients.clone()),
                ..Description::default()
            },
        }
    }

    fn sizes(&self) -> &[u32] {
        match self {
            Self::BuiltIn(data) => &data.sizes,
            Self::Own(data) => &data.sizes,
        }
    }

    /// The test samples, and the values that a request carries for one sample.
    fn extent(&self) -> (usize, usize) {
        match self {
            Self::BuiltIn(data) => (data.test.len(), data.shape.len()),
            Self::Own(data) => (data.test_samples, 1),
        }
    }

    /// `order` holds positions in the client's data.
    fn client_batches(&self, client: u32, order: Vec<u32>, batch: usize) -> Batches {
        match self {
            Self::BuiltIn(data) => {
                let (samples, rows) = data.client_rows(client, order);
                Batches::of(&samples, &rows, batch)
            }
            Self::Own(data) => Batches::own(Some(data.places[client as usize]), order, batch),
        }
    }

    fn test_batches(&self, rows: Vec<u32>) -> Batches {
        match self {
            Self::BuiltIn(data) => Batches::of(&data.test, &rows, EVALUATION_BATCH),
            Self::Own(_) => Batches::own(None, rows, EVALUATION_BATCH),
        }
    }
}

pub(crate) struct Learner {
    crew: Crew,
    settings: Settings,
    data: Data,
    summary: Summary,
    /// The part of the description that does not come from the data.
    model: Description,
    /// The most jobs in one request to a worker.
    largest_block: usize,
}

impl Learner {
    pub(crate) fn start(settings: Settings, hook: &Hook, workers: usize, gpu: Option<usize>) -> Result<Self> {
        let mut inputs = vec![hook.input()?];
        let init = settings.model.stored_tensors(&mut inputs)?.map(|(path, tensors)| Init { path, tensors });
        let mut crew = Crew::start(&settings.python, workers)?;
        let data = Data::load(&mut crew, &settings, &mut inputs)?;
        let (work, _) = settings.work(data.sizes())?;
        let crate::ClientConfig { momentum, weight_decay, proximal_mu, clip_norm, .. } = settings.client;
        let build = Request::Build {
            hook,
            seed: stream(settings.seed, Purpose::InitialWeights, [0, 0]).next_u64(),
            gpu,
            format: if let Data::BuiltIn(data) = &data { Some(Format::of(data)) } else { None },
            init,
            sgd: Sgd { momentum, weight_decay, proximal_mu, clip_norm },
            trial: data.test_batches(vec![0, 0]),
        };
        let built: Built = crew.ask_all(hook, &build)?;
        record_files(&built.files, &mut inputs)?;
        check_limits(&built).map_err(|problem| Error::Input(format!("{hook}: {problem}")))?;
        let Described { weights, constants } = crew.ask_one(&Request::Describe)?;

        let (test_samples, values) = data.extent();
        // What the user's code made counts too, since it may have read anything.
        let made = [&built.digest, &digest(bytemuck::cast_slice(data.sizes())), &settings.digest(&inputs)?];
        let summary = Summary {
            digest: digest(made.map(String::as_str).concat().as_bytes()),
            device: built.device,
            width: workers as u32,
            clients: work.len() as u32,
            parameters: weights.len() as u32,
            test_samples: test_samples as u32,
            constant_bytes: built.constant_bytes as u32,
        };
        let largest_block = BLOCK_VALUES / (values * work.iter().copied().max().unwrap_or(1) as usize);
        let Built { tensors, metrics, is_language_model, .. } = built;
        let (work, rest) = (Packed(work), Description::default());
        let model = Description { work, tensors, weights, constants, is_language_model, metrics, inputs, ..rest };
        Ok(Self { crew, settings, data, summary, model, largest_block })
    }

    /// Aligned blocks that shrink towards the end, so that the workers finish together.
    fn blocks(&self, jobs: usize) -> Vec<Range<usize>> {
        let (tree, shares) = (SumTree::<()>::new(jobs), 2 * self.crew.len() - 1);
        let from = |start: usize| {
            (start < jobs).then(|| tree.block_from(start, ((jobs - start) / shares).min(self.largest_block)))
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

    fn work(&self) -> &[u32] {
        &self.model.work
    }

    fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) -> Result<()> {
        self.crew.store(version, oldest, weights);
        Ok(())
    }

    fn train(&mut self, jobs: &[Job]) -> Result<Trained> {
        let blocks = self.blocks(jobs.len());
        let (Settings { seed, client: config, .. }, data, work) = (&self.settings, &self.data, &self.model.work);
        let size_and_batch = |job: &Job| {
            let size = data.sizes()[job.client as usize];
            (size, config.schedule(size).1 as usize)
        };
        let spell_out = |job: &Job| {
            let (size, batch) = size_and_batch(job);
            let order = local::batch_order(*seed, job, size, work[job.client as usize] as usize);
            let (samples, seed) = (data.client_batches(job.client, order, batch), local::dropout_key(*seed, job));
            messages::Job { version: job.version, weight: job.weight, rate: config.rate(job.round), seed, samples }
        };
        let report = |(job, losses): (&Job, Option<Packed<f32>>)| {
            let (size, batch) = size_and_batch(job);
            local::report(&losses?, batch, size as usize)
        };
        let tree = Mutex::new(SumTree::new(jobs.len()));
        let results = self.crew.share(&blocks, |hand, block| {
            let own = &jobs[block.clone()];
            let Summed { sum, losses } = hand.call(&Request::Train { jobs: own.iter().map(spell_out).collect() })?;
            let total =
                tree.lock().expect("another thread panicked").add_with(block.clone(), sum.0, |mut sum, other| {
                    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
                    sum
                });
            Ok((total, own.iter().zip(losses).map(report).collect::<Vec<_>>()))
        })?;
        let (totals, reports): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let sum = totals.into_iter().flatten().next().expect("the last block completes the tree");
        Ok(Trained { sum, reports: reports.concat() })
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Scores> {
        let rows: Vec<u32> = samples.map(|row| row as u32).collect();
        let batches: Vec<&[u32]> = rows.chunks(EVALUATION_BATCH).collect();
        let parts = self
            .crew
            .share(&batches, |hand, rows| score(hand, version, rows[0], self.data.test_batches(rows.to_vec())))?;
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
            let rows = probe_rows(self.data.sizes()[client as usize]);
            let scores = score(hand, version, client, self.data.client_batches(client, rows, EVALUATION_BATCH))?;
            Ok(local::mean_loss(&scores.losses) as f32)
        })?;
        Ok(Packed(losses))
    }
}

/// `key` seeds whatever the user's code draws, so that every model is scored on the same samples.
fn score(hand: &mut Hand, version: u32, key: u32, samples: Batches) -> Result<Scores> {
    hand.call(&Request::Score { version, seed: key.into(), samples })
}

fn check_limits(built: &Built) -> Result<(), String> {
    let parameters = built.tensors.iter().fold(0, |sum: usize, tensor| sum.saturating_add(tensor.elements()));
    for (count, what, limit) in [
        (parameters, "parameters to train", MAX_PARAMETERS),
        (built.constant_bytes, "bytes of frozen tensors", MAX_CONSTANT_BYTES),
        (built.metrics.len(), "metrics", MAX_METRICS),
    ] {
        if count > limit {
            return Err(format!("the model has {count} {what}, and the limit is {limit}"));
        }
    }
    let taken = built.metrics.iter().find(|name| RESERVED.contains(&name.as_str()));
    taken.map_or(Ok(()), |name| Err(format!("histories have a `{name}` already; give your metric another name")))
}

/// Adds the user's source files to the inputs, each once.
fn record_files(files: &[String], inputs: &mut Vec<Input>) -> Result<()> {
    for file in files {
        inputs.push(source_input(file.as_ref())?);
    }
    let mut seen = std::collections::BTreeSet::new();
    inputs.retain(|input| seen.insert(input.path.clone()));
    Ok(())
}
