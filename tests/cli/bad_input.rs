use crate::{Sandbox, repository};

#[test]
fn bad_input_exits_2_with_its_cause_and_leaves_no_run() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.npz", &std::fs::read(repository("tests/fixtures/pytorch/linear/data.npz")).unwrap()[..900]);
    sandbox.write("devices.csv", "client,computation,communication\n1,0,5\n");
    sandbox.write("never.csv", "client,start,end,period\n1,5,5,10\n");
    sandbox.write("huge.toml", "#".repeat(2 << 20));
    sandbox.fails("run absent.toml", 2, "absent.toml: No such file");
    sandbox.fails("run huge.toml", 2, "huge.toml: the file is larger than the limit");
    for (arguments, message) in [
        ("--set server.optimizer=yoig", "did you mean \"yogi\""),
        ("--set round.participants=0", "round.participants: must be from 1"),
        ("--learners 0", "0 is not in 1..=1024"),
        ("--set data.source=npz --set data.path=absent.npz", "absent.npz: No such file"),
        ("--set data.source=npz --set data.path=cut.npz --learners 3", "cut.npz: this is not a whole .npz"),
        ("--set data.source=mnist --set data.path=.", "curl -fL"),
        ("--set model.init=cut.npz", "cut.npz: this is not a whole safetensors file"),
        ("--set model.preset=lenet", "the lenet model does not fit the data"),
        ("--set data.min_samples=99999999", "no client is eligible"),
        ("--set client.epochs=1000000", "lower client.steps or client.epochs"),
        ("--set profiles.capacity=devices.csv", "devices.csv: line 2: `computation` must be above 0"),
        ("--set profiles.availability=never.csv", "no eligible client is ever online"),
    ] {
        sandbox.fails(&format!("run small.toml --out a {arguments}"), 2, message);
        assert!(!sandbox.path("a").exists(), "{arguments}");
    }
}

#[test]
fn a_run_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --set rounds=0 --out a");
    sandbox.fails("run small.toml --out a", 2, "already holds a run");
    sandbox.write("config.toml", "mine");
    sandbox.fails("run small.toml --out .", 2, "would overwrite this folder's config.toml");
    assert_eq!(sandbox.read("config.toml"), b"mine");
    sandbox.ok("run small.toml --set rounds=0 --set name=../x");
    sandbox.ok("run small.toml --set rounds=0 --set name=../x");
    assert!(sandbox.path("runs/x-1/manifest.json").exists() && sandbox.path("runs/x-2/manifest.json").exists());
}
