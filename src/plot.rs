//! The `plot` command.

use crate::cli::PlotArgs;
use crate::progress::{note, printable};
use fedclock_base::{Result, VirtualTime};
use fedclock_report::{Figure, Format, Summary, read_series};
use std::path::Path;

pub(crate) fn plot(args: &PlotArgs) -> Result<()> {
    let out = args.out.as_deref().or((!args.json).then_some(Path::new("plot.svg")));
    let format = out.map(Format::of).transpose()?;
    let series = read_series(&args.inputs)?;
    if let Some((out, format)) = out.zip(format) {
        let mut figure = Figure::default();
        (figure.metric, figure.axis, figure.target, figure.smoothing) =
            (args.metric, args.axis, args.target, args.smooth.into());
        format.save(&figure.svg(&series), out)?;
        note(format_args!("Wrote {}", out.display()));
    }
    let summaries: Vec<Summary> = series.iter().map(|series| series.summary(args.target)).collect();
    if args.json {
        return crate::print(serde_json::to_string_pretty(&summaries).expect("summaries hold only plain data"));
    }
    summaries.iter().try_for_each(|summary| {
        let best = summary.best_top_1.map_or("no evaluation".into(), |best| format!("best top-1 {best:.2}%"));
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
