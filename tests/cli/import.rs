//! Expected values are those of each system's code; docs/migrating.md names the files.

use crate::{Sandbox, shared};
use toml::{Table, Value};

struct Imported {
    config: String,
    terminal: String,
}

/// Also leaves the config in `job.toml`.
fn import_with(sandbox: &Sandbox, job: impl AsRef<[u8]>, flags: &str, variables: &[(&str, &str)]) -> Imported {
    sandbox.write("job.yml", job);
    let mut command = sandbox.command(&format!("import job.yml {flags}"));
    let output = command.env_remove("UNSET").envs(variables.iter().copied()).output().unwrap();
    let terminal = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{terminal}");
    sandbox.write("job.toml", &output.stdout);
    Imported { config: String::from_utf8(output.stdout).unwrap(), terminal }
}

fn import(sandbox: &Sandbox, job: impl AsRef<[u8]>) -> String {
    import_with(sandbox, job, "", &[("DATA", "/mnt/data")]).config
}

/// A job of `system` whose `job_conf` is `keys`, such as "rounds: 5, task: nlp".
fn job_of(system: &str, keys: &str) -> Imported {
    import_with(&Sandbox::new(), format!("job_conf: [{keys}]"), &format!("--from {system}"), &[])
}

impl Imported {
    #[track_caller]
    fn has(&self, settings: &str) -> &Self {
        assert_settings(&self.config, settings);
        self
    }

    /// `settings` are dotted keys with spaces between them.
    #[track_caller]
    fn lacks(&self, settings: &str) -> &Self {
        let config = Value::Table(self.config.parse().unwrap());
        for setting in settings.split_whitespace() {
            assert_eq!(setting.split('.').try_fold(&config, |table, key| table.get(key)), None, "{setting}");
        }
        self
    }

    /// Both the config's comments and the terminal have `text`.
    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.config.replace("\n# ", " ").contains(text), "{text:?} is not in {}", self.config);
        assert!(self.terminal.contains(text), "{text:?} is not in {}", self.terminal);
        self
    }

    #[track_caller]
    fn never_says(&self, text: &str) -> &Self {
        assert!(!self.config.contains(text), "{text:?} is in {}", self.config);
        assert!(!self.terminal.contains(text), "{text:?} is in {}", self.terminal);
        self
    }
}

/// `expected` is TOML. Numbers agree if they are within half a percent.
fn assert_settings(printed: &str, expected: &str) {
    fn check(found: Option<&Value>, expected: &Value, key: &str) {
        let number = |value: &Value| value.as_float().or(value.as_integer().map(|whole| whole as f64));
        match (expected, found.and_then(number).zip(number(expected))) {
            (Value::Table(table), _) => {
                table.iter().for_each(|(key, inner)| check(found.and_then(|found| found.get(key)), inner, key));
            }
            (_, Some((found, expected))) => assert!((found - expected).abs() <= 0.005 * expected, "{key}: {found}"),
            _ => assert_eq!(found, Some(expected), "{key}"),
        }
    }
    let [printed, expected] = [printed, expected].map(|text| Value::Table(text.parse::<Table>().unwrap()));
    check(Some(&printed), &expected, "");
}

fn left_behind(printed: &str) -> Vec<&str> {
    let lines = printed.lines().skip_while(|line| *line != "# Not carried over:").skip(1);
    lines.map(|line| line.split_whitespace().nth(1).unwrap()).collect()
}

/// Runs `job.toml` for a round, with other data and devices in place of the files that it names. Every setting must
/// have an effect.
fn assert_runs(sandbox: &Sandbox) {
    let mut config: Table = String::from_utf8(sandbox.read("job.toml")).unwrap().parse().unwrap();
    let data = config["data"].as_table_mut().unwrap();
    data.retain(|key, _| !["path", "python", "client_map", "shape", "normalize", "augment"].contains(&key));
    data.insert("source".into(), "synthetic".into());
    sandbox.write("other.toml", config.to_string());
    let changes = "--set profiles.capacity=generated --set profiles.availability=always --set model.preset=logistic";
    let output = sandbox.command(&format!("run other.toml --set rounds=1 {changes}")).output().unwrap();
    let terminal = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !terminal.contains("no effect"), "{terminal}");
}

#[test]
fn an_oort_job_gets_oorts_defaults() {
    let sandbox = Sandbox::new();
    let job = "ps_ip: host.invalid\r\nsetup_commands:\r\n  - touch ran\r\njob_conf:\r\n  - total_worker: 3\r\n  - epochs: 7\r\n  \
               - model: resnet34\r\n  - learning_rate: 4e-3\r\n  - total_worker: 5\r\n  - client_path: $HOME/a.pkl\r\n  \
               - user_trace: ${DATA}/b\r\n  - data_dir: $UNSET/c\r\n  - forks_own: 1\r\n  - yogi_beta: 0.5\r\n  - yogi_beta2: -1\r\n";
    let printed = import(&sandbox, job);
    assert_settings(
        &printed,
        "rounds = 7
         data = { source = 'cifar10', path = '$UNSET/c', min_samples = 32, clients = 5 }
         round = { participants = 5, overcommit = 1.1 }
         server = { optimizer = 'avg', weighting = 'even', yogi-oort = { beta1 = 0, beta2 = 0.5, learning_rate = 5e-3 } }
         profiles = { capacity = '~/a.pkl', availability = '/mnt/data/b', clock_factor = 6.1, model_kbit = 65536, formula = 'oort' }
         [client]
         steps = 20
         batch_size = 30
         learning_rate = 4e-3
         momentum = 0.9
         weight_decay = 5e-4
         decay = { factor = 0.95, every = 5, floor = 1e-4 }",
    );
    assert_eq!(left_behind(&printed), ["ps_ip", "setup_commands", "total_worker", "forks_own"]);
    assert!(
        ["$UNSET is not set", "resnet34 is not built in", "my_model.py:build"]
            .iter()
            .all(|text| printed.contains(text))
    );
    assert!(!sandbox.path("ran").exists() && !printed.contains("host.invalid"));
    assert_runs(&sandbox);
    assert_settings(&sandbox.ok("import job.yml --from fedscale"), "round.overcommit = 1.3");
}

#[test]
fn a_fedscale_job_gets_fedscales_defaults() {
    let sandbox = Sandbox::new();
    let job = "aggregator_entry: aggregation/async_aggregator.py\nbase: &base { local_steps: 2, rounds: 9 }\njob_conf:
  - { rounds: 8, <<: *base }
  - total_worker: 6
  - data_set: google_speech
  - gradient_policy: fed-yogi
  - yogi_beta: 0.5
  - max_concurrency: 12";
    let printed = import(&sandbox, job);
    assert_settings(
        &printed,
        "rounds = 8
         data.python = 'my_data.py:load'
         client = { steps = 2, learning_rate = 0.05, decay = { factor = 0.98, every = 10, floor = 5e-5 } }
         round = { mode = 'async', participants = 6, concurrency = 12, staleness = 5, divide_by = 'discounted' }
         sampler.oort = { threshold = 30, cut_off = 0.05, clip_quantile = 0.9, exploration_min = 0.3 }
         server = { optimizer = 'yogi', yogi = { learning_rate = 3e-3, tau = 1e-8, initial_v = 1e-8, beta1 = 0.5, beta2 = 0.99 } }
         profiles.formula = 'fedscale'",
    );
    assert!(printed.contains("google_speech is not built in") && !printed.contains("proximal_mu"));
    assert_runs(&sandbox);
}

#[test]
fn only_oort_stretches_its_clock() {
    let keys = "model: albert-base-v2, clock_factor: 2";
    job_of("oort", keys).has("profiles.clock_factor = 12.094");
    job_of("oort", "model: mobilenet_v2").has("profiles.clock_factor = 2.5");
    for system in ["fedscale", "refl"] {
        let job = job_of(system, keys);
        job.lacks("profiles.clock_factor");
        assert_eq!(left_behind(&job.config), ["clock_factor"]);
    }
}

#[test]
fn each_system_knows_its_own_gradient_policies_and_averages_for_the_rest() {
    let policies = ["None", "''", "fed-avg", "yogi", "fed-yogi", "Yogi", "prox", "fed-prox"];
    for (system, yogi, optimizer, prox) in [
        ("oort", "yogi", "yogi-oort", None),
        ("fedscale", "fed-yogi", "yogi", Some("fed-prox")),
        ("refl", "yogi", "yogi-oort", Some("prox")),
    ] {
        for (index, policy) in policies.into_iter().enumerate() {
            let job = job_of(system, &format!("gradient_policy: {policy}, proxy_mu: 0.3"));
            job.has(&format!("server.optimizer = '{}'", if policy == yogi { optimizer } else { "avg" }));
            if Some(policy) == prox {
                job.has("client.proximal_mu = 0.3").says("pushes away from the global model");
            } else {
                job.lacks("client.proximal_mu");
            }
            let is_known = index < 3 || policy == yogi || Some(policy) == prox;
            assert_eq!(job.terminal.contains("it runs plain averaging"), !is_known, "{system}: {policy}");
        }
    }
    job_of("oort", "").lacks("client.proximal_mu");
    job_of("oort", "proxy_avg: True, gradient_policy: yogi")
        .has("client.proximal_mu = 0.1\nserver.optimizer = 'yogi-oort'");
    job_of("fedscale", "proxy_avg: True").lacks("client.proximal_mu");
}

#[test]
fn any_sample_mode_but_oort_is_random() {
    job_of("fedscale", "sample_mode: oort").has("sampler.policy = 'oort'");
    for mode in ["Oort", "kuiper", "fedcs"] {
        job_of("oort", &format!("sample_mode: {mode}")).has("sampler.policy = 'random'").says("samples at random");
    }
}

#[test]
fn a_pyramid_job_gets_its_policy_and_its_own_defaults() {
    let both = "sample_mode: oort, enable_dropout: True, enable_adapt_local_epoch: True, model: lenet";
    let config = import(&Sandbox::new(), format!("job_conf: [{both}]"));
    assert_settings(
        &config,
        "sampler = { policy = 'pyramid', pyramid = { least_dropped = 0.1, most_dropped = 0.6, fill = 1 } }
        client.steps = 10\nround.overcommit = 1.3\neval.every = 50\nprofiles.model_kbit = 163840",
    );
    for (low, high) in [(0.7, 0.9), (0.01, 0.05)] {
        job_of("oort", &format!("sample_mode: oort, enable_dropout: True, dropout_low: {low}, dropout_high: {high}"))
            .has(&format!("sampler.pyramid = {{ least_dropped = {low}, most_dropped = {high}, fill = 0 }}"))
            .lacks("profiles.clock_factor");
    }
    job_of("oort", "sample_mode: oort, enable_adapt_local_epoch: True, adaptive_epoch_beta: 0.7")
        .has("sampler.pyramid = { least_dropped = 0, most_dropped = 0, fill = 0.7 }");
    job_of("oort", "enable_dropout: True").has("sampler.policy = 'random'").says("enable_dropout is not carried over");
}

#[test]
fn fedscales_examples_of_privacy_and_poisoning_are_carried_over() {
    let job = |executor: &str, keys: &str| {
        import_with(&Sandbox::new(), format!("executor_entry: {executor}\njob_conf: [{keys}]"), "", &[])
    };
    let private = "num_participants: 25, noise_factor: 0.2, clip_threshold: 2";
    job("../../examples/differential_privacy/customized_executor.py", private)
        .has("privacy = { clip = 2, noise_multiplier = 1, delta = 1e-4 }")
        .never_says("code of its own");
    job("execution/executor.py", private).lacks("privacy");
    job("../examples/poisoning_setting/customized_executor.py", "malicious_factor: 4")
        .has("data.flipped_clients = 0.25");
}

#[test]
fn a_language_task_trains_with_adam() {
    for task in ["nlp", "text_clf"] {
        let job = job_of("oort", &format!("task: {task}, weight_decay: 0.2"));
        job.has("client = { optimizer = 'adamw', weight_decay = 5e-4 }").lacks("client.momentum");
    }
    job_of("fedscale", "task: nlp").has("client = { optimizer = 'adam', weight_decay = 0 }").lacks("client.momentum");
    job_of("refl", "task: nlp, weight_decay: 0.2").has("client = { optimizer = 'adamw', weight_decay = 0.2 }");
    job_of("fedscale", "task: text_clf, weight_decay: 0.2")
        .never_says("Adam")
        .has("client = { momentum = 0.9, weight_decay = 5e-4 }");
}

#[test]
fn oorts_switches_are_true_for_any_word() {
    for word in ["False", "0", "no", "null"] {
        job_of("oort", &format!("is_even_avg: {word}, proxy_avg: {word}, fixed_clients: {word}"))
            .has("server.weighting = 'even'\nclient.proximal_mu = 0.1\nround.fixed_clients = true")
            .says("for true, and so does this config");
    }
    job_of("oort", "is_even_avg: '', proxy_avg: '', fixed_clients: ''")
        .has("server.weighting = 'samples'")
        .lacks("client.proximal_mu round.fixed_clients");
    job_of("refl", "enforce_sgd: False").has("client.momentum = 0");
    job_of("refl", "enforce_sgd: 0").has("client.momentum = 0.9");
}

#[test]
fn fedscale_does_not_read_oorts_switches() {
    job_of("fedscale", "is_even_avg: '', fixed_clients: True, resampling_interval: 3, malicious_clients: 0.2")
        .has("server.weighting = 'even'")
        .lacks("round.fixed_clients round.resample_every data.flipped_clients");
    job_of("fedscale", "async_mode: True").lacks("round.mode");
}

#[test]
fn images_get_their_systems_size_and_normalisation() {
    let digits = "data.normalize = { mean = [0.1307], std = [0.3081] }";
    let photos = "data.normalize = { mean = [0.4914, 0.4822, 0.4465], std = [0.2023, 0.1994, 0.2010] }";
    for (system, femnist, open_images) in [("oort", 28, 96), ("fedscale", 32, 256), ("refl", 28, 256)] {
        job_of(system, "data_set: femnist").has(digits).has(&format!("data.shape = [3, {femnist}, {femnist}]"));
        job_of(system, "data_set: openImg").has(photos).has(&format!("data.shape = [3, {open_images}, {open_images}]"));
        job_of(system, "data_set: Mnist").has(digits).lacks("data.shape");
        job_of(system, "data_set: cifar10").lacks("data.normalize");
    }
    job_of("fedscale", "data_set: emnist, data_dir: a/")
        .has("data = { source = 'mnist', path = 'a/EMNIST/raw/emnist-balanced-train-images-idx3-ubyte' }")
        .lacks("data.normalize");
    job_of("fedscale", "data_set: cifar100").has("data.source = 'cifar100'").says("only a fork");
    job_of("oort", "data_set: openImg, model: inception_v3").has("data.shape = [3, 299, 299]");
}

#[test]
fn images_are_augmented_as_their_system_does_in_training() {
    job_of("oort", "data_set: cifar10").has("data.augment = { crop = 4, flip = true }").says("crops the test images");
    for data_set in ["Mnist", "femnist"] {
        let job = job_of("refl", &format!("data_set: {data_set}"));
        job.has("data.augment.flip = true").lacks("data.augment.crop").says("mirrors the test images");
    }
    job_of("fedscale", "data_set: openImg").has("data.augment.flip = true").never_says("test images");
    job_of("fedscale", "data_set: emnist").lacks("data.augment");
}

#[test]
fn a_preset_takes_the_place_of_a_model_and_says_how_it_differs() {
    job_of("fedscale", "model: resnet18, data_set: femnist, model_zoo: torchcv")
        .has("model.preset = 'resnet18'")
        .never_says("torchvision")
        .never_says("my_model.py");
    for (keys, preset, remark) in [
        ("model: resnet18, model_zoo: fedscale-torch-zoo", "resnet18", "from fedscale-torch-zoo"),
        ("model: resnet18, task: speech, data_set: google_speech", "resnet18", "a ResNet-18 of its own"),
        ("model: resnet18, data_set: Mnist", "resnet18", "takes three channels"),
        ("model: resnet20_cifar10", "resnet20", "group norm in place of batch norm"),
        ("model: lstm, data_set: shakespeare", "lstm", "may have other sizes"),
    ] {
        job_of("fedscale", keys)
            .has(&format!("model.preset = '{preset}'"))
            .says(remark)
            .never_says("not built in, and");
    }
}

#[test]
fn a_model_that_is_not_built_in_gets_a_stand_in_that_takes_its_data() {
    for (keys, preset) in [
        ("model: mobilenet_v2", "mobile"),
        ("model: mobilenet_v2, data_set: openImg", "lenet"),
        ("model: resnet200", "lenet"),
        ("model: lr, data_set: shakespeare", "lstm"),
        ("model: albert, data_set: reddit", "mlp"),
    ] {
        let job = job_of("fedscale", keys);
        job.has(&format!("model.preset = '{preset}'")).says("a small one stands in");
        assert!(job.config.contains("# python = \"my_model.py:build\"\n# engine = \"auto\"\n"), "{}", job.config);
    }
}

#[test]
fn shakespeare_is_read_from_leafs_files() {
    job_of("refl", "data_set: shakespeare, data_dir: plays, total_clients: 9")
        .has("data = { source = 'leaf', path = 'plays' }")
        .lacks("data.python data.partition data.clients")
        .says("only a fork");
}

#[test]
fn asynchronous_jobs_get_the_defaults_of_their_aggregator() {
    let job = |aggregator: &str| {
        let keys = "num_participants: 7, async_buffer: 3, overcommitment: 2";
        import_with(&Sandbox::new(), format!("aggregator_entry: {aggregator}\njob_conf: [{keys}]"), "", &[])
    };
    job("aggregation/async_aggregator.py")
        .has("round = { mode = 'async', participants = 7, concurrency = 10, staleness = 5, stale_exponent = 0.5 }")
        .lacks("round.overcommit");
    job("../../examples/async_fl/async_aggregator.py").has("round = { participants = 3, concurrency = 100 }");
    job("async_study/my_aggregator.py").lacks("round.mode").says("aggregator_entry is code of its own");
}

#[test]
fn variables_are_filled_in_only_for_keys_that_are_carried_over() {
    let job = "job_conf:
  - job_name: $NUMBER
  - total_worker: $SECRET
  - total_worker: $NUMBER
  - epochs: ${UNSET:-3}00
  - learning_rate: $RATE
  - sample_mode: ${PICKER}
  - is_even_avg: $EMPTY
  - upload_epoch: $UNSET
  - batch_size: $SECRET
  - data_set: blog
  - data_dir: $SECRET
  - test_ratio: $SECRET
  - wandb_key: $SECRET
  - wandb_token: hunter2";
    let variables = [("NUMBER", "12"), ("RATE", "4e-3"), ("PICKER", "oort"), ("EMPTY", ""), ("SECRET", "hunter2")];
    import_with(&Sandbox::new(), job, "--from oort", &variables)
        .has(
            "name = '12'\nrounds = 300\nround.participants = 12\nsampler.policy = 'oort'\nserver.weighting = 'samples'",
        )
        .has("client = { learning_rate = 4e-3, steps = 20, batch_size = 30 }")
        .says("upload_epoch cannot be used, and the config goes without it: $UNSET is not set")
        .says("batch_size cannot be used, and the config goes without it: it is not a number")
        .never_says("hunter2");
}

#[test]
fn numbers_are_read_as_python_reads_them() {
    job_of("fedscale", "rounds: 1_000, batch_size: 010, local_steps: '010', num_participants: 2.5")
        .has("rounds = 1000\nclient = { batch_size = 8, steps = 10 }")
        .says("num_participants cannot be used");
}

#[test]
fn a_systems_own_key_wins_over_a_synonym() {
    let keys = "num_participants: 20, total_worker: 30, epochs: 7, rounds: 8";
    job_of("fedscale", keys).has("rounds = 8\nround.participants = 20");
    job_of("oort", keys).has("rounds = 7\nround.participants = 30");
}

#[test]
fn oort_takes_a_participant_for_each_gpu() {
    let job = "worker_ips:\n  - a.invalid:2\n  - b.invalid:4\njob_conf: [epochs: 5]";
    import_with(&Sandbox::new(), job, "", &[]).has("round.participants = 6\ndata.clients = 6").never_says("invalid");
}

#[test]
fn a_floor_above_its_start_raises_it_in_the_systems() {
    job_of("oort", "exploration_factor: 0").has("sampler.oort = { exploration = 0.2, exploration_min = 0.2 }");
    job_of("oort", "exploration_factor: 0, exploration_min: 0").has("sampler.oort.exploration = 0");
    job_of("oort", "learning_rate: 4e-5").says("raises the rate to 0.0001").lacks("client.decay");
}

#[test]
fn what_no_setting_can_do_is_said() {
    job_of("fedscale", "num_participants: 5").says("launches 6 clients a round, and fedclock 7");
    job_of("fedscale", "num_participants: 100").never_says("launches");
    job_of("oort", "test_ratio: 0.25, stale_threshold: 2, load_model: False, forks_own: 1")
        .says("`test_ratio: 0.25` is not carried over")
        .says("`stale_threshold: 2` is not carried over")
        .says("`load_model: False` is not carried over")
        .says("may have changed results: forks_own.")
        .lacks("round.staleness");
    job_of("oort", "test_ratio: 1.0, stale_threshold: 0, log_path: a")
        .never_says("is not carried")
        .never_says("may have");
    job_of("fedscale", "data_set: femnist").says("the job uses no client map");
    job_of("fedscale", "data_set: cifar10, data_map_file: a.csv").says("data_map_file is not used");
}

#[test]
fn settings_that_cannot_matter_are_not_written() {
    job_of("fedscale", "data_set: femnist, data_map_file: a.csv, decay_factor: 1, round_penalty: 0")
        .has("data.client_map = 'a.csv'")
        .lacks(
            "data.partition data.clients client.decay sampler.oort.threshold round.concurrency round.stale_exponent",
        );
    job_of("oort", "upload_epoch: 1, proxy_avg: True, exploration_factor: 0.1")
        .lacks("client.momentum client.proximal_mu sampler.oort.exploration_decay");
    job_of("oort", "noise_factor: 2, fixed_clients: True, resampling_interval: 3")
        .lacks("sampler.noise round.resample_every");
    job_of("oort", "noise_factor: 2, sample_mode: oort, resampling_interval: 3")
        .has("sampler.noise = 2\nround.resample_every = 3");
}

#[test]
fn a_refl_job_is_told_by_its_keys_and_follows_refls_code() {
    let sandbox = Sandbox::new();
    let job = "executor_entry: executor.py
job_conf: [total_worker: 10, total_clients: 200, gradient_policy: yogi, exp_type: 1, overcommitment: 1.5, deadline: 50,
  stale_update: 5, stale_factor: -2, avail_priority: 1, random_behv: -1, device_avail_file: trace]";
    import_with(&sandbox, job, "", &[])
        .has(
            "rounds = 1000
             data.clients = 200
             round = { participants = 10, overcommit = 1.5, staleness = 5, stale_exponent = 1, divide_by = 'discounted' }
             sampler = { policy = 'refl', refl.rest = 4 }
             server = { optimizer = 'yogi-oort', yogi-oort = { learning_rate = 3e-3, tau = 1e-8, beta1 = 0.9, beta2 = 0.99 } }
             profiles = { formula = 'fedscale', availability = 'always' }",
        )
        .lacks("round.deadline_s");
    assert_runs(&sandbox);
    job_of("refl", "exp_type: 0, overcommitment: 1.5, deadline: 50")
        .has("round = { participants = 100, overcommit = 1, deadline_s = 50 }");
    job_of("refl", "data_set: openImg, data_map_dir: maps/").has("data.client_map = 'maps/train.csv'");
    job_of("refl", "partitioning: 2").says("by a rule that is not built in");
}

#[test]
fn an_imported_job_trains_on_its_data_as_it_is() {
    let sandbox = Sandbox::new();
    let images: Vec<u8> = (0..20).flat_map(|index| [[index % 10].as_slice(), &[index * 12; 3072]].concat()).collect();
    for batch in ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"] {
        sandbox.write(&format!("{batch}.bin"), &images);
    }
    import(&sandbox, "job_conf:\n- data_dir: .\n- rounds: 2\n- filter_less: 0\n- local_steps: 1");
    sandbox.ok("run job.toml --out a");
    assert_eq!(sandbox.column("a/rounds.csv", "aggregated"), [4.0, 4.0]);
}

#[test]
fn a_value_that_cannot_be_used_is_listed_and_text_stays_text() {
    let sandbox = Sandbox::new();
    let job = r#"job_conf:
  - job_name: "a\" ''' \\"
  - model: "x\n[stop]\ntop_1 = 1"
  - "key\n[stop]\rtop_1 = 1 \e": "\e[2J"
  - batch_size: 0
  - rounds: many
  - local_steps: [1, 2]
  - sample_mode: pyramid
  - gradient_policy: q-fedavg
  - clock_factor: .inf
  - filter_more: 3"#;
    let printed = import(&sandbox, job);
    let config: Table = printed.parse().unwrap();
    assert!(
        config["name"].as_str() == Some("a\" ''' \\") && !config.contains_key("stop") && !printed.contains('\u{1b}')
    );
    let left = [
        "model",
        "key",
        "batch_size",
        "rounds",
        "local_steps",
        "sample_mode",
        "gradient_policy",
        "clock_factor",
        "filter_more",
    ];
    assert_eq!(left_behind(&printed), left);
    assert!(
        printed.contains("TO DO: the job's batch_size cannot be used") && printed.contains("but is 0"),
        "{printed}"
    );
    assert_runs(&sandbox);
}

#[test]
fn what_is_not_a_job_file_is_refused() {
    let sandbox = Sandbox::new();
    let doubling = (1..60).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect::<String>();
    for (job, message) in [
        (String::new(), "it has no `job_conf`"),
        ("job_conf:\n  - rounds:5".into(), "line 2: expected `key: value`"),
        ("job_conf: [a: \"".into(), "line 1: this is not valid YAML"),
        (format!("k0: &a0 x\n{doubling}"), "aliases expand past the limit"),
        ("job_conf: &a [*a]".into(), "an alias holds itself"),
        ("- ".repeat(100_000), "nested more than the limit"),
    ] {
        sandbox.write("job.yml", job);
        sandbox.fails("import job.yml", 2, message);
    }
}

#[test]
#[ignore = "needs the public files"]
fn shared_jobs_give_configs_that_run() {
    let sandbox = Sandbox::new();
    for (name, expected) in [
        (
            "fedscale-cifar",
            "rounds = 600\ndata = { source = 'cifar10', min_samples = 0 }\nround = { participants = 4, overcommit = 1.3 }",
        ),
        (
            "fedscale-femnist",
            "data = { source = 'images', min_samples = 21, shape = [3, 32, 32] }\nclient = { steps = 5, batch_size = 20 }",
        ),
        ("fedscale-fedbuff", "round = { mode = 'async', participants = 50, concurrency = 60, staleness = 5 }"),
        (
            "oort-openimage",
            "sampler = { policy = 'oort', oort.pacer_delta = 10 }\nserver.optimizer = 'yogi-oort'\nprofiles.clock_factor = 2.9\ndata.shape = [3, 96, 96]",
        ),
        (
            "oort-speech",
            "client = { batch_size = 15, decay.every = 15 }\nsampler.oort = { threshold = 30, cut_off = 0.4 }\neval.every = 20",
        ),
    ] {
        let printed = import(&sandbox, std::fs::read(shared(&format!("data/jobs/{name}.yml"))).unwrap());
        assert_settings(&printed, expected);
        assert_eq!(printed.contains("clock_factor"), name.starts_with("oort"));
        assert!(left_behind(&printed).contains(&"log_path") && !printed.contains("cannot be used"), "{printed}");
        assert_runs(&sandbox);
    }
}
