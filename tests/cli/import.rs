use crate::{Sandbox, shared};
use toml::{Table, Value};

/// The printed text, which is also left in `job.toml`.
fn import(sandbox: &Sandbox, job: impl AsRef<[u8]>) -> String {
    sandbox.write("job.yml", job);
    let output = sandbox.command("import job.yml").env("DATA", "/mnt/data").env_remove("UNSET").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    sandbox.write("job.toml", &output.stdout);
    String::from_utf8(output.stdout).unwrap()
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

/// Runs `job.toml` for a round, with other data and devices in place of the files that it names.
fn assert_runs(sandbox: &Sandbox) {
    let mut config: Table = String::from_utf8(sandbox.read("job.toml")).unwrap().parse().unwrap();
    let data = config["data"].as_table_mut().unwrap();
    data.retain(|key, _| !["path", "python", "client_map", "shape"].contains(&key));
    data.insert("source".into(), "synthetic".into());
    sandbox.write("other.toml", config.to_string());
    let changes = "--set profiles.capacity=generated --set profiles.availability=always --set model.preset=logistic";
    sandbox.ok(&format!("run other.toml --set rounds=1 {changes}"));
}

#[test]
fn an_oort_job_gets_oorts_defaults() {
    let sandbox = Sandbox::new();
    let job = "ps_ip: host.invalid\r\nsetup_commands:\r\n  - touch ran\r\njob_conf:\r\n  - total_worker: 3\r\n  - epochs: 7\r\n  \
               - model: resnet34\r\n  - learning_rate: 4e-5\r\n  - total_worker: 5\r\n  - client_path: $HOME/a.pkl\r\n  \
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
         learning_rate = 4e-5
         momentum = 0.9
         weight_decay = 5e-4
         proximal_mu = 0.1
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
         profiles = { formula = 'fedscale', clock_factor = 1.16 }",
    );
    assert!(printed.contains("google_speech is not built in") && !printed.contains("proximal_mu"));
    assert_runs(&sandbox);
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
            "data = { source = 'images', min_samples = 21 }\nclient = { steps = 5, batch_size = 20 }\nprofiles.clock_factor = 2.44",
        ),
        ("fedscale-fedbuff", "round = { mode = 'async', participants = 50, concurrency = 60, staleness = 5 }"),
        (
            "oort-openimage",
            "sampler = { policy = 'oort', oort.pacer_delta = 10 }\nserver.optimizer = 'yogi-oort'\nprofiles.clock_factor = 2.9",
        ),
        (
            "oort-speech",
            "client = { batch_size = 15, decay.every = 15 }\nsampler.oort = { threshold = 30, cut_off = 0.4 }\neval.every = 20",
        ),
    ] {
        let printed = import(&sandbox, std::fs::read(shared(&format!("data/jobs/{name}.yml"))).unwrap());
        assert_settings(&printed, expected);
        assert!(left_behind(&printed).contains(&"log_path") && !printed.contains("cannot be used"), "{printed}");
        assert_runs(&sandbox);
    }
}
