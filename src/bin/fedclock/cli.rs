use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use fedclock_report::{Axis, Metric};
use std::path::PathBuf;

/// A fast, repeatable federated-learning simulator.
#[derive(Parser)]
#[command(name = "fedclock", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log what the learners do; twice, every round too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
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
    /// Run the clock, the profiles and the sampler without training, on a stand-in for utility
    #[command(after_help = "Example:\n  fedclock replay configs/quickstart.toml --set data.clients=1000000")]
    Replay(ExperimentArgs),
    /// Run variants of an experiment over the same seeds, and say which reaches the target sooner
    #[command(
        after_help = "Example:\n  fedclock compare configs/quickstart.toml --vary sampler.policy=random,oort --seeds 5"
    )]
    Compare(CompareArgs),
    /// Draw accuracy or loss against virtual time or rounds
    #[command(after_help = "Example:\n  fedclock plot runs/random runs/oort --target 60 --out accuracy.svg")]
    Plot(PlotArgs),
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
    #[command(after_help = "Example:\n  fedclock bench --workloads mlp,lenet --learners 1,2")]
    Bench(BenchArgs),
    /// Show what this machine can compute on, and why anything is missing
    #[command(after_help = "Example:\n  fedclock doctor")]
    Doctor,
    /// Tells `run --slurm` what this node offers.
    #[command(hide = true)]
    Node {
        #[arg(long)]
        device: Device,
        /// The learners' settings, which decide what counts as a working GPU.
        #[arg(long)]
        settings: String,
    },
}

#[derive(Args)]
pub(crate) struct ExperimentArgs {
    /// The experiment, as a TOML file
    pub(crate) config: PathBuf,
    /// Change a setting; the value is TOML, or else a bare string
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    /// Where the results go [default: a folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Device {
    /// The GPUs if they work, or else the CPU
    Auto,
    Cpu,
    Cuda,
}

/// A value as it is written on the command line.
pub(crate) fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

pub(crate) fn count() -> RangedU64ValueParser<usize> {
    (1..=1024).into()
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) experiment: ExperimentArgs,
    #[command(flatten)]
    pub(crate) compute: ComputeArgs,
    /// Inside a Slurm allocation: start learners on its nodes, and go on with the run if the job is requeued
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
    #[arg(long, default_value = "auto")]
    pub(crate) device: Device,
    /// Serve a dashboard while it runs
    #[arg(long)]
    pub(crate) web: bool,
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
    /// Inside a Slurm allocation: start learners on its nodes
    #[arg(long)]
    pub(crate) slurm: bool,
    /// Start no learners, and wait for them at this PORT on loopback, or HOST:PORT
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
    /// A file with the secret that the aggregator and its learners share [default: $FEDCLOCK_TOKEN, or else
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
    /// A setting and its values, the baseline's first; several make a grid
    #[arg(long, value_name = "KEY=A,B", required = true)]
    pub(crate) vary: Vec<String>,
    /// How many seeds each variant runs with, from the config's on
    #[arg(long, value_name = "N", default_value = "5", value_parser = count())]
    pub(crate) seeds: usize,
    /// The top-1 accuracy to reach [default: the highest that all runs reach]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub(crate) target: Option<f64>,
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
    /// Where learners connect: a PORT on loopback, or HOST:PORT. The traffic is not encrypted
    #[arg(long, value_name = "ADDR", default_value = "7070")]
    pub(crate) listen: String,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
    /// Serve a dashboard while it runs
    #[arg(long)]
    pub(crate) web: bool,
}

#[derive(Args)]
pub(crate) struct LearnerArgs {
    /// The aggregator: a PORT on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub(crate) connect: String,
    #[command(flatten)]
    pub(crate) token: TokenArgs,
    /// How long to wait for an aggregator that is not listening yet, or has gone and may be resumed
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    pub(crate) patience: u32,
    /// Clients to train side by side on a CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count())]
    pub(crate) threads: Option<usize>,
    /// What to compute on
    #[arg(long, default_value = "auto")]
    pub(crate) device: Device,
    /// Which of the visible GPUs to use, from 0 [default: the first that works]
    #[arg(long, value_name = "INDEX")]
    pub(crate) gpu: Option<usize>,
    /// Started by the aggregator, which is listening already, has chosen the device and reports this learner's errors.
    #[arg(long, hide = true)]
    pub(crate) local: bool,
}

#[derive(Args)]
pub(crate) struct PlotArgs {
    /// Run directories, comparisons, or histories: training_perf.json, or Oort's training_perf
    #[arg(required = true, value_name = "RUN_OR_HISTORY")]
    pub(crate) inputs: Vec<PathBuf>,
    /// The figure [default: plot.svg; none with --json]
    #[arg(long, value_name = "FILE.svg|png|pdf")]
    pub(crate) out: Option<PathBuf>,
    /// Mark this top-1 accuracy, and say when each run reached it
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub(crate) target: Option<f64>,
    /// What to draw
    #[arg(long, default_value = "accuracy", value_parser = metric())]
    pub(crate) metric: Metric,
    /// What to draw it against
    #[arg(long, default_value = "clock", value_parser = axis())]
    pub(crate) axis: Axis,
    /// Average each point with this many evaluations on either side
    #[arg(long, value_name = "N", default_value = "0")]
    pub(crate) smooth: u8,
    /// Print the figures as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

fn metric() -> impl TypedValueParser<Value = Metric> {
    PossibleValuesParser::new(["accuracy", "loss"])
        .map(|name| if name == "loss" { Metric::Loss } else { Metric::Accuracy })
}

fn axis() -> impl TypedValueParser<Value = Axis> {
    PossibleValuesParser::new(["clock", "rounds"]).map(|name| if name == "rounds" { Axis::Rounds } else { Axis::Clock })
}

pub(crate) fn percent(text: &str) -> Result<f64, &'static str> {
    let value = text.trim_end_matches('%').parse().ok();
    value.filter(|value| (0.0..=100.0).contains(value)).ok_or("give a percentage from 0 to 100")
}

#[derive(Args)]
pub(crate) struct BenchArgs {
    /// The models to train
    #[arg(long, value_delimiter = ',', default_value = "mlp,lenet,cnn")]
    pub(crate) workloads: Vec<Workload>,
    /// The kinds of round
    #[arg(long, value_delimiter = ',', default_value = "sync,bounded,async")]
    pub(crate) modes: Vec<Mode>,
    /// The numbers of learners [default: 1, 2, 4 and so on, up to the cores or GPUs]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = count())]
    pub(crate) learners: Vec<usize>,
    /// How often to run each case
    #[arg(long, value_name = "N", default_value = "3", value_parser = count())]
    pub(crate) trials: usize,
    /// A trial times at least this many rounds, after one to warm up
    #[arg(long, value_name = "N", default_value = "2", value_parser = count())]
    pub(crate) rounds: usize,
    /// A trial times rounds for at least this long
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub(crate) seconds: f64,
    /// What the learners compute on
    #[arg(long, default_value = "auto")]
    pub(crate) device: Device,
    /// The folder of Fashion-MNIST [default: the usual places, or else noise of its shape]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Where the results go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    Mlp,
    Lenet,
    Cnn,
    /// A convolutional model whose shapes are unlike any preset's
    Odd,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Mode {
    /// Every update is from its own round
    Sync,
    /// Updates are up to two rounds late
    Bounded,
    /// 200 clients work at all times, and updates are up to five steps late
    Async,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=600.0).contains(value)).ok_or("give a number from 0 to 600")
}
