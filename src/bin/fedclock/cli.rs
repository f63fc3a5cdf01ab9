//! The commands, and the arguments of those that run experiments. Each other command has its arguments beside its code.

use crate::arguments::{ConfigArgs, count, device, number};
use clap::{ArgAction, Args, Parser, Subcommand};
use fedclock::Device;
use std::path::PathBuf;

/// A fast, repeatable federated-learning simulator.
#[derive(Parser)]
#[command(name = "fedclock", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) style: Style,
}

/// How any command reports.
#[derive(Args, Clone, Copy)]
pub(crate) struct Style {
    /// Log what the learners do; twice, every round too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// Print progress and results as lines of JSON, for the Python package
    #[arg(long, global = true, hide = true)]
    pub(crate) events: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run an experiment on this machine
    #[command(
        after_help = "Example:\n  fedclock run configs/quickstart.toml --set sampler.policy=random --out runs/random"
    )]
    Run(RunArgs),
    /// Go on with a run that was interrupted or killed, or extend one that has finished
    #[command(after_help = "Example:\n  fedclock resume runs/quickstart-1 --rounds 400")]
    Resume(ResumeArgs),
    /// Write a config to start from
    #[command(after_help = "Example:\n  fedclock init && fedclock run fedclock.toml")]
    Init(crate::init::Args),
    /// Run an experiment with learners that are started elsewhere
    #[command(after_help = "Example:\n  fedclock aggregator configs/quickstart.toml --listen 127.0.0.1:7070")]
    Aggregator(AggregatorArgs),
    /// Train and evaluate for an aggregator
    #[command(after_help = "Example:\n  fedclock learner --connect 127.0.0.1:7070")]
    Learner(LearnerArgs),
    /// Keep a slice of the model for an aggregator that has --shards
    #[command(after_help = "Example:\n  fedclock shard --connect 127.0.0.1:7070")]
    Shard(ShardArgs),
    /// Run the clock, the profiles and the sampler without training, on a stand-in for utility
    #[command(after_help = "Example:\n  fedclock replay configs/quickstart.toml --set data.clients=1000000")]
    Replay(ExperimentArgs),
    /// Tune and run the methods of a study, or variants of an experiment, and say which reaches the target sooner
    #[command(
        after_help = "Example:\n  fedclock compare configs/quickstart.toml --vary sampler.policy=random,oort --seeds 5\n  \
                      fedclock compare configs/studies/tuned.toml"
    )]
    Compare(CompareArgs),
    /// Run several studies, and rank their methods over all of them
    League(crate::league::Args),
    /// Draw accuracy or another metric against virtual time, rounds, compute or bytes
    Plot(crate::plot::Args),
    /// Show how the data is divided among clients, before anything trains
    Data(crate::data::Args),
    /// Summarise a file of device capacity or availability, or convert it to CSV
    Profiles(crate::profiles::Args),
    /// Turn an Oort or FedScale job file into a config
    Import(crate::import::Args),
    /// Serve a dashboard of runs, finished or still going
    View(crate::view::Args),
    /// Print the record of a run, for a paper or a model card
    Passport(crate::passport::Args),
    /// Repeat a run, and say whether its bytes match
    Verify(crate::verify::Args),
    /// Hand a run's results to TensorBoard or Weights & Biases
    Export(crate::export::Args),
    /// Print the completion script of a shell
    Completions(crate::completions::Args),
    /// Measure how fast this machine runs rounds
    Bench(crate::bench::Args),
    /// Show what this machine can compute on, and why anything is missing
    #[command(after_help = "Example:\n  fedclock doctor")]
    Doctor,
    /// Tells `run --slurm` what this node offers.
    #[command(hide = true)]
    Node {
        #[arg(long, value_parser = device())]
        device: Device,
        /// The learners' settings, which decide what counts as a working GPU.
        #[arg(long)]
        settings: String,
    },
}

#[derive(Args)]
pub(crate) struct ExperimentArgs {
    #[command(flatten)]
    pub(crate) config: ConfigArgs,
    /// Where the results go [default: a folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) experiment: ExperimentArgs,
    #[command(flatten)]
    pub(crate) compute: ComputeArgs,
    #[command(flatten)]
    pub(crate) sharding: ShardingArgs,
    /// Inside a Slurm allocation: start learners and shards on its nodes, and go on with the run if the job is requeued
    #[arg(long)]
    pub(crate) slurm: bool,
}

#[derive(Args)]
pub(crate) struct ComputeArgs {
    /// Learner processes, which share the cores or GPUs; no result depends on it [default: 1, or one for each GPU]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) learners: Option<usize>,
    /// Threads for each learner; no result depends on it [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) threads: Option<usize>,
    /// What the learners compute on
    #[arg(long, default_value = "auto", value_parser = device())]
    pub(crate) device: Device,
    /// Serve a dashboard while it runs
    #[arg(long)]
    pub(crate) web: bool,
}

#[derive(Args)]
pub(crate) struct ShardingArgs {
    /// Processes that each keep a slice of the model; no result depends on it. A single one is part of the aggregator
    #[arg(long, value_name = "N", default_value = "1", value_parser = count())]
    pub(crate) shards: usize,
}

impl ShardingArgs {
    /// The flag as a later command would repeat it, with a space in front.
    pub(crate) fn as_flag(&self) -> String {
        if self.shards > 1 { format!(" --shards {}", self.shards) } else { String::new() }
    }
}

#[derive(Args)]
pub(crate) struct ResumeArgs {
    /// The run directory
    pub(crate) run: PathBuf,
    /// Run to this many rounds in all
    #[arg(long, value_name = "N")]
    pub(crate) rounds: Option<u32>,
    /// Change a setting under [stop] or [checkpoint], or the path of a file that has moved
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    #[command(flatten)]
    pub(crate) compute: ComputeArgs,
    #[command(flatten)]
    pub(crate) sharding: ShardingArgs,
    /// Inside a Slurm allocation: start learners and shards on its nodes
    #[arg(long)]
    pub(crate) slurm: bool,
    /// Start no learners or shards, and wait for them at this PORT on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["learners", "threads", "device", "slurm"])]
    pub(crate) listen: Option<String>,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
    /// Go on although an input file or the kind of processor has changed; the run will not repeat to the byte
    #[arg(long)]
    pub(crate) accept_changes: bool,
}

#[derive(Args)]
pub(crate) struct TokenArgs {
    /// A file with the secret that the aggregator, its learners and its shards share [default: $FEDCLOCK_TOKEN, or else
    /// fedclock/token in your config folder, which is made if it is missing]
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct CompareArgs {
    #[command(flatten)]
    pub(crate) experiment: ExperimentArgs,
    #[command(flatten)]
    pub(crate) compute: ComputeArgs,
    /// A setting and its values, the baseline's first; several make a grid, also with the config's [methods]
    #[arg(long, value_name = "KEY=A,B")]
    pub(crate) vary: Vec<String>,
    /// How many seeds each variant runs with, from the config's on [default: study.seeds, or 5]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) seeds: Option<usize>,
    /// The value of the metric to reach; an accuracy is in percent [default: study.target, or the best that all reach]
    #[arg(long, value_name = "VALUE", value_parser = number, allow_negative_numbers = true)]
    pub(crate) target: Option<f64>,
    /// What to compare by: top_1, top_5, loss, perplexity or a metric of your model [default: study.metric, or top_1]
    #[arg(long, value_name = "NAME")]
    pub(crate) metric: Option<String>,
    /// Submit the runs to Slurm as a job array, wait for it, and gather the results
    #[arg(long)]
    pub(crate) slurm: bool,
    /// An option for sbatch, such as --sbatch=--time=2:00:00
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    pub(crate) sbatch: Vec<String>,
}

#[derive(Args)]
pub(crate) struct AggregatorArgs {
    #[command(flatten)]
    pub(crate) experiment: ExperimentArgs,
    /// Where learners and shards connect: a PORT on loopback, or HOST:PORT. Links to other machines are encrypted
    #[arg(long, value_name = "ADDR", default_value = "7070")]
    pub(crate) listen: String,
    #[command(flatten)]
    pub(crate) sharding: ShardingArgs,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
    /// Serve a dashboard while it runs
    #[arg(long)]
    pub(crate) web: bool,
}

/// How a learner or a shard finds its aggregator.
#[derive(Args)]
pub(crate) struct JoinArgs {
    /// The aggregator: a PORT on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub(crate) connect: String,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
    /// How long to wait for an aggregator that is not listening yet, or has gone and may be resumed
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    pub(crate) patience: u32,
}

#[derive(Args)]
pub(crate) struct LearnerArgs {
    #[command(flatten)]
    pub(crate) join: JoinArgs,
    /// Clients to train side by side on a CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) threads: Option<usize>,
    /// What to compute on
    #[arg(long, default_value = "auto", value_parser = device())]
    pub(crate) device: Device,
    /// Which of the visible GPUs to use, from 0 [default: the first that works]
    #[arg(long, value_name = "INDEX")]
    pub(crate) gpu: Option<usize>,
    /// Started by the aggregator, which is listening already, has chosen the device and reports this learner's errors.
    #[arg(long, hide = true)]
    pub(crate) local: bool,
}

#[derive(Args)]
pub(crate) struct ShardArgs {
    #[command(flatten)]
    pub(crate) join: JoinArgs,
    /// Where learners connect to this shard, as HOST:PORT [default: any free port, at the address that reaches the
    /// aggregator]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Started by the aggregator, which is listening already and reports the loss of this shard.
    #[arg(long, hide = true)]
    pub(crate) local: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_help_page_has_an_example_that_parses() {
        let mut pages: Vec<_> = Cli::command().get_subcommands().map(|page| (String::new(), page.clone())).collect();
        pages.retain(|(_, page)| !page.is_hide_set());
        while let Some((parents, page)) = pages.pop() {
            let name = format!("{parents}{} ", page.get_name());
            let help = page.get_after_help().map(ToString::to_string).unwrap_or_default();
            let commands = help
                .lines()
                .filter(|line| line.starts_with("  "))
                .flat_map(|line| line.split(['&', '|', '>', '(', ')', '#']));
            let examples: Vec<_> =
                commands.filter_map(|command| Some(&command[command.find("fedclock ")?..])).collect();
            assert!(examples.iter().any(|line| format!("{line} ").starts_with(&format!("fedclock {name}"))), "{name}");
            for line in examples {
                Cli::command()
                    .try_get_matches_from(shlex::split(line).unwrap())
                    .unwrap_or_else(|error| panic!("{line}: {error}"));
            }
            pages.extend(page.get_subcommands().map(|child| (name.clone(), child.clone())));
        }
    }
}
