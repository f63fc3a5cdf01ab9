//! The devices of a run: their two rates, their jitter, and how they are tied to the data and the model.

use crate::Sandbox;

/// Each of 40 clients holds one class, and two of them work in a round.
const BY_CLASS: &str = "
rounds = 0
data = { source = 'csv', path = 'rows.csv', label_column = 'label', clients = 40, partition = 'shards', shards_per_client = 1, holdout = 0.01 }
round.participants = 2
";

/// The ranks of distinct values, from 0.
fn ranks(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| values.iter().filter(|&other| other < value).count() as f64).collect()
}

fn spearman(first: &[f64], second: &[f64]) -> f64 {
    let squares: f64 = ranks(first).iter().zip(ranks(second)).map(|(a, b)| (a - b).powi(2)).sum();
    let count = first.len() as f64;
    1.0 - 6.0 * squares / (count * (count * count - 1.0))
}

#[test]
fn a_launch_has_the_three_times_of_the_formula() {
    let sandbox = Sandbox::new();
    sandbox.write("devices.csv", "client,computation,dl_kbps,ul_kbps\n1,10,4000,500\n");
    let profiles = "profiles={capacity='devices.csv',model_kbit=1000,clock_factor=2}";
    sandbox.ok(&format!("run small.toml --set {profiles} --set rounds=1 --out a"));
    let launch = &sandbox.table("a/participation.csv")[0];
    let cell = |name: &str| launch[name].parse::<f64>().unwrap();
    // 5 steps of 20 samples take 3 × 100 × 10 ms.
    assert_eq!(["download_s", "compute_s", "upload_s", "finish"].map(cell), [0.5, 6.0, 4.0, 10.5]);
    assert_eq!(["steps", "kbit_down", "kbit_up"].map(cell), [5.0, 1000.0, 1000.0]);
    assert_eq!(sandbox.column("a/clients.csv", "ul_kbps")[0], 500.0);
    assert!(
        ["download", "compute", "upload"]
            .iter()
            .all(|phase| sandbox.text("a/report.html").contains(&format!(">{phase}<")))
    );

    // The model has 60 × 21 + 21 × 10 multiply-adds, which is 2,940 operations: a quarter of the reference.
    sandbox.ok(&format!("replay small.toml --set {profiles} --set profiles.reference_mflop=0.01176 --out b"));
    assert_eq!(sandbox.column("b/participation.csv", "compute_s")[0], 1.5);
}

#[test]
fn two_policies_under_one_seed_meet_the_same_jitter() {
    let sandbox = Sandbox::new();
    let first_launches = |policy: &str| {
        let sets = format!("--set profiles={{jitter=0.5}} --set sampler={{policy='{policy}'}} --set rounds=30");
        sandbox.ok(&format!("replay small.toml {sets} --out {policy}"));
        let mut launches = sandbox.table(&format!("{policy}/participation.csv"));
        launches.sort_by_key(|launch| launch["round"].parse::<u32>().unwrap());
        let mut times = std::collections::BTreeMap::new();
        for launch in launches {
            times
                .entry(launch["client"].clone())
                .or_insert([&launch["compute_s"], &launch["upload_s"]].map(String::clone));
        }
        times
    };
    let random = first_launches("random");
    let fedcs = first_launches("fedcs");
    let shared: Vec<&String> = fedcs.keys().filter(|&client| random.contains_key(client)).collect();
    assert!(shared.len() > 50 && shared.iter().all(|&client| random[client] == fedcs[client]));
    assert!(sandbox.read("random/clients.csv") == sandbox.read("fedcs/clients.csv"));
}

#[test]
fn devices_follow_the_labels_by_the_correlation_for_every_seed() {
    let sandbox = Sandbox::new();
    // Client i holds only class 39 − i.
    let rows: String = (0..40 * 25).map(|row| format!("{},{},{}\n", row % 40, 39 - row % 40, row % 7)).collect();
    sandbox.write("rows.csv", format!("client,label,x\n{rows}"));
    sandbox.write("named.toml", "rounds = 0\ndata = { source = 'csv', path = 'rows.csv', label_column = 'label', client_column = 'client' }\nclient.batch_size = 5");
    let classes: Vec<f64> = (0..40).rev().map(f64::from).collect();
    for (seed, correlation) in [(1, 1.0), (2, -1.0), (3, 0.6), (4, 0.6), (5, -0.3)] {
        sandbox
            .ok(&format!("replay named.toml --set seed={seed} --set profiles.correlation={correlation} --out {seed}"));
        let found = spearman(&classes, &sandbox.column(&format!("{seed}/clients.csv"), "duration"));
        assert!((found - correlation).abs() < 0.03, "seed {seed}: {found}, not {correlation}");
    }
}

#[test]
fn a_comparison_warns_of_a_capacity_file_that_fits_one_partition() {
    let sandbox = Sandbox::new();
    let rows: String = (0..400).map(|row| format!("{},{},{}\n", row % 40, row % 7, row % 3)).collect();
    sandbox.write("rows.csv", format!("label,x,y\n{rows}"));
    sandbox.write("classes.toml", BY_CLASS);
    let devices = |count: u32| (0..count).map(|id| format!("{id},{},900\n", 10 + id)).collect::<String>();
    sandbox.write("forty.csv", format!("client,computation,communication\n{}", devices(40)));
    sandbox.write("trace.csv", format!("client,computation,communication\n{}", devices(55)));
    let warns = |arguments: &str| {
        let log =
            sandbox.log(&format!("compare classes.toml --vary rounds=0 --set profiles.capacity=forty.csv {arguments}"));
        log.contains("each seed divides the data among them anew")
    };
    assert!(warns("--seeds 2 --out c"));
    assert!(sandbox.text("c/report.html").contains("forty.csv has one device for each of the 40 clients"));
    assert!(!warns("--seeds 1"));
    for setting in ["data.seed=1", "profiles.correlation=0.5", "profiles.capacity=trace.csv", "data.client_column=x"] {
        assert!(!warns(&format!("--seeds 2 --set {setting}")), "{setting}");
    }
}
