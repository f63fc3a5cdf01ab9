//! What runs and replays both do before their first round: give each client a device, and build the round engine.

use crate::changes::data_files;
use crate::checkpoint::sampler_state;
use crate::engine::{Engine, World};
use crate::experiment::Experiment;
use fedclock_base::{Error, Input, Invalid, Result, digest};
use fedclock_profiles::{Fleet, Profiles};
use fedclock_protocol::{Description, Findings};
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
    /// What the manifest is to say. The caller adds what it knows of the learners.
    pub(crate) record: Record,
}

impl Setup {
    pub(crate) fn new(
        experiment: &Experiment,
        description: &Description,
        findings: &Findings,
        profiles: Profiles,
        sampler_start: SamplerStart,
    ) -> Result<Self> {
        let mut inputs = [&description.inputs, profiles.inputs()].concat();
        let parameters = description.weights.len();
        let mut fleet = profiles.into_fleet(experiment.seed, description.sizes.len(), parameters);
        fit_to_model_and_data(&mut fleet, experiment, description, findings)?;
        let availability = fleet.availability().clone();
        let world = World::new(experiment, description, findings, fleet)?;
        let mut engine = Engine::new(experiment, world, availability)?;
        inputs.extend_from_slice(engine.sampler_inputs());

        if let Some(donor) = experiment.sampler.init() {
            match sampler_start {
                SamplerStart::FromConfig => inputs.push(adopt_sampler_state(&mut engine, donor)?),
                // The run that the state first came from need no longer exist. Its digest is the last input that is no code.
                SamplerStart::FromCheckpoint { inputs: recorded } => inputs.extend(data_files(recorded).pop().cloned()),
            }
        }

        let mut record = Record::default();
        record.name = experiment.name.clone();
        record.seed = experiment.seed;
        record.parameters = parameters;
        record.model_kbit = engine.world().fleet.model_kbit();
        record.inputs = inputs;
        Ok(Self { engine, record })
    }
}

/// Applies `profiles.reference_mflop` and `profiles.correlation`.
fn fit_to_model_and_data(
    fleet: &mut Fleet,
    experiment: &Experiment,
    description: &Description,
    findings: &Findings,
) -> Result<()> {
    let unanswered = |key| Invalid::new(key, "needs more than a description of the data; use `fedclock::replay`");
    if experiment.profiles.needs_model_cost() {
        let forward_mflop = findings.forward_mflop.ok_or_else(|| unanswered("profiles.reference_mflop"))?;
        tracing::info!("the model's forward pass costs {forward_mflop} MFLOP for each sample");
        fleet.scale_to_model(forward_mflop);
    }
    if experiment.profiles.needs_labels() {
        if findings.mean_labels.len() != description.work.len() {
            return Err(unanswered("profiles.correlation").into());
        }
        // A client that is never sampled keeps its device, so that the correlation holds among those that are.
        let label_if_eligible = |(&label, &work): (&f32, &u32)| if work > 0 { label } else { f32::NAN };
        let labels: Vec<f32> =
            findings.mean_labels.iter().zip(description.work.iter()).map(label_if_eligible).collect();
        let mut work: Vec<u32> = description.work.iter().copied().filter(|&work| work > 0).collect();
        work.sort_unstable();
        let median_work = work.get(work.len() / 2).copied().unwrap_or(0);
        fleet.correlate(&labels, median_work)?;
    }
    Ok(())
}

/// Gives the engine's sampler the state that it had in the run in `donor`. Returns that state as an input.
fn adopt_sampler_state(engine: &mut Engine, donor: &Path) -> Result<Input> {
    let unusable = |cause| Error::in_file(donor, format!("sampler.init cannot start from this run: {cause}"));
    let state = sampler_state(donor).map_err(unusable)?;
    engine.adopt(&state).map_err(unusable)?;
    Ok(Input::new(donor, digest(&state.bytes)))
}
