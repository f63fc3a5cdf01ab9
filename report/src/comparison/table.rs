//! A comparison's table for people: which columns it has, in which units, and how they are rounded.

use super::figures::VariantFigures;
use super::runs::Runs;
use crate::statistics::Estimate;
use fedclock_base::VirtualTime;

/// The cell of a figure that cannot be computed.
const ABSENT: &str = "–";

/// A heading, and the way to fill a variant's cell under it.
struct Column {
    heading: String,
    cell: Box<dyn Fn(&VariantFigures) -> String>,
}

impl Column {
    fn new(heading: impl Into<String>, cell: impl Fn(&VariantFigures) -> String + 'static) -> Self {
        Self { heading: heading.into(), cell: Box::new(cell) }
    }
}

/// A row of headings, and then a row for each variant.
pub(super) fn table(runs: &Runs, variants: &[VariantFigures]) -> Vec<Vec<String>> {
    let mut columns = vec![Column::new("variant", |variant| variant.label.clone())];
    if runs.target.percent().is_some() {
        columns.extend(target_columns(variants));
    }
    if runs.lack_accuracy() {
        columns.push(Column::new("final loss", |variant| number(variant.final_loss, 1.0, 4)));
    } else {
        columns.push(Column::new("final top-1", |variant| number(variant.final_top_1, 1.0, 2)));
    }
    if variants.iter().any(|variant| variant.epsilon.is_some()) {
        // Rounding must not claim more than holds.
        let rounded_up = |epsilon: f64| (epsilon * 100.0).ceil() / 100.0;
        columns.push(Column::new("ε", move |variant| number(variant.epsilon.map(rounded_up), 1.0, 2)));
    }
    columns.extend(cost_columns(variants));

    let mut rows = vec![columns.iter().map(|column| column.heading.clone()).collect()];
    for variant in variants {
        rows.push(columns.iter().map(|column| (column.cell)(variant)).collect());
    }
    rows
}

/// How soon each variant reached the target.
fn target_columns(variants: &[VariantFigures]) -> Vec<Column> {
    let (unit_s, unit) = time_unit(variants.iter().filter_map(|variant| Some(variant.clock_to_target?.mean)));
    vec![
        Column::new("reached", |variant| format!("{}/{}", variant.reached, variant.seeds)),
        Column::new(format!("time ({unit})"), move |variant| with_interval(variant.clock_to_target, unit_s, 1)),
        Column::new("rounds", |variant| number(variant.rounds_to_target, 1.0, 0)),
        Column::new("speed-up", |variant| with_interval(variant.speedup, 1.0, 2)),
    ]
}

/// What each variant's whole run cost the clients.
fn cost_columns(variants: &[VariantFigures]) -> Vec<Column> {
    let (unit_s, unit) = time_unit(variants.iter().filter_map(|variant| variant.compute_s));
    let sent = if variants.iter().any(|variant| variant.bytes_sent >= Some(1e9)) {
        Column::new("sent (GB)", |variant| number(variant.bytes_sent, 1e9, 2))
    } else {
        Column::new("sent (MB)", |variant| number(variant.bytes_sent, 1e6, 2))
    };
    vec![
        Column::new(format!("compute ({unit})"), move |variant| number(variant.compute_s, unit_s, 1)),
        Column::new("wasted %", |variant| number(variant.wasted_share(), 0.01, 1)),
        sent,
        Column::new("Gini", |variant| number(variant.gini, 1.0, 2)),
    ]
}

/// The unit that suits the longest of these times: its length in seconds, and its name.
fn time_unit(seconds: impl Iterator<Item = f64>) -> (f64, &'static str) {
    VirtualTime::from_seconds(seconds.fold(0.0, f64::max)).unit()
}

/// A figure as a multiple of `unit`.
fn number(value: Option<f64>, unit: f64, decimals: usize) -> String {
    match value {
        Some(value) => format!("{:.decimals$}", value / unit),
        None => ABSENT.into(),
    }
}

/// A mean as a multiple of `unit`, such as `3.4 (2.8–4.3)`. An interval of no width is left out.
fn with_interval(estimate: Option<Estimate>, unit: f64, decimals: usize) -> String {
    let Some(estimate) = estimate else { return ABSENT.into() };
    let shown = |value: f64| number(Some(value), unit, decimals);
    match estimate.interval {
        Some([low, high]) if low != high => format!("{} ({}–{})", shown(estimate.mean), shown(low), shown(high)),
        _ => shown(estimate.mean),
    }
}
