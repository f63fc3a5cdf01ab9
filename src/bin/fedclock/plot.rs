//! The `plot` command.

use crate::arguments::percent;
use crate::output::{note, print};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fedclock::internal::printable;
use fedclock::{Result, VirtualTime};
use fedclock_report::{Axis, Figure, Format, Metric, Series, Summary, read_series};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock plot runs/random runs/oort --target 60 --out accuracy.svg")]
pub(crate) struct Args {
    /// Run directories, comparisons, or histories: training_perf.json, or Oort's training_perf
    #[arg(required = true, value_name = "RUN_OR_HISTORY")]
    inputs: Vec<PathBuf>,
    /// The figure [default: plot.svg; none with --json]
    #[arg(long, value_name = "FILE.svg|png|pdf")]
    out: Option<PathBuf>,
    /// Mark this top-1 accuracy, and say when each run reached it
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    target: Option<f64>,
    /// What to draw
    #[arg(long, default_value = "accuracy", value_parser = metric())]
    metric: Metric,
    /// What to draw it against
    #[arg(long, default_value = "clock", value_parser = axis())]
    axis: Axis,
    /// Average each point with this many evaluations on either side
    #[arg(long, value_name = "N", default_value = "0")]
    smooth: u8,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

fn metric() -> impl TypedValueParser<Value = Metric> {
    PossibleValuesParser::new(["accuracy", "loss"])
        .map(|name| if name == "loss" { Metric::Loss } else { Metric::Accuracy })
}

fn axis() -> impl TypedValueParser<Value = Axis> {
    PossibleValuesParser::new(["clock", "rounds"]).map(|name| if name == "rounds" { Axis::Rounds } else { Axis::Clock })
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let default_out = (!args.json).then_some(Path::new("plot.svg"));
    let out = args.out.as_deref().or(default_out);
    let format = out.map(Format::of).transpose()?;
    let series = read_series(&args.inputs)?;
    if let Some((out, format)) = out.zip(format) {
        format.save(&draw(args, &series), out)?;
        note(format_args!("Wrote {}", out.display()));
    }
    let summaries: Vec<Summary> = series.iter().map(|series| series.summary(args.target)).collect();
    if args.json {
        return print(serde_json::to_string_pretty(&summaries).expect("summaries hold only plain data"));
    }
    for summary in &summaries {
        print(format_args!("{}: {}", printable(&summary.label), describe(summary, args.target)))?;
    }
    Ok(())
}

/// The figure as SVG.
///
/// A history may have no accuracy, as that of a regression or of Oort's task nlp. Among others it is left out. If no
/// history has one, the loss is drawn.
fn draw(args: &Args, series: &[Series]) -> String {
    let mut figure = Figure::default();
    figure.metric = args.metric;
    figure.axis = args.axis;
    figure.target = args.target;
    figure.smoothing = args.smooth.into();
    if figure.metric == Metric::Accuracy && !series.iter().any(Series::has_accuracy) {
        note("There is no accuracy in this task, so the figure shows the loss");
        figure.metric = Metric::Loss;
    }
    let mut drawn = Vec::new();
    for series in series {
        if figure.metric == Metric::Accuracy && !series.has_accuracy() {
            let label = printable(&series.summary(None).label);
            note(format_args!("{label} is not drawn: its task has no accuracy; try --metric loss"));
        } else {
            drawn.push(series.clone());
        }
    }
    figure.svg(&drawn)
}

/// The best figure of a history, and when it reached the target.
fn describe(summary: &Summary, target: Option<f64>) -> String {
    let best = match (summary.best_top_1, summary.best_loss) {
        (Some(top_1), _) => format!("best top-1 {top_1:.2}%"),
        (None, Some(loss)) => return format!("best loss {loss:.4}"),
        (None, None) => "no evaluation".into(),
    };
    let Some(target) = target else { return best };
    match summary.clock_to_target {
        Some(clock) => format!("{best}, {target}% after {}", VirtualTime::from_seconds(clock).readable()),
        None if summary.reached > 0 => {
            format!("{best}, {target}% reached in only {} of {} seeds", summary.reached, summary.seeds)
        }
        None => format!("{best}, {target}% not reached"),
    }
}
