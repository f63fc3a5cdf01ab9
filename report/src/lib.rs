//! Reads the histories of runs and draws them. It depends on the files alone, never on the code that wrote them.

mod chart;
mod history;
mod ranges;

pub use chart::accuracy_svg;
pub use history::{History, Point, Summary, read_histories};
pub use ranges::ranges_svg;
