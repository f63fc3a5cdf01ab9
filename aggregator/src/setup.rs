//! What runs and replays both do before their first round.

use crate::Experiment;
use crate::engine::{self, Engine};
use crate::resume::sampler_state;
use crate::rundir::Manifest;
use fedclock_base::{Error, Input, Result, digest};
use fedclock_profiles::{Fleet, Profiles};
use fedclock_protocol::Description;
use std::time::Instant;

pub(crate) struct Setup {
    pub(crate) engine: Engine,
    pub(crate) fleet: Fleet,
    pub(crate) manifest: Manifest,
}

impl Setup {
    /// A run that `has_checkpoint` will give its sampler that state, in place of `sampler.init`'s.
    pub(crate) fn new(
        experiment: &Experiment,
        description: &Description,
        profiles: Profiles,
        has_checkpoint: bool,
        began: Instant,
    ) -> Result<Self> {
        let mut inputs = [&description.inputs, profiles.inputs(), &experiment.sampler.inputs()?].concat();
        let fleet = profiles.into_fleet(experiment.seed, description.sizes.len(), description.weights.len());
        let names = description.client_ids.as_deref().unwrap_or_default();
        let mut engine =
            Engine::new(experiment, engine::clients(description, &fleet)?, names, fleet.availability().clone())?;
        if let Some(run) = experiment.sampler.init() {
            let unusable = |cause| Error::in_file(run, format!("sampler.init cannot start from this run: {cause}"));
            let state = sampler_state(run).map_err(unusable)?;
            if !has_checkpoint {
                engine.adopt(&state).map_err(unusable)?;
            }
            inputs.push(Input::new(run, digest(&state.bytes)));
        }
        let mut manifest = Manifest::new(experiment, began);
        let record = &mut manifest.record;
        (record.inputs, record.parameters, record.model_kbit) = (inputs, description.weights.len(), fleet.model_kbit());
        Ok(Self { engine, fleet, manifest })
    }
}
