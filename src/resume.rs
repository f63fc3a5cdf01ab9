//! The `resume` command, and which settings a run may change as it goes on.

use crate::cli::{ComputeArgs, Device, ResumeArgs};
use crate::config::Config;
use crate::learners;
use crate::progress::{plural, printable};
use crate::run::{Origin, conduct};
use fedclock_aggregator::{Experiment, Resumable};
use fedclock_base::{Error, Result};
use std::path::Path;
use toml::Value;

/// What only decides where a run ends, or how it is carried out.
const FREE: [&str; 4] = ["rounds", "stop", "checkpoint", "python"];

pub(crate) fn resume(args: &ResumeArgs, verbose: u8) -> Result<()> {
    let mut earlier = Resumable::open(&args.run)?;
    if let Some(rounds) = earlier.finished()?
        && args.set.is_empty()
        && args.rounds.is_none_or(|asked| asked == rounds)
    {
        return report_finished(&args.run, rounds);
    }
    let path = earlier.config_path();
    let sets: Vec<String> = args.set.iter().cloned().chain(args.rounds.map(|n| format!("rounds={n}"))).collect();
    let experiment = Config::load(&path, &sets)?.experiment()?;
    let then =
        earlier.checkpoint_config().map_or_else(|| Config::load(&path, &[]), |text| Config::parse(&path, text, &[]))?;
    let (mut then, mut now) = (table(&then.experiment()?), table(&experiment));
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
    conduct(&experiment, learners, Origin::Earlier(Box::new(earlier)), compute.web)
}

/// Says that there is nothing left to do, and writes the report in case the run was killed just before it could.
pub(crate) fn report_finished(dir: &Path, rounds: u32) -> Result<()> {
    fedclock_report::write_run_report(dir)?;
    crate::print(format_args!("{} has finished already, after {}", dir.display(), plural(rounds, "round")))
}

/// Fails unless the run in `dir` has just the settings of `experiment`.
pub(crate) fn check_same(dir: &Path, experiment: &Experiment) -> Result<()> {
    let stored = Config::load(&dir.join("config.toml"), &[])?.experiment()?;
    difference("", Some(&table(&stored).into()), Some(&table(experiment).into()), false).map_or(Ok(()), |change| {
        Err(Error::in_file(dir, format!("this folder holds a run with other settings: {change}; give another --out")))
    })
}

fn table(experiment: &Experiment) -> toml::Table {
    experiment.config_text.parse().expect("the config was written as TOML")
}

/// The first setting under `key` that differs. Where files `may_move`, their digests are what is compared.
fn difference(key: &str, then: Option<&Value>, now: Option<&Value>, may_move: bool) -> Option<String> {
    let is_path =
        |value: Option<&Value>| value.and_then(Value::as_str).is_some_and(|text| Path::new(text).is_absolute());
    if let (Some(Value::Table(then)), Some(Value::Table(now))) = (then, now) {
        let inner = |name: &String| difference(&format!("{key}.{name}"), then.get(name), now.get(name), may_move);
        return then.keys().chain(now.keys()).find_map(inner);
    }
    let [was, is] = [then, now].map(|value| value.map_or("unset".into(), |value| printable(&value.to_string())));
    (then != now && !(may_move && is_path(then) && is_path(now)))
        .then(|| format!("{} was {was}, and is {is}", &key[1..]))
}
