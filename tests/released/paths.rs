//! The released items that now live in another crate than the one that exports them. cargo-semver-checks cannot follow
//! such an export, so their names and signatures are pinned here. The compiler is the check.

use fedclock_base::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

// The lints for a missing item are off for these two crates, so all their other released names are imported too.
#[expect(unused_imports)]
use {
    fedclock_aggregator::{
        CheckpointConfig, Conclusion, EvalConfig, Event, Experiment, Learners, OwnPolicy, Progress, Resumable,
        RoundConfig, ServerConfig, Stop, StopConfig, Tally, Timing, Traffic, Usage, replay, resume, run,
    },
    fedclock_report::{
        Axis, Board, Choice, Comparison, Figure, Format, Metric, Passport, Series, Summary, Verdict, differences,
        partition_svg, ranges_svg, read_series, write_run_report, write_tensorboard,
    },
};

use fedclock_aggregator::{Destination, Evaluation, folder_name};
use fedclock_report::{Plan, Record, Variant};

const fn is_plain<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
const fn is_stored<T: Serialize + DeserializeOwned>() {}
const fn is_copy<T: Copy + PartialEq>() {}
const fn is_read<T: Default + DeserializeOwned>() {}

const _: () = {
    is_plain::<Destination>();
    let _: fn(PathBuf) -> Destination = Destination::Exactly;
    let _: fn(PathBuf) -> Destination = Destination::Under;
    let _: fn(&Destination, &str, &[&str]) -> Result<PathBuf> = Destination::create;
    let _: fn(&str) -> String = folder_name;

    is_plain::<Evaluation>();
    is_copy::<Evaluation>();
    is_stored::<Evaluation>();
    let _: fn(Evaluation) -> u32 = |it| it.round;
    let _: fn(Evaluation) -> [f64; 4] = |it| [it.clock, it.top_1, it.top_5, it.loss];
    let _: fn(Evaluation) -> [Option<f64>; 2] = |it| [it.client_spread, it.client_worst_decile];

    is_plain::<Variant>();
    is_stored::<Variant>();
    let _: fn(String, Vec<String>) -> Variant = Variant::new;

    is_plain::<Plan>();
    is_stored::<Plan>();
    let _: fn(String, Vec<Variant>) -> Plan = Plan::new;
    let _: fn(&Plan, &Path) -> Result<usize> = Plan::write;
    let _: fn(&Path) -> Option<Result<()>> = Plan::settled;

    is_plain::<Record>();
    is_read::<Record>();
    let _: fn(Record) -> u32 = |it| it.rounds;
    let _: fn(&Path) -> Result<Record> = Record::read;
    let _: fn(&Record) -> bool = Record::is_running;
    let _: fn(&Record) -> bool = Record::is_whole;
    let _: fn(&Record, &Path) -> Result<Vec<String>> = Record::repeat_arguments;
    let _: fn(&Record, &Record) -> Vec<String> = Record::changes_in;
    let _: fn(&Path) -> Result<toml::Table> = Record::settings;
    let _: fn(&Path) -> Result<Vec<PathBuf>> = Record::runs_in;
};
