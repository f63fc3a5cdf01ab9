//! The native engine: the user's PyTorch model as a graph, which then trains like a built-in model.
//!
//! One worker builds the model as it would for the PyTorch engine. It traces the model, hands over the data and answers
//! for PyTorch in a comparison. Then it is stopped.

mod agreement;
mod bounds;

use super::Learner;
use super::data::Data;
use super::gather::{Gathering, Taker};
use super::messages::{Request, Traced};
use crate::model::{Format, Model};
use crate::settings::Settings;
use crate::workload::Workload;
use fedclock_base::{Error, Result, digest};
use fedclock_graph::Extent;
use std::sync::Arc;

/// The samples in the batch that the model is traced on.
const EXAMPLE_SAMPLES: usize = 3;

pub(crate) enum Tracing {
    Done(Box<Workload>),
    /// Only PyTorch can train this experiment. The reason is a whole clause.
    Refused(String),
}

/// An error is a fault that would stop the PyTorch engine too.
pub(crate) fn trace(settings: &Settings) -> Result<Tracing> {
    if let Some(hook) = settings.client.hook()? {
        return Ok(Tracing::Refused(format!("the client hook {hook} needs the model as a PyTorch module")));
    }
    let mut learner = Learner::start_quietly(settings.clone(), 1, None)?;
    let workload = match learner.workload() {
        Err(Error::Input(reason)) => return Ok(Tracing::Refused(reason)),
        workload => workload?,
    };
    let hook = settings.model.hook()?.expect("only the user's own model is traced");
    bounds::check(&workload).map_err(|problem| Error::Input(format!("{hook}: {problem}")))?;
    match agreement::check(&mut learner, &workload) {
        Err(Error::Input(reason)) => return Ok(Tracing::Refused(reason)),
        checked => checked?,
    }
    learner.log_warnings();
    Ok(Tracing::Done(Box::new(workload)))
}

impl Learner {
    /// Traces the model, and brings its data into this process.
    fn workload(&mut self) -> Result<Workload> {
        let Self { crew, settings, data, .. } = self;
        let example = data.test_batches(data.survey_rows()[..EXAMPLE_SAMPLES].to_vec());
        let trace = |extent: Extent| Request::Trace { example, extent: [extent.height, extent.width, extent.channels] };
        let (traced, dataset): (Traced, _) = match data {
            Data::BuiltIn(dataset) => (crew.ask_one(&trace(Format::of(dataset).extent()))?, dataset.clone()),
            Data::Own(own) => {
                let hook = settings.data_hook()?.expect("the user's own data has a function");
                let gathering = Gathering::begin(crew, own, hook, Taker::Traced)?;
                // Tracing is the more likely to fail, and gathering may take long.
                let traced =
                    crew.ask_one(&trace(Format { shape: gathering.shape, classes: 0, is_text: false }.extent()))?;
                (traced, Arc::new(gathering.as_divided(crew)?))
            }
        };
        let Traced { graph, frozen, version } = traced;
        // The learner's own digest covers the settings, the files and the weights.
        let made = [&self.summary.digest, &format!("{graph:?}"), &digest(bytemuck::cast_slice(&frozen))];
        let digest = digest(made.map(String::as_str).concat().as_bytes());

        let described = &self.model;
        let model = Model::of_graph(graph, described.tensors.clone(), frozen.0);
        let mut model = model.map_err(|error| Error::Input(error.to_string()))?;
        model.constants.clone_from(&described.constants);
        let initial = described.weights.to_vec();
        let mut workload =
            Workload::of_model(settings.clone(), dataset, model, Some(initial), described.inputs.clone())?;
        workload.digest = digest;
        workload.is_language_model = described.is_language_model;
        workload.traced_by = Some(version);
        Ok(workload)
    }
}
