//! Has every Python worker make the model: the user's own, or the PyTorch twin of a built-in one.

use super::crew::Crew;
use super::data::Data;
use super::messages::{Built, Design, Format, Init, Request, StepSettings};
use crate::client::ClientConfig;
use crate::model::{self, Architecture, Model};
use crate::settings::Settings;
use fedclock_base::{Input, Purpose, Result, stream};
use fedclock_protocol::Packed;
use fedclock_python::Hook;
use rand::Rng as _;

/// Where the model comes from.
pub(super) enum Origin<'a> {
    /// The function in `model.python`, with the weights in `model.init` if there are any.
    Own(Hook, Option<Init<'a>>),
    /// It is built in, and this hook in `client.python` trains it.
    Twin(Hook),
}

impl<'a> Origin<'a> {
    /// Adds the files that it reads to `inputs`.
    pub(super) fn of(settings: &'a Settings, inputs: &mut Vec<Input>) -> Result<Self> {
        let Some(hook) = settings.model.hook()? else {
            return Ok(Self::Twin(settings.client.hook()?.expect("Python trains only for a model or a hook")));
        };
        inputs.push(hook.input()?);
        Ok(Self::Own(hook, settings.model.stored_tensors(inputs)?.map(|(path, tensors)| Init { path, tensors })))
    }

    /// Returns the user's code that is to blame if the model misbehaves, and the warnings of building it.
    pub(super) fn build(
        self,
        crew: &mut Crew,
        settings: &Settings,
        data: &Data,
        gpu: Option<usize>,
        inputs: &mut Vec<Input>,
    ) -> Result<(Hook, Built)> {
        let ClientConfig { momentum, weight_decay, proximal_mu, clip_norm, .. } = settings.client;
        let stepping =
            StepSettings { optimizer: settings.client.optimizer(), momentum, weight_decay, proximal_mu, clip_norm };
        let dataset = if let Data::BuiltIn(dataset) = data { Some(dataset) } else { None };
        match self {
            Self::Own(hook, init) => {
                let seed = stream(settings.seed, Purpose::InitialWeights, [0, 0]).next_u64();
                let format = dataset.map(|dataset| Format::of(dataset));
                let built = crew.ask_all(&hook, &Request::Build { hook: &hook, seed, gpu, format, init, stepping })?;
                Ok((hook, built))
            }
            Self::Twin(hook) => {
                let dataset = dataset.expect("the samples of a built-in model are gathered");
                let model = Model::new(&settings.model, model::Format::of(dataset))?;
                let saved = model.saved_weights(&settings.model, inputs)?;
                let weights = Packed(saved.unwrap_or_else(|| model.random_weights(settings.seed)));
                let design = match settings.model.architecture(dataset.classes) {
                    Architecture::Layers(layers) => Design::Layers(layers),
                    Architecture::Network(network) => Design::Preset(network),
                };
                let request =
                    Request::BuildTwin { hook: &hook, design, weights, gpu, format: Format::of(dataset), stepping };
                let built = crew.ask_all(&hook, &request)?;
                Ok((hook, built))
            }
        }
    }
}
