//! The back end of built-in and traced models. It holds their workload, and has the CPU or a GPU do the arithmetic.

use crate::backend::{Backend, Course, Scores, Trained, Trainer};
use crate::local::mean_loss;
use crate::options::LearnerOptions;
use crate::settings::Settings;
use crate::workload::Workload;
use crate::{cpu, cuda, python};
use fedclock_base::{Input, Result};
use fedclock_data::Dataset;
use fedclock_protocol::{
    Description, Findings, Order, Packed, Questions, Summary, TensorInfo, TrainerFootprint, UNLABELLED,
};
use fedclock_python::PythonConfig;
use std::ops::Range;
use std::sync::Arc;

/// Brings all the samples into this process, from a built-in source or from the user's function in `data.python`. The
/// files that were read are added to `inputs`.
pub(crate) fn load_data(settings: &Settings, inputs: &mut Vec<Input>) -> Result<Dataset> {
    let mut data = match settings.data_hook()? {
        Some(hook) => python::gather(settings, &hook, inputs)?,
        None => Dataset::load(&settings.data, settings.seed, inputs)?,
    };
    settings.data.augment.check_fits(data.shape, data.is_text)?;
    if settings.client.may_be_personal() {
        data.deal_test_samples(settings.data.seed(settings.seed), settings.data.eligible_sizes());
    }
    Ok(data)
}

pub(crate) fn load_workload(settings: Settings) -> Result<Workload> {
    let mut inputs = Vec::new();
    let data = load_data(&settings, &mut inputs)?;
    Workload::new(settings, data, inputs)
}

pub(crate) struct BuiltIn {
    workload: Arc<Workload>,
    trainer: Box<dyn Trainer>,
}

impl BuiltIn {
    /// CUDA's compiler may be found among the packages of `interpreter`.
    pub(crate) fn start(workload: Workload, interpreter: &PythonConfig, options: &LearnerOptions) -> Result<Self> {
        let workload = Arc::new(workload);
        let trainer = match options.gpu {
            Some(index) => cuda::trainer(workload.clone(), index, interpreter)?,
            None => cpu::trainer(workload.clone(), options.threads),
        };
        Ok(Self { workload, trainer })
    }
}

impl Backend for BuiltIn {
    fn summary(&self) -> Summary {
        let mut device = self.trainer.device();
        if let Some(version) = &self.workload.traced_by {
            // Another version may draw other weights and data, or trace another graph.
            device += &format!(", native engine, traced by PyTorch {version}");
        }
        Summary {
            digest: self.workload.digest.clone(),
            device,
            width: self.trainer.width() as u32,
            clients: self.workload.work.len() as u32,
            parameters: self.workload.model.parameters as u32,
            test_samples: self.workload.data.test.len() as u32,
            constant_bytes: self.workload.model.constants.iter().map(|constant| constant.bytes.len() as u32).sum(),
        }
    }

    fn footprint(&self) -> TrainerFootprint {
        self.trainer.footprint()
    }

    fn describe(&self) -> Description {
        self.workload.describe()
    }

    fn findings(&mut self, questions: Questions) -> Result<Findings> {
        self.workload.findings(questions)
    }

    fn tensors(&self) -> &[TensorInfo] {
        &self.workload.model.tensors
    }

    fn sizes(&self) -> &[u32] {
        &self.workload.data.sizes
    }

    fn work(&self) -> &[u32] {
        &self.workload.work
    }

    fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) -> Result<()> {
        self.trainer.store(version, oldest, &weights)
    }

    fn train(&mut self, orders: &[Order]) -> Result<Trained> {
        orders.iter().try_for_each(|order| self.workload.check(order))?;
        self.trainer.train(orders)
    }

    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()> {
        orders.iter().try_for_each(|order| self.workload.check(order))?;
        self.trainer.train_each(orders, course)
    }

    fn evaluate_rows(&mut self, version: u32, rows: &[u32], _: &[u8]) -> Result<Scores> {
        Ok(packed(&self.trainer.score(version, &self.workload.data.test.select(rows))?))
    }

    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Scores> {
        Ok(packed(&self.trainer.evaluate(version, samples)?))
    }

    fn probe(&mut self, version: u32, clients: &[u32]) -> Result<Packed<f32>> {
        let mut means = Vec::with_capacity(clients.len());
        for &client in clients {
            let scores = self.trainer.score(version, &self.workload.data.probe_samples(client))?;
            let losses: Vec<f32> = scores.iter().map(|&(loss, _)| loss).collect();
            means.push(mean_loss(&losses) as f32);
        }
        Ok(Packed(means))
    }
}

/// From each sample's loss and rank.
fn packed(scores: &[(f32, u8)]) -> Scores {
    let losses = scores.iter().map(|&(loss, _)| loss).collect();
    // One value of a rank marks a sample without a label. All samples have labels here, so that value is avoided.
    let ranks = scores.iter().map(|&(_, rank)| if rank == UNLABELLED { u8::MAX } else { rank }).collect();
    Scores { losses, ranks, ..Scores::default() }
}
