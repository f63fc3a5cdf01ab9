//! Gradients and whole rounds against the answers from `scripts/make_fixtures.py`.

use crate::{Sandbox, repository};
use safetensors::SafeTensors;
use std::collections::BTreeMap;

pub(crate) fn tensors(bytes: &[u8]) -> BTreeMap<String, (Vec<usize>, Vec<f32>)> {
    let floats = |data: &[u8]| data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    let file = SafeTensors::deserialize(bytes).unwrap();
    file.iter().map(|(name, view)| (name.to_owned(), (view.shape().to_vec(), floats(view.data())))).collect()
}

#[test]
fn every_case_matches_to_a_relative_1e_4() {
    let sandbox = Sandbox::new();
    let cases: Vec<_> = std::fs::read_dir(repository("tests/fixtures/pytorch")).unwrap().map(Result::unwrap).collect();
    assert!(cases.len() >= 17);
    for entry in cases {
        let case = entry.file_name().into_string().unwrap();
        sandbox.ok(&format!("run @tests/fixtures/pytorch/{case}/config.toml --out {case}"));
        let fixture = |name: &str| std::fs::read(entry.path().join(name)).unwrap();
        let (start, expected) = (tensors(&fixture("init.safetensors")), tensors(&fixture("expected.safetensors")));
        let actual = tensors(&sandbox.read(&format!("{case}/model.safetensors")));
        assert!(actual.keys().eq(expected.keys()));
        for (name, (shape, expected)) in &expected {
            // Relative to how far the tensor moved, which is stricter than to its size.
            let moved = expected.iter().zip(&start[name].1).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            let close = actual[name].1.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4 * moved);
            assert!(close && moved > 0.0 && actual[name].0 == *shape, "{case}: {name}");
        }

        let figures: serde_json::Value = serde_json::from_slice(&fixture("expected.json")).unwrap();
        let check = |key: &str, actual: &[f64]| {
            let expected = figures[key].as_array().cloned().unwrap_or(vec![figures[key].clone()]);
            let close = actual.iter().zip(&expected).all(|(a, b)| (a - b.as_f64().unwrap()).abs() <= 1e-4 * a.abs());
            assert!(close && actual.len() == expected.len(), "{case}: {key} is {actual:?}, not {expected:?}");
        };
        check("train_loss", &sandbox.column(&format!("{case}/rounds.csv"), "train_loss"));
        check("utility", &sandbox.column(&format!("{case}/participation.csv"), "utility"));
        for key in ["loss", "top_1", "top_5"] {
            check(key, &sandbox.perf(&case, key)[1..]);
        }
    }
}
