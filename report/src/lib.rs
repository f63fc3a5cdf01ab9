//! Works out the statistics of stored runs and comparisons, and draws them: plots, reports, passports, the dashboard's
//! pages and exports.
//!
//! It reads the files through `fedclock-rundir`, and so never depends on the code that plays a run.
//!
//! - [`Comparison`] has the results of a comparison, and [`write_run_report`] writes the page of a single run.
//! - [`read_series`] and [`Figure`] plot learning curves, and [`Format`] saves them.
//! - [`Passport`] describes a run for a paper, and [`differences`] compares a run with its repetition.

mod activity;
mod board;
mod canvas;
mod comparison;
mod curves;
mod difference;
mod export;
mod html;
mod partition;
mod passport;
mod plotted;
mod ranges;
mod series;
mod statistics;
mod tensorboard;
mod timeline;
mod trace;

pub use comparison::{Comparison, write_run_report};
pub use curves::{Axis, Figure, Metric};
pub use difference::{Verdict, differences};
pub use export::Format;
pub use fedclock_rundir::{Plan, Record, Status, Variant};
pub use passport::Passport;
pub use plotted::read_series;
pub use series::{Series, Summary};
pub use tensorboard::write_tensorboard;

// These are public only for the `fedclock` command.
#[doc(hidden)]
pub use {
    board::{Board, Choice},
    partition::partition_svg,
    ranges::ranges_svg,
};
