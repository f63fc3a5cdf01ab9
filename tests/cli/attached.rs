//! `attach`, with which a run carries its own copy of some inputs.

use crate::Sandbox;
use std::fs;

const ATTACH: &str = "--set attach=own --set profiles.capacity=own/fleet/devices.csv";

fn write_fleet(sandbox: &Sandbox, folder: &str, slowest_ms: u32) {
    fs::create_dir_all(sandbox.path(&format!("{folder}/fleet"))).unwrap();
    let table = format!("client,computation,communication\n1,10,5000\n2,30,2000\n3,{slowest_ms},900\n");
    sandbox.write(&format!("{folder}/fleet/devices.csv"), table);
}

#[test]
fn a_moved_run_resumes_and_verifies_after_the_original_has_gone() {
    let sandbox = Sandbox::new();
    write_fleet(&sandbox, "own", 90);
    sandbox.ok("run small.toml --set profiles.capacity=own/fleet/devices.csv --out plain");
    sandbox.ok(&format!("run small.toml {ATTACH} --set rounds=3"));
    sandbox.ok(&format!("replay small.toml {ATTACH} --out replayed"));
    fs::remove_dir_all(sandbox.path("own")).unwrap();
    fs::rename(sandbox.path("runs/small-1"), sandbox.path("moved")).unwrap();

    sandbox.ok("resume moved --rounds 6");
    sandbox.assert_same_bytes("plain", "moved");
    assert!(sandbox.text("moved/config.toml").contains("capacity = \"attached/fleet/devices.csv\""));
    assert!(sandbox.ok("verify moved").contains("repeats byte for byte"));
    assert!(sandbox.ok("verify replayed").contains("repeats byte for byte"));

    write_fleet(&sandbox, "moved/attached", 91);
    sandbox.fails("resume moved --rounds 9", 2, "devices.csv has changed");
}

#[test]
fn a_comparison_goes_on_with_the_same_files_from_anywhere_and_refuses_others() {
    let sandbox = Sandbox::new();
    let compare = |folder: &str, rest: &str| {
        format!(
            "compare small.toml --set attach={folder} --vary profiles.capacity=generated,attached/fleet/devices.csv {rest}"
        )
    };
    let comparisons = || fs::read_dir(sandbox.path("runs")).unwrap().map(|entry| entry.unwrap().path());
    write_fleet(&sandbox, "first", 90);
    write_fleet(&sandbox, "same", 90);
    write_fleet(&sandbox, "other", 91);
    sandbox.ok(&compare("first", "--seeds 1"));
    sandbox.ok(&compare("same", "--seeds 2"));
    assert_eq!(comparisons().count(), 1);

    let out = format!("--seeds 3 --out {}", comparisons().next().unwrap().display());
    sandbox.fails(&compare("other", &out), 2, "another version of the attached fleet/devices.csv");
    sandbox.ok(&compare("other", "--seeds 1"));
    assert_eq!(comparisons().count(), 2);
}

#[test]
fn a_bad_folder_is_refused_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fails(&format!("run small.toml {ATTACH} --out run"), 2, "own: attach must name a folder");
    sandbox.fails("run small.toml --set attach=. --out run", 2, "would go inside this attached folder");
    sandbox.fails("compare small.toml --set attach=. --vary rounds=1,2", 2, "would go inside this attached folder");
    fs::create_dir(sandbox.path("own")).unwrap();
    sandbox.fails(&format!("run small.toml {ATTACH} --out run"), 2, "devices.csv");
    sandbox.fails(&format!("run small.toml {ATTACH}"), 2, "devices.csv");
    assert!(!sandbox.path("run").exists() && !sandbox.path("runs").exists());

    write_fleet(&sandbox, "own", 90);
    write_fleet(&sandbox, "run/attached", 91);
    sandbox.fails(&format!("run small.toml {ATTACH} --out run"), 2, "would overwrite this folder's attached");
    assert!(sandbox.text("run/attached/fleet/devices.csv").contains("91"));
}

#[test]
fn a_file_is_read_from_the_copy_however_its_path_is_spelt() {
    let sandbox = Sandbox::new();
    write_fleet(&sandbox, "own", 90);
    write_fleet(&sandbox, "beside", 90);
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", sandbox.path("own/.#lock")).unwrap();
    sandbox.ok("run small.toml --set attach=beside/../own --set profiles.capacity=own/fleet/devices.csv --out a");
    assert!(sandbox.text("a/config.toml").contains("capacity = \"attached/fleet/devices.csv\""));
    sandbox.ok("run small.toml --set attach=own --set profiles.capacity=own/../beside/fleet/devices.csv --out b");
    assert!(!sandbox.text("b/config.toml").contains("attached/"));
}

#[test]
fn a_comparison_minds_only_the_files_that_its_runs_read_and_replaces_an_unused_copy() {
    let sandbox = Sandbox::new();
    write_fleet(&sandbox, "own", 90);
    sandbox.write("own/notes.txt", "first");
    let line = format!("compare small.toml {ATTACH} --vary rounds=1,2 --out study --seeds");
    sandbox.ok(&format!("{line} 1"));
    sandbox.write("own/notes.txt", "second");
    let first_run = sandbox.json("study/manifest.json")["variants"][0]["runs"][0].as_str().unwrap().to_owned();
    let next_run = format!("study/{}", first_run.replace("seed-1", "seed-2"));
    write_fleet(&sandbox, &format!("{next_run}/attached"), 91);
    sandbox.ok(&format!("{line} 2"));
    assert!(sandbox.text(&format!("{next_run}/attached/fleet/devices.csv")).contains("3,90,"));
}
