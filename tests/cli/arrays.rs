//! Data sets that are saved as numpy arrays. `tests/fixtures/arrays/make.py` wrote the files.

use crate::{Sandbox, repository};
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    repository("tests/fixtures/arrays").join(name)
}

fn forms(folder: &str) -> Vec<PathBuf> {
    fixture(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Writes `npz.toml`, for the data at `path`. `settings` go before its `[data]`, and `data` inside.
fn configure(sandbox: &Sandbox, path: &Path, settings: &str, data: &str) {
    sandbox.write("npz.toml", format!("rounds = 2\n{settings}\n[data]\nsource = 'npz'\npath = {path:?}\n{data}"));
}

/// What `fedclock data` prints, and its warnings.
fn census(path: &Path) -> (String, String) {
    let sandbox = Sandbox::new();
    configure(&sandbox, path, "", "holdout = 0.5");
    let output = sandbox.command("data npz.toml").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn usual_names_layouts_and_labels_give_the_run_of_the_plain_archive() {
    let sandbox = Sandbox::new();
    let forms = forms("same");
    assert_eq!(forms.len(), 5);
    for (run, form) in [fixture("plain.npz")].iter().chain(&forms).enumerate() {
        configure(&sandbox, form, "round.participants = 2", "clients = 2");
        sandbox.ok(&format!("run npz.toml --out {run}"));
        sandbox.assert_same_bytes("0", &run.to_string());
    }
    let (printed, _) = census(&fixture("same/medmnist.npz"));
    for fact in ["6 training samples in 3 classes", "3×5×6 images", "3 samples: the data's own test split"] {
        assert!(printed.contains(fact), "{printed}");
    }
}

#[test]
fn archives_that_come_from_the_cache_give_their_warnings_again() {
    let sandbox = Sandbox::new();
    // A hundred files are worth an entry in the cache.
    std::fs::create_dir_all(sandbox.path("set/train")).unwrap();
    for name in (0..100).map(|client| format!("set/train/{client}.npz")).chain(["set/stray.npz".into()]) {
        std::fs::copy(fixture("owned/pfllib/train/10.npz"), sandbox.path(&name)).unwrap();
    }
    configure(&sandbox, &sandbox.path("set"), "", "");
    let [cold, warm] = [(); 2].map(|()| sandbox.command("data npz.toml --json").output().unwrap());
    assert!(cold.status.success() && cold.stdout == warm.stdout, "{cold:?}");
    for (output, decodes) in [(cold, true), (warm, false)] {
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains("Decoding") == decodes && stderr.contains("stray.npz"), "{stderr}");
    }
}

#[test]
fn a_folder_of_clients_gives_the_run_of_one_archive_that_names_them() {
    let sandbox = Sandbox::new();
    let forms = forms("owned");
    assert_eq!(forms.len(), 3);
    for (run, form) in [fixture("owned.npz")].iter().chain(&forms).enumerate() {
        configure(&sandbox, form, "round.participants = 2\neval.per_client = true\nclient.learning_rate = 1e-6", "");
        sandbox.ok(&format!("run npz.toml --out {run}"));
        sandbox.assert_same_bytes("0", &run.to_string());
    }
    configure(&sandbox, &fixture("owned/pfllib"), "", "");
    let census: serde_json::Value = serde_json::from_str(&sandbox.ok("data npz.toml --json")).unwrap();
    let clients = census["per_client"].as_array().unwrap().iter();
    let sizes: Vec<String> = clients.map(|client| format!("{}: {}", client["client"], client["samples"])).collect();
    assert_eq!(sizes, [r#""0": 1"#, r#""2": 2"#, r#""10": 3"#]);
}

#[test]
fn a_plain_x_keeps_the_order_of_its_axes() {
    let (printed, warnings) = census(&fixture("plain-channels-last.npz"));
    assert!(printed.contains("5×6×3 images") && warnings.contains("if their channels come last"), "{warnings}");
}

#[test]
fn arrays_that_are_not_used_are_named() {
    let (_, warnings) = census(&fixture("same/medmnist.npz"));
    assert!(warnings.contains(r#"validation samples in ["val_images", "val_labels"] are not used"#), "{warnings}");
    let (_, warnings) = census(&fixture("same/validation.npz"));
    assert!(warnings.contains(r#"evaluations run on the validation samples in ["X_val", "y_val"]"#), "{warnings}");

    let (printed, warnings) = census(&fixture("latest-update.npz"));
    assert!(printed.contains("3 training samples in 2 classes"), "{printed}");
    for fact in
        [r#"["latest_update"] are not used"#, r#"["x_val", "y_val"] are not used"#, "3 of its 6 samples are held"]
    {
        assert!(warnings.contains(fact), "{warnings}");
    }
}

#[test]
fn what_cannot_be_read_is_named_with_the_way_round() {
    let sandbox = Sandbox::new();
    for (name, message) in [
        ("multi-label.npz", "sample 0 has 2 classes, as multi-label data does; other targets need data.python"),
        ("text-labels.npz", "`y` holds text; number the classes with numpy.unique"),
        ("text", "0.npz: in `data`, `x` holds text, or lists of different lengths; save plain arrays"),
        ("../weights/readable/flower.npz", r#"there is no array `x`: the archive has ["arr_0", "arr_1""#),
        ("../weights/readable/dict.npy", "this is one array from numpy.save"),
        ("../pandas", "the folder has no .npz file"),
    ] {
        configure(&sandbox, &fixture(name), "", "");
        sandbox.fails("data npz.toml", 2, message);
    }
}
