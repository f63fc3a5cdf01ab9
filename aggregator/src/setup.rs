//! What runs and replays both do before their first round: give each client a device, and build the round engine.

use crate::checkpoint::sampler_state;
use crate::engine::{self, Engine};
use crate::experiment::Experiment;
use fedclock_base::{Error, Input, Result, digest};
use fedclock_profiles::{Fleet, Profiles};
use fedclock_protocol::Description;
use fedclock_rundir::Record;
use std::path::Path;

/// Where the sampler's state comes from.
pub(crate) enum SamplerStart<'a> {
    /// The sampler is new, or takes the state of the run that `sampler.init` names.
    FromConfig,
    /// A checkpoint will restore it. `inputs` are those that the stored run recorded.
    FromCheckpoint { inputs: &'a [Input] },
}

/// An experiment that is ready for round 1. Nothing has been written yet.
pub(crate) struct Setup {
    pub(crate) engine: Engine,
    /// The clients' devices.
    pub(crate) fleet: Fleet,
    /// What the manifest is to say. The caller adds what it knows of the learners.
    pub(crate) record: Record,
}

impl Setup {
    pub(crate) fn new(
        experiment: &Experiment,
        description: &Description,
        profiles: Profiles,
        sampler_start: SamplerStart,
    ) -> Result<Self> {
        let mut inputs = [&description.inputs, profiles.inputs()].concat();
        let parameters = description.weights.len();
        let fleet = profiles.into_fleet(experiment.seed, description.sizes.len(), parameters);
        let clients = engine::clients(description, &fleet)?;
        let client_ids = description.client_ids.as_deref().unwrap_or_default();
        let mut engine = Engine::new(experiment, clients, client_ids, fleet.availability().clone())?;
        inputs.extend_from_slice(engine.sampler_inputs());

        if let Some(donor) = experiment.sampler.init() {
            match sampler_start {
                SamplerStart::FromConfig => inputs.push(adopt_sampler_state(&mut engine, donor)?),
                // The run that the state first came from need no longer exist. Its digest is the last of the inputs.
                SamplerStart::FromCheckpoint { inputs: recorded } => inputs.extend(recorded.last().cloned()),
            }
        }

        let mut record = Record::default();
        record.name = experiment.name.clone();
        record.seed = experiment.seed;
        record.parameters = parameters;
        record.model_kbit = fleet.model_kbit();
        record.inputs = inputs;
        Ok(Self { engine, fleet, record })
    }
}

/// Gives the engine's sampler the state that it had in the run in `donor`. Returns that state as an input.
fn adopt_sampler_state(engine: &mut Engine, donor: &Path) -> Result<Input> {
    let unusable = |cause| Error::in_file(donor, format!("sampler.init cannot start from this run: {cause}"));
    let state = sampler_state(donor).map_err(unusable)?;
    engine.adopt(&state).map_err(unusable)?;
    Ok(Input::new(donor, digest(&state.bytes)))
}
