//! The keys that no setting took: what they did in their system, and the list of them that ends the config.

use super::draft::Draft;
use super::job::{Entry, Fate};
use super::system::System::{self, FedScale, Oort, Refl};

/// The most keys that one remark names.
const MAX_NAMED: usize = 20;

/// A key that changes results in its system, and that fedclock has no setting for.
struct Unmatched {
    systems: &'static [System],
    key: &'static str,
    harmless: Harmless,
    /// Completes "In Oort, KEY ...".
    effect: &'static str,
}

/// The value with which a system does what fedclock does.
enum Harmless {
    Number(f64),
    Word(&'static str),
    Switch(bool),
}

const ALL: &[System] = &[Oort, FedScale, Refl];
const ZERO: Harmless = Harmless::Number(0.0);
const ONE: Harmless = Harmless::Number(1.0);
const OFF: Harmless = Harmless::Switch(false);

const fn unmatched(
    systems: &'static [System],
    key: &'static str,
    harmless: Harmless,
    effect: &'static str,
) -> Unmatched {
    Unmatched { systems, key, harmless, effect }
}

const UNMATCHED: &[Unmatched] = &[
    unmatched(ALL, "test_ratio", ONE, "is the share of the test set that is scored; here all of it is"),
    unmatched(ALL, "blacklist_max_len", Harmless::Number(0.3), "caps the blacklist's share; here that is 0.3"),
    unmatched(&[Oort, Refl], "loss_decay", Harmless::Number(0.2), "weighs a batch in the utility; here that is 0.2"),
    unmatched(&[Oort], "capacity_bin", Harmless::Switch(true), "scales utilities by data size; here they always are"),
    unmatched(&[Oort], "forward_pass", OFF, "takes the utility from a pass after training"),
    unmatched(
        &[Oort],
        "stale_threshold",
        ZERO,
        "lets its GPU processes drift apart, and keeps no late client's update",
    ),
    unmatched(&[Oort], "load_model", OFF, "starts from a pickled model; see model.init"),
    unmatched(&[Oort], "sampler_path", Harmless::Word("None"), "starts from a pickled sampler; see sampler.init"),
    unmatched(&[Oort], "test_only", OFF, "evaluates without training; see rounds = 0"),
    unmatched(&[Oort], "test_train_data", OFF, "evaluates on the training data"),
    unmatched(&[Oort], "enforce_random", OFF, "ignores the client map"),
    unmatched(&[Oort], "duplicate_data", ONE, "deals the data out several times"),
    unmatched(&[Oort], "sequential", ZERO, "skews the classes of data without a client map; see data.partition"),
    unmatched(&[FedScale], "engine", Harmless::Word("pytorch"), "chooses the framework that trains the model"),
    unmatched(&[FedScale], "experiment_mode", Harmless::Word("simulation"), "can turn the virtual clock off"),
    unmatched(&[Refl], "train_ratio", ONE, "is the share of the training data that is used"),
    unmatched(&[Refl], "used_samples", ZERO, "sets the size of each client"),
    unmatched(&[Refl], "dropout_ratio", ZERO, "drops clients at random"),
    unmatched(&[Refl], "no_filter_dropouts", ZERO, "waits for clients that drop out"),
    unmatched(&[Refl], "deadline_percent", ZERO, "closes a round at a share of its participants"),
    unmatched(&[Refl], "adapt_selection", ZERO, "picks fewer clients when late updates are due"),
    unmatched(&[Refl], "avail_probability", ZERO, "thins out the clients that avail_priority chooses from"),
    unmatched(&[Refl], "scale_sys_percent", ZERO, "rescales the times of the fastest devices"),
    unmatched(&[Refl], "stale_all", OFF, "closes a round at its first update"),
    unmatched(&[Refl], "model_boost", OFF, "trains late clients only in some rounds"),
];

/// Ends the config with every key that was not carried over. No variable in their values is filled in.
pub(super) fn list(draft: &mut Draft) {
    draft.line("");
    UNMATCHED.iter().for_each(|unmatched| remark_on(draft, unmatched));
    explain_the_rest(draft);

    // The cluster's values are hosts, commands and keys, which do not belong in a config that may be shared.
    let cluster = draft.job.cluster.iter().map(|entry| list_line(entry, &entry.key, why_beside(&entry.key)));
    let conf = draft.job.conf.iter().filter_map(|entry| match &entry.fate {
        Fate::Left(reason) => Some(list_line(entry, &format!("{} = {}", entry.key, shown_value(entry)), reason)),
        Fate::Carried | Fate::Unasked => None,
    });
    let lines: Vec<String> = cluster.chain(conf).collect();
    if !lines.is_empty() {
        draft.line("# Not carried over:");
        lines.iter().for_each(|line| draft.line(line));
    }
}

fn remark_on(draft: &mut Draft, Unmatched { systems, key, harmless, effect }: &Unmatched) {
    let system = draft.system;
    let Some(entry) = draft.job.entry(key).filter(|_| systems.contains(&system)) else { return };
    let is_harmless = entry.text().is_ok_and(|text| match *harmless {
        Harmless::Number(number) => text.parse() == Ok(number),
        Harmless::Word(word) => text == word,
        Harmless::Switch(is_on) => draft.is_on(text) == is_on,
    });
    if is_harmless {
        draft.leave(key, "fedclock always does as this value says");
    } else {
        let value = shown_value(entry).to_owned();
        draft.differs(&format!("`{key}: {value}` is not carried over. In {system}, {key} {effect}."));
        draft.leave(key, "fedclock has no such setting");
    }
}

/// Gives a reason to each key that still has none, and names those that nothing is known about.
fn explain_the_rest(draft: &mut Draft) {
    let system = draft.system;
    let mut unknown = Vec::new();
    for entry in draft.job.conf.iter_mut().filter(|entry| entry.fate == Fate::Unasked) {
        let reason = why_unasked(&entry.key, system).unwrap_or_else(|| {
            unknown.push(shortened(&entry.key, 60).to_owned());
            "no setting of this config matches it"
        });
        entry.fate = Fate::Left(reason.into());
    }
    if unknown.len() > MAX_NAMED {
        unknown.truncate(MAX_NAMED);
        unknown.push("and more".into());
    }
    if !unknown.is_empty() {
        draft.differs(&format!(
            "no setting matches these keys, which may have changed results: {}.",
            unknown.join(", ")
        ));
    }
}

fn why_unasked(key: &str, system: System) -> Option<&'static str> {
    Some(match (key, system) {
        ("ps_ip" | "ps_port" | "manager_port" | "backend" | "connection_timeout", _) => {
            "fedclock starts its own learners"
        }
        ("log_path" | "output_dir" | "time_stamp", _) => "a run goes to --out, or under runs/",
        ("use_cuda" | "cuda_device" | "gpu_device", _) => "give --device to `fedclock run`",
        ("use_wandb" | "wandb_token" | "wandb_key" | "wandb_entity", _) => "a run contacts no service",
        ("num_loaders" | "test_bsz" | "threads" | "display_step" | "skip_partition", _) => "it changes no result",
        ("num_class" | "num_classes", _) => "the classes are counted in the data",
        ("input_dim" | "input_shape", _) => "the shape of a sample comes from the data",
        ("model_zoo", _) => "your own function builds the model",
        ("save_checkpoint" | "dump_epoch", _) => "a run always saves its model",
        ("exploration_alpha", _) | ("loss_decay", FedScale) => "it changes only what is logged",
        ("dropout_low" | "dropout_high" | "adaptive_epoch_beta", Oort) => "the job's policy is not PyramidFL's",
        ("score_mode", Oort) => "Oort always scores clients by their loss",
        ("malicious_factor" | "noise_factor" | "clip_threshold" | "target_delta", FedScale | Refl) => {
            "the usual executor does not read it"
        }
        (
            "is_even_avg"
            | "proxy_avg"
            | "fixed_clients"
            | "resampling_interval"
            | "stale_threshold"
            | "malicious_clients",
            FedScale | Refl,
        ) => "only Oort reads it",
        _ => return None,
    })
}

fn why_beside(key: &str) -> &'static str {
    match key {
        "setup_commands" => "fedclock runs no command from a job file",
        "ps_ip" | "ps_port" | "worker_ips" | "auth" | "exp_path" | "executor_entry" | "aggregator_entry"
        | "manager_port" | "backend" => "fedclock starts its own learners",
        _ => "it is outside job_conf",
    }
}

/// The value as it was written, unless it may be a credential.
fn shown_value(entry: &Entry) -> &str {
    let key = entry.key.to_lowercase();
    let is_credential = key
        .split(['_', '-'])
        .next_back()
        .is_some_and(|last| matches!(last, "key" | "apikey" | "token" | "secret" | "password"));
    match entry.text() {
        Ok(text) if !is_credential || text.starts_with('$') && !text.contains(":-") => shortened(text, 60),
        _ => "...",
    }
}

fn list_line(entry: &Entry, shown: &str, reason: &str) -> String {
    format!("#   {} (line {}): {}", shortened(shown, 160), entry.line, shortened(reason, 300))
}

fn shortened(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
