//! Reads runs and comparisons, works out their statistics and draws them. It depends on the files alone, never on the
//! code that wrote them.

mod activity;
mod canvas;
mod comparison;
mod curves;
mod export;
mod history;
mod page;
mod ranges;
mod statistics;

pub use comparison::{Comparison, Plan, Variant};
pub use curves::{Axis, Figure, Metric};
pub use export::Format;
pub use history::{Series, Summary, read_series};
pub use page::write_run_report;
pub use ranges::ranges_svg;
