//! Users' own data sets, the cache of decoded data, and the `data` command.

use crate::{Sandbox, repository, shared};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;

fn census(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.ok(&format!("data {arguments} --json"))).unwrap()
}

/// A LEAF file of over 1 MiB in `leaf.toml`: ten users of 100 samples, whose label is whether the first feature is high.
fn write_leaf(sandbox: &Sandbox, high: f64) {
    let user = |user: usize| {
        let noise = |sample: usize| (1..64).map(move |place| ((user + 10 * sample) as f64 * place as f64).sin());
        let x = (0..100).map(|sample| [high * (sample % 2) as f64 - 1.0].into_iter().chain(noise(sample)).collect());
        (format!("u{user}"), json!({"x": x.collect::<Vec<Vec<f64>>>(), "y": ([0, 1].repeat(50))}))
    };
    sandbox.write("leaf.json", json!({"user_data": (0..10).map(user).collect::<Value>()}).to_string());
    sandbox.write("leaf.toml", "rounds = 10\ndata = { source = 'leaf', path = 'leaf.json' }\nround.participants = 4");
}

fn entries(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files = std::fs::read_dir(sandbox.path("cache/decoded")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_none()).collect()
}

#[test]
fn a_slow_decode_happens_once_and_no_state_of_the_cache_changes_a_result() {
    let sandbox = Sandbox::new();
    write_leaf(&sandbox, 2.0);
    let decodes = |out: &str, cache: &str, learners: u32| {
        let mut command = sandbox.command(&format!("run leaf.toml --learners {learners} --out {out}"));
        let output = command.env("FEDCLOCK_CACHE", cache).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && stderr.contains("100 of its 1000 samples are held out"), "{stderr}");
        sandbox.assert_same_bytes("off", out);
        stderr.matches("Decoding").count()
    };
    decodes("off", "off", 1);
    assert!(*sandbox.perf("off", "top_1").last().unwrap() > 90.0);
    assert_eq!(
        [decodes("cold", "cache", 3), decodes("warm", "cache", 1), decodes("blocked", "leaf.toml", 1)],
        [1, 0, 1]
    );

    let [entry] = &entries(&sandbox)[..] else { panic!("{:?}", entries(&sandbox)) };
    let mut bytes = std::fs::read(entry).unwrap();
    bytes[100_000] ^= 0x40;
    std::fs::write(entry, bytes).unwrap();
    assert_eq!([decodes("damaged", "cache", 1), decodes("mended", "cache", 1)], [1, 0]);

    let recorded = &sandbox.json("warm/manifest.json")["inputs"][0]["sha256"];
    assert_eq!(*recorded, fedclock_base::digest(&sandbox.read("leaf.json")));

    write_leaf(&sandbox, 3.0);
    sandbox.ok("run leaf.toml --out changed");
    assert!(entries(&sandbox).len() == 2 && sandbox.read("changed/rounds.csv") != sandbox.read("off/rounds.csv"));
}

/// Standard error of `fedclock data leaf.toml`, with this value of `FEDCLOCK_CACHE_GIB`.
fn load_with_limit(sandbox: &Sandbox, gib: &str) -> String {
    let output = sandbox.command("data leaf.toml --json").env("FEDCLOCK_CACHE_GIB", gib).output().unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_cache_keeps_the_sets_that_were_used_last_and_that_fit_its_limit() {
    let sandbox = Sandbox::new();
    // An entry takes a quarter of a MiB, so this limit has room for two.
    let decodes = |high: f64| {
        write_leaf(&sandbox, high);
        load_with_limit(&sandbox, "0.0006").contains("Decoding")
    };
    assert_eq!([2.0, 3.0, 2.0, 4.0, 2.0, 3.0].map(decodes), [true, true, false, true, false, true]);
    assert_eq!(entries(&sandbox).len(), 2);

    // The set in use stays, although it is over the limit by itself.
    for _ in 0..2 {
        let stderr = load_with_limit(&sandbox, "0");
        assert!(stderr.contains("held out") && !stderr.contains("Decoding"), "{stderr}");
        assert_eq!(entries(&sandbox).len(), 1);
    }
    let stderr = load_with_limit(&sandbox, "10GB");
    assert!(stderr.contains("error: FEDCLOCK_CACHE_GIB must be") && stderr.contains("10GB"), "{stderr}");
}

/// The shards are too large for a spool's buffer, and hold the users out of order and in both kinds of value.
#[test]
fn a_set_that_is_decoded_through_the_disk_trains_as_one_that_is_decoded_in_memory() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("set")).unwrap();
    for (shard, ids) in [("set/a.json", [3, 0]), ("set/b.json", [2, 1])] {
        let users = ids.map(|id| {
            let sample = |label: usize| format!("[{}{}]", format!("{label},").repeat(999), id % 2 * 5);
            let x = vec![format!("{},{}", sample(0), sample(1)); 550].join(",");
            format!(r#""{id}": {{"x": [{x}], "y": {:?}}}"#, [0, 1].repeat(550))
        });
        sandbox.write(shard, format!(r#"{{"user_data": {{{}}}}}"#, users.join(",")));
    }
    sandbox.write("leaf.toml", "rounds = 1\ndata = { source = 'leaf', path = 'set' }\nround.participants = 4");
    assert!(
        sandbox.command("run leaf.toml --out memory").env("FEDCLOCK_CACHE", "off").output().unwrap().status.success()
    );
    sandbox.ok("run leaf.toml --out disk");
    sandbox.assert_same_bytes("memory", "disk");
    assert_eq!(sandbox.perf("disk", "top_1").last(), Some(&100.0));
}

#[test]
fn a_table_with_an_enormous_row_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("table.toml", "data = { source = 'csv', path = 'table.csv' }");
    let commas = ",".repeat(2_000_000);
    for (text, line) in [(format!("{commas}\na,label\n1,0"), 1), (format!("a,label\n1,0{commas}"), 2)] {
        sandbox.write("table.csv", text);
        let message = format!("table.csv: line {line}: the row has more than the limit of 2000000 cells");
        sandbox.fails("data table.toml --json", 2, &message);
    }
}

#[test]
fn a_table_may_come_through_a_pipe() {
    let sandbox = Sandbox::new();
    sandbox.write("table.toml", "data = { source = 'csv', path = '/dev/stdin', holdout = 0.5, clients = 1 }");
    let mut process =
        sandbox.command("data table.toml --json").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(b"x,label\n1,0\n2,0\n3,1\n4,1\n").unwrap();
    let found: Value = serde_json::from_slice(&process.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(found["class_sizes"], json!([1, 1]));
}

#[cfg(target_os = "linux")]
#[test]
fn every_learner_maps_the_one_entry_and_keeps_it_from_eviction() {
    let sandbox = Sandbox::new();
    write_leaf(&sandbox, 2.0);
    let mut command = sandbox.command("run leaf.toml --set rounds=1000000 --learners 3 --out run");
    let mut run = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    let has_started = lines.any(|line| line.unwrap().contains("3 learners"));
    let entry = entries(&sandbox).remove(0);

    let processes = std::fs::read_dir("/proc").unwrap().map(|process| process.unwrap().path());
    let mappings = processes.filter_map(|process| std::fs::read_to_string(process.join("maps")).ok());
    let entry_path = entry.canonicalize().unwrap().display().to_string();
    let mappers = mappings.filter(|mappings| mappings.contains(&entry_path)).count();
    write_leaf(&sandbox, 3.0);
    load_with_limit(&sandbox, "0");
    let entries_left = entries(&sandbox).len();

    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!((has_started, mappers, entries_left), (true, 3, 2));
}

#[test]
fn a_wait_for_the_caches_lock_says_what_it_is_for() {
    let sandbox = Sandbox::new();
    write_leaf(&sandbox, 2.0);
    sandbox.ok("data leaf.toml --json");
    let entry = entries(&sandbox).remove(0);
    std::fs::remove_file(&entry).unwrap();
    let lock = std::fs::File::create(entry.with_extension("lock")).unwrap();
    lock.lock().unwrap();

    let mut waiting =
        sandbox.command("data leaf.toml --json").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = BufReader::new(waiting.stderr.take().unwrap());
    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
    let first_line = lines.recv_timeout(std::time::Duration::from_secs(60));
    drop(lock);
    assert!(waiting.wait().unwrap().success() && entry.exists());
    let line = first_line.unwrap();
    let lock_name = entry.with_extension("lock").display().to_string();
    for part in ["Waiting for another process to decode", "leaf.json", &lock_name] {
        assert!(line.contains(part), "{line}");
    }
}

/// LEAF's split counts the 79 windows that overlap the training text, and leaves them out.
#[test]
fn shakespeare_loads_as_leaf_splits_it() {
    let sandbox = Sandbox::new();
    let text = "To be, or not to be: that is the question. ".repeat(14);
    for (split, starts, stated) in [("train", 0..400, 400), ("test", 479..500, 100)] {
        let (x, y): (Vec<&str>, Vec<&str>) = starts.map(|start| text[start..=start + 80].split_at(80)).unzip();
        let shard = json!({"users": ["HAMLET"], "num_samples": [stated], "user_data": {"HAMLET": {"x": x, "y": y}}});
        sandbox.write(&format!("{split}.json"), shard.to_string());
    }
    sandbox.write("leaf.toml", "data = { source = 'leaf', path = '.' }");
    let found = census(&sandbox, "leaf.toml");
    assert_eq!((&found["train_samples"], &found["test_samples"]), (&json!(400), &json!(21)));
}

#[test]
fn parquet_trains_and_says_what_it_chose() {
    let sandbox = Sandbox::new();
    let config = |name: &str| {
        let path = repository("tests/fixtures/parquet").join(name);
        format!("rounds = 2\nround.participants = 1\n[data]\nsource = 'parquet'\npath = {path:?}\n")
    };
    sandbox.write("femnist.toml", config("femnist") + "holdout = 0.25");
    sandbox.write("secret.toml", config("secret-test"));
    sandbox.write("parts.toml", config("by-client") + "holdout = 0.4\nignore_columns = ['client']");
    sandbox.write("folders.toml", config("by-client") + "holdout = 0.4\nclient_column = '__file__'");
    for (name, said) in [
        ("folders", r#"the features leave out "client", which only the folders' names hold"#),
        ("femnist", r#"the labels are "character", the only ClassLabel"#),
        ("femnist", r#"leaves out "writer_id", "hsf_id"; data.client_column can make one of them the clients"#),
        ("secret", "test-00000-of-00001.parquet has no labels, so it is left out"),
        ("secret", "The test set is the validation split"),
        ("parts", r#"2 files are joined; if they are clients, set data.client_column = "client""#),
    ] {
        sandbox.fails(&format!("data {name}.toml --json"), 0, said);
    }
    sandbox.ok("run femnist.toml --set data.client_column=writer_id --out run");
    assert_eq!(sandbox.column("run/clients.csv", "size").iter().sum::<f64>(), 3.0);
    let shard = std::fs::read(repository("tests/fixtures/parquet/femnist/data/train-00001-of-00002.parquet")).unwrap();
    assert_eq!(sandbox.json("run/manifest.json")["inputs"][1]["sha256"], fedclock_base::digest(&shard));
}

#[test]
fn data_shows_a_partition_worked_by_hand() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", "Client;Label;x\na;cat;1\nb;<dog>;2\nb;cat;3,5\nb;<dog>;4\n");
    sandbox.write("test.csv", "x,label,client\n1,cat,c\n");
    sandbox.write("table.toml", "[data]\nsource = 'csv'\npath = 'train.csv'\ntest_path = 'test.csv'\nmin_samples = 2");
    let found = census(&sandbox, "table.toml");
    let counts = ["clients", "empty_clients", "eligible_clients", "train_samples", "test_samples", "classes"];
    assert_eq!(counts.map(|key| found[key].as_u64().unwrap()), [3, 1, 1, 4, 1, 2]);
    assert_eq!(found["size"], json!({"min": 1.0, "p10": 1.2, "p50": 2.0, "p90": 2.8, "max": 3.0, "mean": 2.0}));
    assert_eq!(
        (&found["class_names"], &found["per_client"][1]["labels"]),
        (&json!(["<dog>", "cat"]), &json!([[0, 2], [1, 1]]))
    );
    assert!(!sandbox.path("partition.svg").exists());

    // The divergences are H(5/12, 7/12) − (H(1/3, 2/3) + 1) / 2 and H(3/4, 1/4) − 1/2.
    let text = sandbox.ok("data table.toml");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "csv: 3 clients, 4 training samples in 2 classes",
        "<dog> (2), cat (2)",
        "(bits) 0.021 0.050 0.166 0.282 0.311",
    ] {
        assert!(words.contains(part), "{text}");
    }
    assert!(String::from_utf8(sandbox.read("partition.svg")).unwrap().contains("&lt;dog&gt;"));
    sandbox.ok("data table.toml --out figure.png");
    assert!(sandbox.read("figure.png").starts_with(b"\x89PNG"));
    sandbox.fails("data table.toml --out figure.gif", 2, "end the name in .svg");
    sandbox.fails("data table.toml --set data.label_column=x --set data.shape=[1,2,3,4]", 2, "data.shape: must be");
}

#[test]
fn data_agrees_with_the_clients_of_a_run() {
    let sandbox = Sandbox::new();
    let rows: String = (0..300).map(|row| format!("{row},{}\n", row % 3)).collect();
    sandbox.write("table.csv", format!("x,label\n{rows}"));
    let config =
        "rounds = 0\n[data]\nsource = 'csv'\npath = 'table.csv'\nclients = 12\npartition = 'dirichlet'\nholdout = 0.2";
    sandbox.write("table.toml", config);
    sandbox.ok("run table.toml --out a");
    let found = census(&sandbox, "table.toml");
    let sizes = found["per_client"].as_array().unwrap().iter().map(|client| client["samples"].as_f64().unwrap());
    assert_eq!(sizes.collect::<Vec<_>>(), sandbox.column("a/clients.csv", "size"));
    assert_eq!((&found["class_sizes"], &found["test_samples"]), (&json!([80, 80, 80]), &json!(60)));
    assert!(sandbox.ok("data table.toml --set data.seed=7").contains("held out by data.holdout = 0.2, with seed 7"));
}

#[test]
#[ignore = "needs ../shared"]
fn shared_leaf_files_give_their_known_counts() {
    let sandbox = Sandbox::new();
    sandbox.write("leaf.toml", "data.source = 'leaf'");
    let counts = |name: &str| {
        let found =
            census(&sandbox, &format!("leaf.toml --set data.path={}", shared("data/leaf").join(name).display()));
        ["clients", "train_samples", "test_samples", "classes"].map(|key| found[key].as_u64().unwrap())
    };
    assert_eq!(counts("femnist.tar.xz"), [105, 14_708, 1_685, 62]);
    assert_eq!(counts("synthetic_1_1_test.json")[..3], [30, 1_084 - 108, 108]);
    let path = shared("data/leaf/synthetic_1_1_test.json");
    assert!(sandbox.ok(&format!("data leaf.toml --set data.path={}", path.display())).contains("60 flat features"));
}
