//! The `data` command.

use crate::arguments::ConfigArgs;
use crate::output::{note, print};
use fedclock::internal::{aligned, census, plural, printable};
use fedclock_base::{Result, percentile};
use fedclock_learner::Census;
use fedclock_report::{Format, partition_svg};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// The text lists this many classes, and `--json` all of them.
const LISTED_CLASSES: usize = 12;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock data configs/quickstart.toml --set data.clients=50 --out partition.png")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The figure [default: partition.svg; none with --json]
    #[arg(long, value_name = "FILE.svg|png|pdf")]
    out: Option<PathBuf>,
    /// Print the figures as JSON, with those of every client
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let out = args.out.as_deref().or((!args.json).then_some(Path::new("partition.svg")));
    let format = out.map(Format::of).transpose()?;
    let (source, census) = census(&args.config.load()?)?;
    let summary = Summary::new(&source, &census);
    print(if args.json { summary.json(&census) } else { summary.text(&census) })?;
    if let Some((out, format)) = out.zip(format) {
        format.save(&partition_svg(&census.sizes, &census.labels, &census.divergence, &census.classes), out)?;
        note(format_args!("Wrote {}", out.display()));
    }
    Ok(())
}

#[derive(Serialize)]
struct Spread {
    min: f64,
    p10: f64,
    p50: f64,
    p90: f64,
    max: f64,
    mean: f64,
}

impl Spread {
    /// `None` if there are no values.
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.collect();
        Some(Self {
            min: percentile(&values, 0)?,
            p10: percentile(&values, 10)?,
            p50: percentile(&values, 50)?,
            p90: percentile(&values, 90)?,
            max: percentile(&values, 100)?,
            mean: values.iter().sum::<f64>() / values.len() as f64,
        })
    }
}

/// The spreads are over the clients that hold training samples.
#[derive(Serialize)]
struct Summary<'a> {
    source: &'a str,
    clients: usize,
    empty_clients: usize,
    eligible_clients: usize,
    flipped_clients: usize,
    train_samples: u64,
    test_samples: Option<usize>,
    classes: Option<usize>,
    class_names: &'a [String],
    class_sizes: Vec<u64>,
    size: Option<Spread>,
    classes_held: Option<Spread>,
    top_class_percent: Option<Spread>,
    divergence: Option<Spread>,
}

impl<'a> Summary<'a> {
    fn new(source: &'a str, census: &'a Census) -> Self {
        let Census { sizes, labels, classes, .. } = census;
        let mut class_sizes = vec![0; if labels.is_empty() { 0 } else { classes.len() }];
        labels.iter().flatten().for_each(|&(class, count)| class_sizes[class as usize] += u64::from(count));
        let top_share = |(labels, &size): (&Vec<(u32, u32)>, &u32)| {
            Some(100.0 * f64::from(labels.iter().map(|&(_, count)| count).max()?) / f64::from(size))
        };
        Self {
            source,
            clients: sizes.len(),
            empty_clients: sizes.iter().filter(|&&size| size == 0).count(),
            eligible_clients: census.eligible.iter().filter(|&&eligible| eligible).count(),
            flipped_clients: census.flipped,
            train_samples: sizes.iter().map(|&size| u64::from(size)).sum(),
            test_samples: census.test_samples,
            classes: (!classes.is_empty()).then_some(classes.len()),
            class_names: classes,
            class_sizes,
            size: Spread::of(sizes.iter().filter(|&&size| size > 0).map(|&size| size.into())),
            classes_held: Spread::of(labels.iter().filter(|own| !own.is_empty()).map(|own| own.len() as f64)),
            top_class_percent: Spread::of(labels.iter().zip(sizes).filter_map(top_share)),
            divergence: Spread::of(census.divergence.iter().filter(|bits| !bits.is_nan()).map(|&bits| bits.into())),
        }
    }

    fn json(&self, census: &Census) -> String {
        #[derive(Serialize)]
        struct Client<'a> {
            client: String,
            samples: u32,
            divergence: Option<&'a f32>,
            labels: Option<&'a Vec<(u32, u32)>>,
        }
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            summary: &'a Summary<'a>,
            per_client: Vec<Client<'a>>,
        }
        let per_client = census.sizes.iter().enumerate().map(|(index, &samples)| Client {
            client: census.client_ids.as_ref().map_or_else(|| index.to_string(), |ids| ids[index].clone()),
            samples,
            divergence: census.divergence.get(index),
            labels: census.labels.get(index),
        });
        serde_json::to_string(&Whole { summary: self, per_client: per_client.collect() }).expect("it is plain data")
    }

    fn text(&self, census: &Census) -> String {
        let (clients, samples) = (plural(self.clients as u64, "client"), plural(self.train_samples, "training sample"));
        let classes = self
            .classes
            .map_or(String::new(), |classes| format!(" in {classes} class{}", if classes == 1 { "" } else { "es" }));
        let mut lines = vec![format!("{}: {clients}, {samples}{classes}", self.source)];
        lines.extend(census.sample.as_ref().map(|sample| format!("  samples  {sample}")));
        lines.extend(
            self.test_samples
                .map(|count| format!("  test     {}: {}", plural(count as u64, "sample"), census.test_origin)),
        );
        if !self.class_sizes.is_empty() {
            let listed = self.class_names.iter().zip(&self.class_sizes).take(LISTED_CLASSES);
            let name = |name: &str| if name.trim().is_empty() { format!("{name:?}") } else { printable(name) };
            let listed: Vec<String> = listed.map(|(class, size)| format!("{} ({size})", name(class))).collect();
            let more = if self.class_sizes.len() > LISTED_CLASSES { ", …" } else { "" };
            lines.push(format!("  classes  {}{more}", listed.join(", ")));
        }
        let unused = self.class_sizes.iter().filter(|&&size| size == 0).count();
        for (count, remark) in [
            (unused, "classes without a training sample"),
            (self.empty_clients, "clients without a training sample"),
            (
                self.clients - self.empty_clients - self.eligible_clients,
                "clients outside data.min_samples and data.max_samples",
            ),
            (self.flipped_clients, "clients with flipped labels"),
        ] {
            lines.extend((count > 0).then(|| format!("  note     {remark}: {count}")));
        }
        let mut rows = vec![["per client", "min", "p10", "p50", "p90", "max", "mean"].map(String::from).to_vec()];
        for (name, spread, decimals) in [
            ("samples", &self.size, 0),
            ("classes held", &self.classes_held, 0),
            ("share of top class (%)", &self.top_class_percent, 1),
            ("label divergence (bits)", &self.divergence, 3),
        ] {
            let Some(Spread { min, p10, p50, p90, max, mean }) = spread else { continue };
            let cells = [min, p10, p50, p90, max].map(|value| format!("{value:.decimals$}"));
            rows.push([&[name.into()], &cells[..], &[format!("{mean:.*}", decimals.max(1))]].concat());
        }
        lines.push(format!("\n{}", aligned(&rows)));
        if self.divergence.is_none() {
            lines.push("\nThe labels of this data are not counted.".into());
        }
        lines.join("\n")
    }
}
