//! The `resume` command, and which settings a run may change as it goes on.

use crate::cli::{ComputeArgs, Device, ResumeArgs};
use crate::config::Config;
use crate::learners;
use crate::progress::{plural, printable};
use crate::run::{Origin, conduct, slurm_flag};
use fedclock_aggregator::{Experiment, Resumable};
use fedclock_base::{Error, Result};
use std::path::Path;
use toml::Value;

/// Where a run ends, and its interpreter, whose PyTorch the device's name covers.
const FREE: [&str; 3] = ["rounds", "stop", "python"];

pub(crate) fn resume(args: &ResumeArgs, verbose: u8) -> Result<()> {
    let mut earlier = Resumable::open(&args.run)?;
    let path = earlier.config_path();
    let sets: Vec<String> = args.set.iter().cloned().chain(args.rounds.map(|n| format!("rounds={n}"))).collect();
    let (stored, experiment) = (Config::load(&path, &[])?.experiment()?, Config::load(&path, &sets)?.experiment()?);
    let checkpointed = earlier.checkpoint_config().map(|text| Config::parse(&path, text, &[])?.experiment());
    let [mut then, mut now] = [&checkpointed.transpose()?.unwrap_or(stored), &experiment].map(decisive);
    if let Some(rounds) = earlier.finished()?
        && (then == now || sets.is_empty())
    {
        return report_finished(&args.run, rounds);
    }
    [&mut then, &mut now].into_iter().for_each(|settings| settings.retain(|key, _| !FREE.contains(&key)));
    if let Some(change) = difference("", Some(&then.into()), Some(&now.into()), true) {
        let advice = "only rounds, [stop], [checkpoint] and the paths of moved files may change";
        return Err(Error::in_file(&path, format!("cannot resume: {change}; {advice}")));
    }
    if args.accept_changes {
        earlier.accept_changes();
    }
    // A run that began on a CPU stays there, also where it finds a GPU.
    let stays = args.compute.device == Device::Auto && earlier.device().is_some_and(|device| device.contains("cpu"));
    let compute = ComputeArgs { device: if stays { Device::Cpu } else { args.compute.device }, ..args.compute };
    let learners = match &args.listen {
        Some(address) => learners::awaited(address, &args.token)?,
        None => learners::started(&compute, args.slurm, &experiment, verbose)?,
    };
    let again = args.listen.as_ref().map_or(slurm_flag(args.slurm), |address| format!(" --listen {address}"));
    conduct(&experiment, learners, Origin::Earlier(Box::new(earlier)), compute.web, &again)
}

/// Says that there is nothing left to do, and writes the report in case the run was killed just before it could.
pub(crate) fn report_finished(dir: &Path, rounds: u32) -> Result<()> {
    fedclock_report::write_run_report(dir)?;
    crate::print(format_args!("{} has finished already, after {}", dir.display(), plural(rounds, "round")))
}

/// Fails unless the run in `dir` has the settings of `experiment`.
pub(crate) fn check_same(dir: &Path, experiment: &Experiment) -> Result<()> {
    let stored = Config::load(&dir.join("config.toml"), &[])?.experiment()?;
    difference("", Some(&decisive(&stored).into()), Some(&decisive(experiment).into()), false).map_or(
        Ok(()),
        |change| {
            Err(Error::in_file(
                dir,
                format!("this folder holds a run with other settings: {change}; give another --out"),
            ))
        },
    )
}

/// The settings without those of the wall clock, on which no result depends.
pub(crate) fn decisive(experiment: &Experiment) -> toml::Table {
    let mut settings: toml::Table = experiment.config_text.parse().expect("the config was written as TOML");
    settings.remove("checkpoint");
    settings.get_mut("stop").and_then(Value::as_table_mut).map(|stop| stop.remove("wall_s"));
    settings
}

/// The first setting under `key` that differs. Where files `may_move`, their digests are what is compared.
fn difference(key: &str, then: Option<&Value>, now: Option<&Value>, may_move: bool) -> Option<String> {
    // For a path, the Python function that follows it, or else nothing.
    let suffix = |value: Option<&Value>| {
        let path = value?.as_str().filter(|text| Path::new(text).is_absolute())?;
        Some(path.rsplit_once(".py:").map_or("", |(_, function)| function).to_owned())
    };
    if let (Some(Value::Table(then)), Some(Value::Table(now))) = (then, now) {
        let inner = |name: &String| difference(&format!("{key}.{name}"), then.get(name), now.get(name), may_move);
        return then.keys().chain(now.keys()).find_map(inner);
    }
    let [was, is] = [then, now].map(|value| value.map_or("unset".into(), |value| printable(&value.to_string())));
    (then != now && !(may_move && suffix(then).is_some() && suffix(then) == suffix(now)))
        .then(|| format!("{} was {was}, and is {is}", &key[1..]))
}
