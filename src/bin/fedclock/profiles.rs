//! The `profiles` command.

use crate::output::{note, print};
use fedclock::internal::{aligned, plural};
use fedclock_base::{Error, Result, VirtualTime};
use fedclock_profiles::{Percentiles, ProfileFile, Summary};
use std::fs::File;
use std::path::{Path, PathBuf};

/// The characters in the bar of a share of 1.
const BAR: f64 = 40.0;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock profiles client_device_capacity --out devices.csv")]
pub(crate) struct Args {
    /// Device capacity or availability, as a pickle, JSON or CSV
    file: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Also write the profiles as a CSV, which gives a run the same bytes
    #[arg(long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    args.out.as_deref().map(|out| check_out(out, &args.file)).transpose()?;
    let file = ProfileFile::read(&args.file)?;
    if let Some(out) = &args.out {
        File::create(out).and_then(|csv| file.write_csv(csv)).map_err(|cause| Error::writing(out, cause))?;
        note(format_args!("Wrote {}", out.display()));
    }
    let summary = file.summary();
    if args.json {
        return print(serde_json::to_string_pretty(&summary).expect("a summary holds only plain data"));
    }
    print(text(&summary))
}

fn check_out(out: &Path, file: &Path) -> Result<()> {
    if !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
        Err(Error::in_file(out, "--out writes a CSV; end the name in .csv"))
    } else if out.canonicalize().is_ok_and(|out| file.canonicalize().is_ok_and(|file| file == out)) {
        Err(Error::in_file(out, "--out would overwrite the file that is being read; give another name"))
    } else {
        Ok(())
    }
}

fn text(summary: &Summary) -> String {
    let table = |rows: [(&str, &Percentiles, f64); 2]| {
        let mut cells = vec![["", "min", "p10", "p50", "p90", "max"].map(String::from).to_vec()];
        for (name, &Percentiles { min, p10, p50, p90, max, .. }, unit) in rows {
            cells.push(
                [name.into()].into_iter().chain([min, p10, p50, p90, max].map(|value| short(value / unit))).collect(),
            );
        }
        aligned(&cells)
    };
    match summary {
        Summary::Capacity { clients, computation, communication, .. } => format!(
            "Capacity of {}\n\n{}",
            plural(*clients as u64, "client"),
            table([("computation (ms a sample)", computation, 1.0), ("communication (kbit/s)", communication, 1.0)])
        ),
        Summary::Availability { clients, intervals, period_s, share_online, online, .. } => {
            let (unit_s, unit) = VirtualTime::from_seconds(period_s.p50).unit();
            let mut cells = vec![vec![format!("time ({unit})"), "online".into(), "%".into()]];
            cells.extend(
                online.iter().map(|at| {
                    vec![short(at.time_s / unit_s), at.clients.to_string(), format!("{:.1}", 100.0 * at.share)]
                }),
            );
            let bars = [0.0].into_iter().chain(online.iter().map(|at| at.share));
            let bars = bars.map(|share| "#".repeat((share * BAR).round() as usize));
            let lines: Vec<String> = aligned(&cells)
                .lines()
                .zip(bars)
                .map(|(line, bar)| format!("{line}  {bar}").trim_end().into())
                .collect();
            format!(
                "Availability of {}, in {}\n\n{}\n\n{}",
                plural(*clients as u64, "client"),
                plural(*intervals as u64, "interval"),
                table([(&format!("period ({unit})"), period_s, unit_s), ("time online (%)", share_online, 0.01)]),
                lines.join("\n")
            )
        }
    }
}

/// Two decimals at most, unless that would hide the number.
fn short(value: f64) -> String {
    match value {
        0.0 | 0.01..1e12 => ((value * 100.0).round() / 100.0).to_string(),
        _ => format!("{value:.2e}"),
    }
}
