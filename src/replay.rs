//! The `replay` command.

use crate::cli::ExperimentArgs;
use crate::config::Config;
use crate::progress::{self, Display};
use crate::run::{destination, exit_status};
use crate::runtime::{block_on, on_signal};
use fedclock_aggregator::{Tally, Usage};
use fedclock_base::{Result, VirtualTime};

pub(crate) fn replay(args: &ExperimentArgs) -> Result<()> {
    let experiment = Config::load(&args.config, &args.set)?.experiment()?;
    let description = fedclock_learner::describe(&experiment.learner_settings)?;
    let mut display = Display::new(&experiment);
    let replayed = block_on(async {
        let destination = destination(args.out.as_deref());
        fedclock_aggregator::replay(&experiment, description, &destination, &on_signal()?, |event| display.show(event))
            .await
    });
    drop(display);
    let (conclusion, usage) = replayed?;
    crate::print(progress::summary(&experiment, &conclusion, &details(&usage, &conclusion.progress.tally)))?;
    exit_status(&conclusion)
}

fn details(usage: &Usage, tally: &Tally) -> Vec<String> {
    let Some([low, median, high]) = usage.round_times.map(|times| times.map(VirtualTime::readable)) else {
        return Vec::new();
    };
    let Usage { useful_s, pruned_s, dropped_s, eligible, used, most_updates, gini, .. } = *usage;
    let (all_s, ended) = (useful_s + pruned_s + dropped_s, tally.aggregated + tally.pruned + tally.dropped);
    let percent = |part: f64, whole: f64| format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 });
    let [wasted, pruned, dropped] = [pruned_s + dropped_s, pruned_s, dropped_s].map(|part| percent(part, all_s));
    vec![
        format!("rounds   median {median}; 80% took {low} to {high}"),
        format!(
            "work     {} of client time, {wasted} wasted: {pruned} pruned, {dropped} dropped",
            VirtualTime::from_seconds(all_s).readable()
        ),
        format!("drops    {} of launches went offline", percent(tally.dropped as f64, ended as f64)),
        format!("clients  {used} of {eligible} used, the busiest {most_updates} times; Gini {gini:.3}"),
    ]
}
