//! Which key of a job file becomes which setting, and what each system does where the file is silent.
//!
//! The defaults are those of Oort's `training/argParser.py` and FedScale's `fedscale/cloud/config_parser.py`.

use super::draft::{Draft, number, plain};
use super::job::{AVAILABILITY, CAPACITY, CLIENT_MAP, DECAY_EVERY, OVERCOMMIT, PARTICIPANTS, ROUNDS, STEPS, System};
use toml::Value;

/// Both systems stretch the clock by a model's profiled time over MobileNet's, if its name holds one of these.
const MODEL_TIMES: [(&str, f64); 3] = [("shufflenet", 0.0644), ("albert", 0.335), ("resnet", 0.135)];
const MOBILENET_TIME: f64 = 0.0554;

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Average,
    Proximal,
    Yogi,
}

pub(super) fn translate(draft: &mut Draft) {
    draft.carry_as("name", &["job_name"], None, |name| Some(name.into()));
    draft.carry("seed", &["sample_seed"], 233);
    draft.carry("rounds", &ROUNDS, draft.system.pick(1000, 50));
    let is_async = draft.job.cluster_text("aggregator_entry").contains("async") | is_on(draft, "async_mode");
    let has_images = data(draft);
    let model = model(draft, has_images);
    let policy = policy(draft);
    client(draft, policy);
    round(draft, is_async);
    sampler(draft);
    server(draft, policy);
    profiles(draft, &model);
    draft.table("eval");
    draft.carry("every", &["eval_interval"], 5);
}

fn is_on(draft: &mut Draft, key: &str) -> bool {
    draft.take(&[key]).is_some_and(|(_, text)| matches!(plain(&text), Some(Value::Boolean(true) | Value::Integer(1))))
}

fn text_or(draft: &mut Draft, key: &str, default: &str) -> String {
    draft.take(&[key]).map_or(default.into(), |(_, text)| text)
}

/// Writes a path, with the variables in it filled in as the system's shell would. Returns whether the job has one.
fn path(draft: &mut Draft, key: &str, keys: &[&str]) -> bool {
    let Some((name, text)) = draft.take(keys) else { return false };
    let mut parts = text.split('$');
    let mut path = parts.next().unwrap_or_default().to_owned();
    let mut unset = None;
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        let (variable, rest) =
            part.strip_prefix('{').and_then(|part| part.split_once('}')).unwrap_or(part.split_at(end));
        match std::env::var(variable) {
            _ if variable == "HOME" && path.is_empty() => path = format!("~{rest}"),
            Ok(value) if path.len() < 4096 => path = path + &value + rest,
            _ => {
                unset = unset.or(Some(variable).filter(|variable| !variable.is_empty()));
                path = path + "$" + part;
            }
        }
    }
    if let Some(variable) = unset {
        draft.ask(&format!("${variable} is not set; write the path out, or set it and import again."));
    }
    draft.write(key, path, &name);
    true
}

/// Returns whether the data is images.
fn data(draft: &mut Draft) -> bool {
    draft.table("data");
    let name = text_or(draft, "data_set", "cifar10");
    let (source, side) = match &*name.to_lowercase() {
        "cifar10" => (Some("cifar10"), None),
        "mnist" => (Some("mnist"), None),
        "femnist" => (Some("images"), Some(28)),
        "openimg" => (Some("images"), Some(32)),
        _ => (None, None),
    };
    match source {
        Some(source) => {
            draft.write("source", source, &format!("data_set {name}"));
            if !path(draft, "path", &["data_dir"]) {
                draft.write("path", "~/cifar10", &format!("{}'s default", draft.system.name()));
            }
        }
        None => {
            draft.ask(&format!(
                "the dataset {name} is not built in. Write a function that loads it (docs/python.md), or save it as \
                 an npz, a CSV or a LEAF folder and give `source` and `path` in place of `python` (docs/data.md)."
            ));
            draft.write("python", "my_data.py:load", "yours to write");
            draft.leave(&["data_dir"], "your own loader reads the data");
            draft.leave(&CLIENT_MAP, "your own loader says whose each sample is");
        }
    }
    match side {
        Some(side) => images(draft, side),
        None if source.is_some() => even_split(draft),
        None => {}
    }
    draft.carry("min_samples", &["filter_less"], 32);
    let is_limit = |most: &Value| most.as_integer().map_or(!most.is_float(), |most| most < u32::MAX.into());
    let most = draft.system.pick(Some(100_000.into()), None);
    draft.carry_as("max_samples", &["filter_more"], most, |text| plain(text).filter(is_limit));
    draft.carry_as("flipped_clients", &["malicious_clients"], None, plain);
    if draft.take(&["task"]).is_some_and(|(_, task)| task != "cv") {
        draft.leave(&["task"], "built-in models are classifiers, and their histories say cv");
    }
    source.is_some()
}

fn images(draft: &mut Draft, side: i64) {
    match draft.take(&CLIENT_MAP) {
        Some((_, map)) if map.to_lowercase().ends_with(".csv") => drop(path(draft, "client_map", &CLIENT_MAP)),
        Some(_) => {
            draft.leave(&CLIENT_MAP, "it is not a CSV");
            draft.ask(
                "`client_map` takes a CSV of client_id,sample_path,label_name,label_id. Without one, fedclock looks \
                 for FedScale's client_data_mapping/train.csv under `path`.",
            );
        }
        None => draft
            .comment("The job has no client map, so fedclock looks for client_data_mapping/train.csv under `path`."),
    }
    let origin =
        if side == 28 { "RGB, as the job's loader gives" } else { "the job's 256 by 256 would not fit in memory" };
    draft.write("shape", vec![3, side, side], origin);
}

/// Without a map, the systems deal the samples evenly to as many clients as take part in a round.
fn even_split(draft: &mut Draft) {
    draft.leave(&CLIENT_MAP, "this source is split by `partition`; a client map needs source = \"images\"");
    draft.write("partition", "iid", "as without a client map");
    let stated = draft.take(&PARTICIPANTS).and_then(|(_, text)| plain(&text));
    if let Some(clients) = stated.or(draft.system.pick(None, Some(4.into())))
        && draft.check("clients", &clients).is_ok()
    {
        draft.write("clients", clients, "one for each participant, as without a client map");
    }
}

/// Returns the job's name for the model.
fn model(draft: &mut Draft, has_images: bool) -> String {
    draft.table("model");
    let name = text_or(draft, "model", "shufflenet_v2_x2_0");
    let preset = match &*name.to_lowercase() {
        "lr" | "logistic" => Some("logistic"),
        "lenet" if has_images => Some("lenet"),
        _ => None,
    };
    if let Some(preset) = preset {
        draft.write("preset", preset, &format!("model {name}"));
    } else {
        draft.ask(&format!(
            "the model {name} is not built in, and a small one stands in for it. To train yours, write a function \
             that returns it (docs/python.md) and put this line in place of `preset`:"
        ));
        draft.comment("python = \"my_model.py:build\"");
        draft.write("preset", if has_images { "lenet" } else { "mlp" }, "a stand-in");
    }
    name
}

fn policy(draft: &mut Draft) -> Policy {
    let name = text_or(draft, "gradient_policy", "").to_lowercase();
    if draft.system.pick(false, matches!(&*name, "yogi" | "prox")) {
        draft.ask(&format!("FedScale knows fed-{name}, and ran plain averaging for `{name}`. This config has {name}."));
    }
    match name.trim_start_matches("fed").trim_start_matches(['-', '_']) {
        "" | "none" => draft.system.pick(Policy::Proximal, Policy::Average),
        "prox" => Policy::Proximal,
        "yogi" => Policy::Yogi,
        "avg" => Policy::Average,
        _ => {
            draft.leave(&["gradient_policy"], "fedclock has no such optimiser");
            draft.ask(&format!(
                "the gradient policy {name} is not built in; [server] has plain averaging in its place."
            ));
            Policy::Average
        }
    }
}

fn client(draft: &mut Draft, policy: Policy) {
    let system = draft.system;
    let fixed = format!("fixed in {}'s code", system.name());
    draft.table("client");
    draft.carry("steps", &STEPS, 20);
    draft.carry("batch_size", &["batch_size"], 30);
    draft.carry("learning_rate", &["learning_rate"], system.pick(0.04, 0.05));
    draft.write("momentum", 0.9, &fixed);
    draft.write("weight_decay", 5e-4, &fixed);
    draft.leave(&["weight_decay"], format!("for classifiers it is {fixed}"));
    if is_on(draft, "proxy_avg") || policy == Policy::Proximal {
        draft.comment("FedProx, as the job's gradient policy means.");
        draft.carry("proximal_mu", &["proxy_mu"], 0.1);
    } else {
        draft.leave(&["proxy_mu"], "the job does not use FedProx");
    }
    draft.carry("decay.factor", &["decay_factor"], system.pick(0.95, 0.98));
    draft.carry("decay.every", &DECAY_EVERY, system.pick(5, 10));
    draft.carry("decay.floor", &["min_learning_rate"], system.pick(1e-4, 5e-5));
}

fn round(draft: &mut Draft, is_async: bool) {
    draft.table("round");
    let participants = draft.system.pick(None, Some(4.into()));
    if is_async {
        draft.write("mode", "async", "the job's aggregator is asynchronous");
        let keys = if draft.take(&["async_buffer"]).is_some() { &["async_buffer"][..] } else { &PARTICIPANTS };
        draft.carry_as("participants", keys, participants, plain);
        draft.carry("concurrency", &["max_concurrency"], 100);
        draft.carry("staleness", &["max_staleness"], 5);
        draft.write("stale_exponent", 0.5, "fixed in FedScale's code");
        draft.write("divide_by", "discounted", "fixed in FedScale's code");
    } else {
        if draft.carry_as("participants", &PARTICIPANTS, participants, plain).is_none() {
            draft.comment("Oort takes as many participants as it has GPUs. Set `participants`, or there are 10.");
        }
        draft.carry("overcommit", &OVERCOMMIT, draft.system.pick(1.1, 1.3));
        draft.carry("staleness", &["stale_threshold"], 0);
        draft.carry_as("resample_every", &["resampling_interval"], None, plain);
        draft.carry_as("fixed_clients", &["fixed_clients"], None, plain);
    }
}

fn sampler(draft: &mut Draft) {
    let system = draft.system;
    draft.table("sampler");
    // Kuiper was Oort's earlier name.
    let policy = |name: &str| Some(name.to_lowercase().replace("kuiper", "oort").into());
    draft.carry_as("policy", &["sample_mode"], Some("random".into()), policy);
    // FedScale's key of this name is for differential privacy.
    if system == System::Oort {
        draft.carry("noise", &["noise_factor"], 0);
    }
    draft.table("sampler.oort");
    draft.carry("exploration", &["exploration_factor"], 0.9);
    draft.carry("exploration_decay", &["exploration_decay"], system.pick(0.95, 0.98));
    draft.carry("exploration_min", &["exploration_min"], system.pick(0.2, 0.3));
    // Any percentile from 100 on penalises nobody.
    let capped = |text: &str| {
        if text.parse::<f64>().is_ok_and(|percent| percent > 100.0) { Some(100.into()) } else { plain(text) }
    };
    draft.carry_as("threshold", &["round_threshold"], Some(system.pick(10, 30).into()), capped);
    draft.carry("penalty", &["round_penalty"], 2);
    draft.carry("clip_quantile", &["clip_bound"], system.pick(0.98, 0.9));
    draft.carry("cut_off", &["cut_off_util"], system.pick(0.7, 0.05));
    draft.carry("window", &["sample_window"], 5);
    draft.carry("pacer_step", &["pacer_step"], 20);
    draft.carry("pacer_delta", &["pacer_delta"], 5);
    draft.carry_as("blacklist_after", &["blacklist_rounds"], None, |text| {
        plain(text).filter(|rounds| *rounds != (-1).into())
    });
}

fn server(draft: &mut Draft, policy: Policy) {
    let system = draft.system;
    draft.table("server");
    let optimizer = if policy == Policy::Yogi { system.pick("yogi-oort", "yogi") } else { "avg" };
    draft.write("optimizer", optimizer, "gradient_policy");
    let weighting = |even: &str| {
        plain(even).map(|even| even.as_bool().map_or(even, |even| if even { "even" } else { "samples" }.into()))
    };
    draft.carry_as("weighting", &["is_even_avg"], Some("even".into()), weighting);
    draft.table(system.pick("server.yogi-oort", "server.yogi"));
    draft.carry("learning_rate", &["yogi_eta"], system.pick(5e-3, 3e-3));
    let tau = draft.carry("tau", &["yogi_tau"], system.pick(1e-3, 1e-8));
    // The two systems name the betas the other way round, and Oort's -1 means no momentum.
    let [first, second] = system.pick(["yogi_beta2", "yogi_beta"], ["yogi_beta", "yogi_beta2"]);
    let momentum = |text: &str| plain(text).map(|beta| if beta == (-1).into() { 0.into() } else { beta });
    draft.carry_as("beta1", &[first], Some(system.pick(0.0, 0.9).into()), momentum);
    draft.carry("beta2", &[second], system.pick(0.999, 0.99));
    if let (System::FedScale, Some(tau)) = (system, tau) {
        draft.write("initial_v", tau, "FedScale starts v at tau");
    }
}

fn profiles(draft: &mut Draft, model: &str) {
    let system = draft.system;
    draft.table("profiles");
    if !path(draft, "capacity", &CAPACITY) {
        draft.write("capacity", "generated", "the job names no trace; this fleet resembles FedScale's");
    }
    if !path(draft, "availability", &AVAILABILITY) {
        draft.write("availability", "always", "the job names no trace");
    }
    draft.write("formula", system.pick("oort", "fedscale"), &format!("{}'s time of a client", system.name()));
    let time = MODEL_TIMES.into_iter().find(|(name, _)| model.contains(name));
    let stretch = time.map_or(1.0, |(_, time)| time / MOBILENET_TIME);
    if let Some((name, _)) = time {
        draft.comment(&format!("This includes the {stretch:.2} that {} multiplies it by for {name}.", system.name()));
    }
    let stretched = |factor: f64| number(if time.is_some() { (factor * stretch * 1e6).round() / 1e6 } else { factor });
    let convert = |text: &str| text.parse().map(stretched).ok().or_else(|| plain(text));
    draft.carry_as("clock_factor", &["clock_factor"], Some(stretched(system.pick(2.5, 1.0))), convert);
    if system == System::Oort {
        draft.carry("model_kbit", &["model_size"], 65_536);
    } else {
        draft.comment(
            "As in FedScale, the network carries the model that trains. Set `model_kbit` to send another size.",
        );
        draft.leave(&["model_size"], "FedScale measures the model in its place");
    }
}

/// Why no setting asks for a key, which stands beside `job_conf` or else in it.
pub(super) fn why_left(key: &str, is_beside: bool) -> &'static str {
    match key {
        "setup_commands" => "fedclock runs no command from a job file",
        "ps_ip" | "ps_port" | "worker_ips" | "auth" | "exp_path" | "executor_entry" | "aggregator_entry"
        | "manager_port" | "backend" => "fedclock starts its own learners",
        _ if is_beside => "it is outside job_conf",
        "log_path" => "a run goes to --out, or under runs/",
        "use_cuda" | "cuda_device" => "give --device to `fedclock run`",
        "num_loaders" | "test_bsz" | "threads" => "it changes no result",
        "num_class" | "num_classes" => "the classes are counted in the data",
        "save_checkpoint" | "dump_epoch" => "a run always saves its model",
        "max_concurrency" | "max_staleness" | "async_buffer" => "the job's aggregator is not asynchronous",
        _ => "no setting of this config matches it",
    }
}
