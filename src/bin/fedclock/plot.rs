//! The `plot` command.

use crate::cli::PlotArgs;
use crate::progress::{note, printable};
use fedclock_base::{Result, VirtualTime};
use fedclock_report::{Figure, Format, Metric, Series, Summary, read_series};
use std::path::Path;

pub(crate) fn plot(args: &PlotArgs) -> Result<()> {
    let out = args.out.as_deref().or((!args.json).then_some(Path::new("plot.svg")));
    let format = out.map(Format::of).transpose()?;
    let series = read_series(&args.inputs)?;
    if let Some((out, format)) = out.zip(format) {
        let mut figure = Figure::default();
        (figure.metric, figure.axis, figure.target, figure.smoothing) =
            (args.metric, args.axis, args.target, args.smooth.into());
        let drawn = drawable(&series, &mut figure.metric);
        format.save(&figure.svg(&drawn), out)?;
        note(format_args!("Wrote {}", out.display()));
    }
    let summaries: Vec<Summary> = series.iter().map(|series| series.summary(args.target)).collect();
    if args.json {
        return crate::print(serde_json::to_string_pretty(&summaries).expect("summaries hold only plain data"));
    }
    summaries.iter().try_for_each(|summary| {
        let best = match (summary.best_top_1, summary.best_loss) {
            (Some(top_1), _) => format!("best top-1 {top_1:.2}%"),
            (None, Some(loss)) => {
                return crate::print(format_args!("{}: best loss {loss:.4}", printable(&summary.label)));
            }
            (None, None) => "no evaluation".into(),
        };
        let reached = match (args.target, summary.clock_to_target) {
            (Some(target), Some(clock)) => format!(", {target}% after {}", VirtualTime::from_seconds(clock).readable()),
            (Some(target), None) if summary.reached > 0 => {
                format!(", {target}% reached in only {} of {} seeds", summary.reached, summary.seeds)
            }
            (Some(target), None) => format!(", {target}% not reached"),
            _ => String::new(),
        };
        crate::print(format_args!("{}: {best}{reached}", printable(&summary.label)))
    })
}

/// A history may have no accuracy, as that of a regression or of Oort's task nlp. Among others it is left out;
/// alone, its loss is drawn.
fn drawable(series: &[Series], metric: &mut Metric) -> Vec<Series> {
    if *metric == Metric::Accuracy && !series.iter().any(Series::has_accuracy) {
        note("There is no accuracy in this task, so the figure shows the loss");
        *metric = Metric::Loss;
    }
    let (drawn, left_out): (Vec<_>, Vec<_>) =
        series.iter().cloned().partition(|series| *metric != Metric::Accuracy || series.has_accuracy());
    for series in left_out {
        let label = printable(&series.summary(None).label);
        note(format_args!("{label} is not drawn: its task has no accuracy; try --metric loss"));
    }
    drawn
}
