//! `report.html`, which is one file with no scripts and no requests.

use super::runs::{Runs, VariantRuns};
use crate::canvas::Medium;
use crate::curves::{self, Axis, Figure, Line, Metric};
use crate::html::{element, figures, html_table};
use crate::series::Series;

const STYLE: &str = include_str!("../page.css");
const KEY_TO_THE_TABLE: &str = "<p>Compute is the clients' simulated time over the whole run, and wasted is the part \
    that was not aggregated. Gini is 0 if all clients have as many updates, and near 1 if a few have them all. Bands \
    span the seeds.</p>\n";

/// The whole page: the notes, the table, the curves of all variants, and then each variant's clients.
pub(super) fn page(name: &str, notes: &[String], table: &[Vec<String>], runs: &Runs) -> String {
    let mut body = element("h1", name);
    body.extend(notes.iter().map(|note| element("p", note)));
    body += &html_table(table);
    body += KEY_TO_THE_TABLE;
    body += &curves_of_all(runs);
    body.extend(runs.variants.iter().filter_map(clients_of));
    let title = element("title", name);
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><link rel=\"icon\" href=\"data:,\">\n\
         {title}\n<style>\n{STYLE}</style>\n{body}</html>\n"
    )
}

/// The charts in which the variants lie over each other.
fn curves_of_all(runs: &Runs) -> String {
    let series = runs.series();
    let curve = |metric, axis| Figure { metric, axis, target: runs.target.percent(), smoothing: 0 }.svg(&series);
    let mut charts = Vec::new();
    if !runs.lack_accuracy() {
        charts.push(("Accuracy against virtual time", curve(Metric::Accuracy, Axis::Clock)));
        charts.push(("Accuracy against rounds", curve(Metric::Accuracy, Axis::Rounds)));
    }
    charts.push(("Loss against virtual time", curve(Metric::Loss, Axis::Clock)));
    charts.push(("Round durations", round_durations(&runs.variants, &series)));
    figures(charts)
}

/// Each line takes its label from the variant's `series`, which tells of missing seeds.
fn round_durations(variants: &[VariantRuns], series: &[Series]) -> String {
    let durations = |variant: &VariantRuns| variant.finished().map(|run| run.activity.durations()).collect();
    let labels = series.iter().map(|series| series.label.as_str());
    let lines = Line::in_turn(labels.zip(variants.iter().map(durations)));
    curves::draw(Medium::Paper, &lines, ("Round".into(), 1.0), "Duration (s)", None)
}

/// The section on what the clients did in a variant's first finished run, if it has one.
fn clients_of(variant: &VariantRuns) -> Option<String> {
    let activity = &variant.finished().next()?.activity;
    let which = if variant.seeds.len() > 1 { ", first finished seed" } else { "" };
    let heading = element("h2", &format!("Clients of {}{which}", variant.label));
    let charts = figures([
        ("Who was picked, by device speed", activity.speed_svg()),
        ("Staleness", activity.staleness.svg(Medium::Paper)),
        ("Three rounds from the middle of the run", activity.timeline_svg()),
    ]);
    Some(heading + &charts)
}
