//! The `plot` command.

use crate::cli::PlotArgs;
use crate::progress::{note, printable};
use fedclock_base::{Error, Result, VirtualTime};
use fedclock_report::{Summary, accuracy_svg, read_histories};
use std::path::Path;

pub(crate) fn plot(args: &PlotArgs) -> Result<()> {
    let out = args.out.as_deref().or((!args.json).then_some(Path::new("plot.svg")));
    if let Some(out) = out.filter(|out| !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")))
    {
        return Err(Error::in_file(out, "plots are written as SVG; end the name in .svg"));
    }
    let histories = read_histories(&args.inputs)?;
    if let Some(out) = out {
        let svg = accuracy_svg(&histories, args.target)?;
        let folder = std::fs::create_dir_all(out.parent().unwrap_or(out));
        folder.and_then(|()| std::fs::write(out, svg)).map_err(|cause| Error::writing(out, cause))?;
        note(format_args!("Wrote {}", out.display()));
    }
    let summaries: Vec<Summary> = histories.iter().map(|history| history.summary(args.target)).collect();
    if args.json {
        return crate::print(serde_json::to_string_pretty(&summaries).expect("summaries hold only plain data"));
    }
    summaries.iter().try_for_each(|summary| {
        let best = summary.best_top_1.map_or("no evaluation".into(), |best| format!("best top-1 {best:.2}%"));
        let reached = match (args.target, summary.clock_to_target) {
            (Some(target), Some(clock)) => format!(", {target}% after {}", VirtualTime::from_seconds(clock).readable()),
            (Some(target), None) => format!(", {target}% not reached"),
            _ => String::new(),
        };
        crate::print(format_args!("{}: {best}{reached}", printable(&summary.label)))
    })
}
