//! Starting a new run, or reopening a stored one. All that can be refused is checked before any file is written.

use super::recorder::{Folder, Recorder};
use super::state::{Opening, Run, State};
use crate::changes::Programs;
use crate::checkpoint::Checkpoint;
use crate::engine::Engine;
use crate::evaluation::{Evaluator, Measures, unused_in_evaluation};
use crate::experiment::Experiment;
use crate::method::Method;
use crate::model::Model;
use crate::pool::{Floats, Pool, Survey};
use crate::resume::Resumable;
use crate::setup::{SamplerStart, Setup};
use crate::shard::Duties;
use crate::tables::write_clients;
use fedclock_base::{Error, Invalid, Result, VirtualTime};
use fedclock_profiles::Profiles;
use fedclock_protocol::{Description, Findings};
use fedclock_rundir::files::{BY_CLASS, BY_CLIENT, CONFIG, REPORT};
use fedclock_rundir::{Checkpoints, Destination, History, Labels, ManifestWriter, Marks, RunDir, Task};
use std::time::Instant;

/// Whether a run is new, or goes on from a stored one.
pub(super) enum Origin<'a> {
    New(&'a Destination),
    Stored(Box<Resumable>),
}

/// Opens a run, which then needs only [`Run::load`]. `survey` is what the learners of `pool` have loaded.
pub(super) fn start<'a>(
    experiment: &'a Experiment,
    pool: &'a mut Pool,
    survey: Survey,
    profiles: Profiles,
    origin: Origin,
    began: Instant,
) -> Result<(Run<'a>, Opening)> {
    let Survey { summary, description, findings } = survey;
    if let Some(fallback) = &findings.fallback {
        // It quotes the user's code, which must not drive their terminal.
        tracing::warn!("{}", fallback.replace(|letter: char| letter.is_control() && letter != '\n', " "));
    }
    let measures = Measures::new(&description, &findings);
    let mut unused = unused_in_evaluation(&description, &findings);
    unused.merge(experiment.despite_plans(findings.unused.clone()));
    experiment.warn_of(&unused);
    check_target(experiment, &measures, &origin)?;

    let sampler_start = match &origin {
        Origin::New(_) => SamplerStart::FromConfig,
        Origin::Stored(stored) => stored.sampler_start(),
    };
    let Setup { mut engine, mut record } = Setup::new(experiment, &description, &findings, profiles, sampler_start)?;
    let mut method = Method::new(experiment, &description, &findings, engine.world().attackers.clone())?;
    record.inputs.extend_from_slice(method.rule_inputs());
    record.privacy = method.noise();
    record.device = summary.device;
    record.learners = pool.learners();
    record.unused_settings = unused;
    let manifest = ManifestWriter::new(record, began);
    let config = experiment.recorded_config()?;

    let mut following = None;
    let (mut folder, mut checkpoint) = match origin {
        Origin::New(destination) => {
            method.check_disk(destination.folder())?;
            let dir = RunDir::create(destination, &experiment.name, &config)?;
            (Folder { checkpoints: Checkpoints::of(dir.path()), dir, manifest }, None)
        }
        Origin::Stored(mut stored) => {
            following = stored.floats.take();
            reopen(*stored, experiment, &description, manifest, &mut engine, &mut method)?
        }
    };
    let states = checkpoint.as_ref().map(|checkpoint| checkpoint.method.states.clone());
    method.move_into(folder.dir.path(), states.unwrap_or_default());
    write_opening_files(&mut folder, &config, checkpoint.as_ref())?;
    write_clients(&folder.dir, &description, engine.world())?;

    let history = History { labels: history_labels(experiment, &description), points: Vec::new() };
    let Description { weights, tensors, constants, test_clients, client_ids, .. } = description;
    let no_marks = Marks::default();
    let marks = checkpoint.as_ref().map_or(&no_marks, |checkpoint| &checkpoint.marks);
    let recorder = Recorder::open(folder, history, client_ids, &engine, marks)?;
    let Findings { is_personal, test_set, local_tensors, .. } = findings;
    let duties = Duties {
        server: experiment.server.for_shards(),
        round: experiment.round_in_effect(),
        momentum: experiment.stages()?.client.momentum(),
        tensors: tensors.clone(),
        local_tensors,
    };
    let floats: Box<dyn Floats> = match checkpoint.as_mut().zip(following) {
        Some((checkpoint, following)) => checkpoint.take_floats(following),
        None => Box::new(weights.0.into_iter()),
    };
    let state = State::new(engine, method, Model { tensors, constants });
    let evaluator = Evaluator { measures, test_clients: test_clients.0, is_personal, test_set };
    Ok((Run { experiment, pool, evaluator, state, recorder }, Opening { duties, checkpoint, floats }))
}

/// Holds `stop.top_1` against what can be measured of this model.
fn check_target(experiment: &Experiment, measures: &Measures, origin: &Origin) -> Result<()> {
    let Some(target) = experiment.stop.top_1 else { return Ok(()) };
    if !measures.has_top_1() {
        let problem = "can never be reached, since this model has no top-1 accuracy; remove it, or let the model's \
                       `metrics` return a `top_1` in percent";
        let error = Error::from(Invalid::new("stop.top_1", problem));
        match origin {
            Origin::New(_) => return Err(error),
            // An older build began such runs, and they must be able to go on.
            Origin::Stored(_) => tracing::warn!("{error}"),
        }
    } else if target < 1.0 {
        tracing::warn!("stop.top_1 is in percent, so {target} means {target}%");
    }
    Ok(())
}

/// Checks that a stored run may go on, and puts `engine` and `method` back to where its checkpoint stood. Returns the
/// run's folder, and that checkpoint if there is one.
fn reopen(
    stored: Resumable,
    experiment: &Experiment,
    description: &Description,
    mut manifest: ManifestWriter,
    engine: &mut Engine,
    method: &mut Method,
) -> Result<(Folder, Option<Checkpoint>)> {
    let programs =
        Programs { learner: &description.inputs, policy: engine.sampler_inputs(), rule: method.rule_inputs() };
    let new_changes = stored.check_changes(experiment, &manifest, programs)?;
    let earlier = stored.record.clone().unwrap_or_default();

    // A run that starts again keeps nothing that the changes could have touched, so its manifest lists none.
    let mut changes = Vec::new();
    if let Some(checkpoint) = &stored.checkpoint {
        engine.restore(&checkpoint.engine).map_err(|cause| stored.refusal(cause))?;
        method.restore(&checkpoint.method).map_err(|cause| stored.refusal(cause))?;
        changes.clone_from(&earlier.changes);
        for change in new_changes {
            tracing::warn!("going on, though {change}");
            changes.push(format!("after round {}: {change}", checkpoint.round));
        }
    } else if earlier.rounds > 0 {
        tracing::warn!("there is no checkpoint to go on from, so the run starts again at round 0");
    }
    manifest.follow(&earlier, changes);
    Ok((Folder { dir: stored.dir, checkpoints: stored.checkpoints, manifest }, stored.checkpoint))
}

/// Makes the folder say that the run is going, from `checkpoint` or from round 0.
fn write_opening_files(folder: &mut Folder, config: &str, checkpoint: Option<&Checkpoint>) -> Result<()> {
    // An earlier report tells how the run ended, which stops being true now.
    folder.dir.remove(REPORT);
    // The manifest goes first: once it no longer says "finished", a crash at any later point is mended by a resume.
    let round = checkpoint.map_or(0, |checkpoint| checkpoint.round);
    let clock = checkpoint.map_or(VirtualTime::ZERO, |checkpoint| checkpoint.clocks.last);
    folder.manifest.write(&folder.dir, round, clock)?;
    // These are of the model that the run ended with before.
    folder.dir.remove(BY_CLASS);
    folder.dir.remove(BY_CLIENT);
    folder.dir.write(CONFIG, config)
}

fn history_labels(experiment: &Experiment, description: &Description) -> Labels {
    Labels {
        data_set: experiment.data_set.clone(),
        model: experiment.model.clone(),
        policy: experiment.policy_name().into(),
        optimizer: experiment.server.optimizer_name().into(),
        task: if description.is_language_model { Task::Language } else { Task::Other },
    }
}
