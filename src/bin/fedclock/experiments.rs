//! The commands that run experiments. Each turns its arguments into one call of the library, and shows what happens.

use crate::cli::{
    AggregatorArgs, CompareArgs, ComputeArgs, ExperimentArgs, LearnerArgs, ResumeArgs, RunArgs, ShardArgs, Style,
};
use crate::display::{Display, Events, Text};
use crate::output::note;
use crate::signals::{ignore_termination, on_signal};
use crate::view::{self, Dashboard};
use fedclock::internal::{LearnerCommand, Placement, ShardCommand, quoted, run_or_resume};
use fedclock::{CancellationToken, Config, Error, Event, Options, Result, Resumed, Run, Stop, Study};
use std::path::Path;
use std::time::Duration;

pub(crate) fn run(args: &RunArgs, style: Style) -> Result<()> {
    let config = args.experiment.config.load()?;
    let mut watcher = Watcher::new(style, args.compute.web)?;
    let options = with_compute(watcher.options(args.experiment.out.as_deref()), &args.compute);
    let options = options.shards(args.sharding.shards);
    let flags = args.sharding.as_flag();
    if args.slurm {
        let result = run_or_resume(&config, options.placement(on_slurm(style, &[])));
        watcher.end_resume(result, &format!(" --slurm{flags}"))
    } else {
        let result = fedclock::run(&config, options.placement(on_this_machine(style)));
        watcher.end_run(result.map(drop), &flags)
    }
}

pub(crate) fn aggregator(args: &AggregatorArgs, style: Style) -> Result<()> {
    let config = args.experiment.config.load()?;
    let mut watcher = Watcher::new(style, args.web)?;
    let placement = Placement::Elsewhere { address: args.listen.clone(), token_file: args.token.token_file.clone() };
    let options = watcher.options(args.experiment.out.as_deref()).shards(args.sharding.shards);
    let result = fedclock::run(&config, options.placement(placement));
    watcher.end_run(result.map(drop), &format!(" --listen {}{}", args.listen, args.sharding.as_flag()))
}

pub(crate) fn resume(args: &ResumeArgs, style: Style) -> Result<()> {
    let mut config = Config::of_run(&args.run)?.with_changes(&args.set);
    if let Some(rounds) = args.rounds {
        config = config.set("rounds", rounds);
    }
    let (placement, flags) = match &args.listen {
        Some(address) => {
            let placement =
                Placement::Elsewhere { address: address.clone(), token_file: args.token.token_file.clone() };
            (placement, format!(" --listen {address}"))
        }
        None if args.slurm => (on_slurm(style, &[]), " --slurm".into()),
        None => (on_this_machine(style), String::new()),
    };
    let mut watcher = Watcher::new(style, args.compute.web)?;
    let mut options =
        with_compute(watcher.options(None), &args.compute).shards(args.sharding.shards).placement(placement);
    if args.accept_changes {
        options = options.accept_changes();
    }
    let result = fedclock::resume(&args.run, &config, options);
    watcher.end_resume(result, &(flags + &args.sharding.as_flag()))
}

pub(crate) fn replay(args: &ExperimentArgs, style: Style) -> Result<()> {
    let config = args.config.load()?;
    let mut watcher = Watcher::new(style, false)?;
    let run = fedclock::replay(&config, watcher.options(args.out.as_deref()))?;
    if run.stop == Stop::Cancelled {
        return Err(Error::Run(format!("the run was interrupted. The rounds so far are in {}", run.dir.display())));
    }
    watcher.printed
}

pub(crate) fn compare(args: &CompareArgs, style: Style) -> Result<()> {
    let config = args.experiment.config.load()?;
    let mut study = Study::new();
    for written in &args.vary {
        study = study.vary_as_written(written)?;
    }
    if let Some(seeds) = args.seeds {
        study = study.seeds(seeds);
    }
    if let Some(value) = args.target {
        study = study.target(value);
    }
    if let Some(name) = &args.metric {
        study = study.metric(name);
    }
    let placement = if args.slurm { on_slurm(style, &args.sbatch) } else { on_this_machine(style) };
    let mut watcher = Watcher::new(style, args.compute.web)?;
    let options = with_compute(watcher.options(args.experiment.out.as_deref()), &args.compute);
    fedclock::compare(&config, &study, options.placement(placement))?;
    watcher.printed
}

pub(crate) fn learner(args: &LearnerArgs) -> Result<()> {
    let learner = LearnerCommand {
        address: args.join.connect.clone(),
        token_file: args.join.token.token_file.clone(),
        threads: args.threads,
        device: args.device,
        gpu: args.gpu,
        patience: Duration::from_secs(args.join.patience.into()),
        is_local: args.local,
    };
    learner.serve()
}

pub(crate) fn shard(args: &ShardArgs) -> Result<()> {
    if args.local {
        ignore_termination()?;
    }
    let shard = ShardCommand {
        address: args.join.connect.clone(),
        listen: args.listen.clone(),
        token_file: args.join.token.token_file.clone(),
        patience: Duration::from_secs(args.join.patience.into()),
        is_local: args.local,
    };
    shard.serve()
}

fn on_this_machine(style: Style) -> Placement {
    Placement::Processes { verbose: style.verbose }
}

fn on_slurm(style: Style, sbatch: &[String]) -> Placement {
    Placement::Slurm { verbose: style.verbose, sbatch: sbatch.to_vec() }
}

fn with_compute<'a>(mut options: Options<'a>, args: &ComputeArgs) -> Options<'a> {
    if let Some(count) = args.learners {
        options = options.learners(count);
    }
    if let Some(count) = args.threads {
        options = options.threads(count);
    }
    options.device(args.device)
}

/// Follows one call of the library. It shows the progress and the summary, and serves the dashboard if that is wanted.
struct Watcher {
    display: Box<dyn Display>,
    cancel: CancellationToken,
    web: Web,
    is_comparison: bool,
    /// The run, once it has ended. It is kept since the call returns only an error for one that failed.
    ended: Option<Run>,
    /// Whether the summary could be printed.
    printed: Result<()>,
}

enum Web {
    Off,
    /// `--web` was given, and the folder to serve does not exist yet.
    Wanted,
    Serving {
        _dashboard: Dashboard,
    },
}

impl Watcher {
    fn new(style: Style, web: bool) -> Result<Self> {
        let cancel = on_signal()?;
        let display: Box<dyn Display> =
            if style.events { Box::new(Events::new(cancel.clone())) } else { Box::new(Text::default()) };
        let web = if web { Web::Wanted } else { Web::Off };
        Ok(Self { display, cancel, web, is_comparison: false, ended: None, printed: Ok(()) })
    }

    /// Options that report to this watcher, and that stop on a signal.
    fn options(&mut self, out: Option<&Path>) -> Options<'_> {
        let options = Options::new().cancel_on(self.cancel.clone()).on_event(|event| self.see(event));
        match out {
            Some(out) => options.out(out),
            None => options,
        }
    }

    fn see(&mut self, event: Event) {
        match event {
            Event::RunStarted { dir, .. } => self.serve(dir),
            Event::ComparisonStarted { dir, .. } => {
                self.is_comparison = true;
                self.serve(dir);
            }
            _ => {}
        }
        self.display.show(event);
        match event {
            Event::RunEnded(run) if !self.is_comparison => {
                self.printed = self.display.show_result(&run.dir, &run.to_string());
                self.ended = Some(run.clone());
            }
            Event::ComparisonEnded(comparison) => {
                self.printed = self.display.show_result(&comparison.dir, &comparison.to_string());
            }
            _ => {}
        }
    }

    fn serve(&mut self, dir: &Path) {
        if !matches!(self.web, Web::Wanted) {
            return;
        }
        self.web = match view::spawn(dir) {
            Ok(dashboard) => Web::Serving { _dashboard: dashboard },
            Err(error) => {
                tracing::warn!("no dashboard: {error}");
                Web::Off
            }
        };
    }

    /// The command's result, with advice on how to resume a run that did not finish. `flags` are those that `resume`
    /// would need.
    fn end_run(self, result: Result<()>, flags: &str) -> Result<()> {
        let Some(run) = &self.ended else { return result };
        let advice = format!("To go on: fedclock resume {}{flags}", quoted(&run.dir));
        match &run.stop {
            Stop::Failed(reason) => return Err(Error::Run(format!("{reason}\n{advice}"))),
            Stop::Cancelled => return Err(Error::Run(format!("the run was interrupted. {advice}"))),
            Stop::Wall => note(advice),
            _ => {}
        }
        result.and(self.printed)
    }

    /// As [`Self::end_run`], for a run that may have finished already.
    fn end_resume(mut self, result: Result<Resumed>, flags: &str) -> Result<()> {
        match &result {
            Ok(finished @ Resumed::AlreadyFinished { dir, .. }) => self.display.show_result(dir, &finished.to_string()),
            _ => self.end_run(result.map(drop), flags),
        }
    }
}
