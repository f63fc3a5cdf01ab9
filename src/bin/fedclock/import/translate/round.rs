//! The `[round]` table, after Oort's `param_server.py` and the aggregators of FedScale and REFL.

use crate::import::draft::Draft;
use crate::import::system::{OVERCOMMIT, PARTICIPANTS, System};

pub(super) struct Participants {
    pub(super) count: f64,
    /// The job's key that gave the count, or else a description of the default.
    origin: String,
}

pub(super) fn translate(draft: &mut Draft) {
    draft.table("round");
    // Only the program that the job starts makes it asynchronous. No key of `job_conf` does.
    let aggregator = draft.job.text_beside("aggregator_entry").unwrap_or_default().to_owned();
    draft.leave("async_mode", "aggregator_entry decides that");
    if aggregator.rsplit('/').next().is_some_and(|file| file.contains("async")) {
        asynchronous(draft, &aggregator);
        return;
    }
    for key in ["max_concurrency", "max_staleness", "async_buffer"] {
        draft.leave(key, "the job's aggregator is not asynchronous");
    }
    let participants = write_participants(draft);
    match draft.system {
        System::Oort => {
            overcommit(draft, participants);
            kept_cohorts(draft);
        }
        System::FedScale => overcommit(draft, participants),
        System::Refl => refl(draft, participants),
    }
}

/// How many updates close a round. There is no answer for an Oort job that lists neither them nor its GPUs.
pub(super) fn participants(draft: &mut Draft) -> Option<Participants> {
    let system = draft.system;
    let key = draft.key(&PARTICIPANTS);
    let given = draft.number(key);
    // To REFL, 0 means the default.
    if let Some(count) = given.filter(|&count| count != 0.0 || system != System::Refl) {
        return Some(Participants { count, origin: key.into() });
    }
    let (count, origin) = match system {
        System::Oort => (draft.job.gpus()?, "one for each GPU of worker_ips"),
        System::FedScale => (4.0, "FedScale's default"),
        System::Refl => match draft.number("initial_total_worker") {
            Some(count) => (count, "initial_total_worker"),
            None => (100.0, "REFL's default"),
        },
    };
    Some(Participants { count, origin: origin.into() })
}

fn write_participants(draft: &mut Draft) -> Option<f64> {
    let Some(Participants { count, origin }) = participants(draft) else {
        draft.ask("Oort takes as many participants as it has GPUs. Set `participants`, or there are 10.");
        return None;
    };
    draft.set("participants", count, &origin)
}

fn overcommit(draft: &mut Draft, participants: Option<f64>) {
    let system = draft.system;
    let key = draft.key(&OVERCOMMIT);
    let overcommit = draft.carry("overcommit", key, system.pick(1.1, 1.3));
    let Some(participants) = participants else { return };
    let product = participants * overcommit;
    let theirs = if system == System::Refl { product.round_ties_even() } else { product.trunc() };
    // fedclock rounds up what is a half on paper.
    let ours = (product + 1e-7).round();
    if theirs != ours {
        draft.differs(&format!(
            "{system} launches {theirs} clients a round, and fedclock {ours}, since it rounds to the nearest. \
             `overcommit = {}` gives {theirs}.",
            theirs / participants
        ));
    }
}

fn kept_cohorts(draft: &mut Draft) {
    if draft.switch("fixed_clients") == Some(true) {
        draft.write("fixed_clients", true, "fixed_clients");
        draft.leave("resampling_interval", "the job keeps its first cohort");
    } else {
        draft.carry_if_given("resample_every", "resampling_interval");
    }
}

fn asynchronous(draft: &mut Draft, aggregator: &str) {
    draft.write("mode", "async", "the job's aggregator is asynchronous");
    for key in OVERCOMMIT.keys() {
        draft.leave(key, "the job's aggregator is asynchronous");
    }
    // Before FedBuff became a part of FedScale it was an example, with other keys and defaults.
    if aggregator.contains("async_fl/") {
        draft.differs(
            "this aggregator starts a client every arrival_interval seconds. fedclock starts one as one ends.",
        );
        draft.leave("arrival_interval", "a client starts as soon as another ends");
        draft.carry("participants", "async_buffer", 10);
        draft.carry("concurrency", "max_concurrency", 100);
    } else {
        draft.leave("async_buffer", "this aggregator's buffer is num_participants");
        write_participants(draft);
        draft.carry("concurrency", "max_concurrency", 10);
    }
    if draft.carry("staleness", "max_staleness", 5) > 0.0 {
        draft.write_fixed("stale_exponent", 0.5);
        draft.write_fixed("divide_by", "discounted");
    }
}

/// REFL's `exp_type` is 1 or 3 for rounds that overcommit, and 0 or 2 for rounds that have a deadline.
fn refl(draft: &mut Draft, participants: Option<f64>) {
    let is_given = draft.job.has("exp_type");
    let has_deadline = match draft.number("exp_type") {
        Some(kind) => kind == 0.0 || kind == 2.0,
        // The default is 0. If the job's value could not be read, its `overcommitment` is kept.
        None => !is_given,
    };
    if has_deadline {
        let key = draft.key(&OVERCOMMIT);
        draft.leave(key, "under this exp_type REFL does not overcommit");
        draft.write("overcommit", 1, "exp_type");
        refl_deadline(draft);
    } else {
        draft.leave("deadline", "under this exp_type no deadline closes a round");
        overcommit(draft, participants);
    }
    refl_late_updates(draft);
}

fn refl_late_updates(draft: &mut Draft) {
    let bound = draft.number("stale_update").unwrap_or(0.0);
    if bound < 0.0 {
        draft.ask("with a negative stale_update REFL takes updates however late. Choose a bound as `staleness`.");
        return;
    }
    if bound == 0.0 || draft.set("staleness", bound, "stale_update").is_none() {
        for key in ["stale_factor", "stale_beta"] {
            draft.leave(key, "no late update counts");
        }
        return;
    }
    // Of REFL's rules for the weight of an update that is τ rounds late, two are powers of 1 + τ.
    let rule = draft.number("stale_factor").unwrap_or(1.0);
    if rule == 1.0 {
        draft.write("stale_exponent", 0, "a stale_factor of 1 counts late updates in full");
        return;
    }
    if rule == -2.0 {
        draft.write("stale_exponent", 1, "stale_factor");
    } else {
        draft.ask("the job's stale_factor weighs late updates by a rule that is not built in. See `stale_exponent`.");
    }
    draft.write_fixed("divide_by", "discounted");
}

fn refl_deadline(draft: &mut Draft) {
    match draft.number("deadline").filter(|&seconds| seconds > 0.0) {
        Some(seconds) => {
            draft.differs("REFL's round always lasts until its deadline. Here it closes once every update is in.");
            draft.set("deadline_s", seconds, "deadline");
        }
        None => draft.ask("without a positive deadline, REFL adapts one from round to round. Choose a `deadline_s`."),
    }
}
