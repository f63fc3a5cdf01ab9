//! The recorded frames. `python/tests/test_frames.py` checks that the worker gives these replies to these requests.

use super::messages::*;
use crate::backend::Scores;
use fedclock_data::Samples;
use fedclock_protocol::{Constant, Packed, TensorInfo, ToLearner};
use fedclock_python::{Hook, frame};
use serde::de::{DeserializeOwned, IgnoredAny};

fn recording(name: &str) -> String {
    format!("{}/../python/tests/frames/learner-{name}.bin", env!("CARGO_MANIFEST_DIR"))
}

fn floats(name: &str, shape: &[usize], values: &[f32]) -> Constant {
    let bytes = Packed(bytemuck::cast_slice(values).to_vec());
    Constant { name: name.into(), shape: shape.into(), dtype: "F32".into(), bytes }
}

#[test]
fn the_recorded_requests_are_what_this_side_sends() {
    let hook = |section, text: &str, args: &str| {
        Hook::new(section, Some(text.as_ref()), Some(&args.parse().unwrap())).unwrap().unwrap()
    };
    let (load, build) = (hook("data", "hooks.py:load", ""), hook("model", "hooks.py:build", "scale = 7"));
    let stored = Samples::bytes(vec![2, 4, 9, 9, 6, 8], 2, vec![0, 0, 1]);
    let job = |weight, rate, samples| Job {
        client: "b".into(),
        size: 2,
        version: 3,
        weight,
        rate,
        seed: u64::MAX,
        samples,
        correction: None,
        for_hook: None,
    };
    let (weight, twin) = (floats("weight", &[2], &[1.0, 2.0]), floats("twin", &[2], &[1.0, 2.0]));
    let tensors = vec![weight, twin, floats("scale", &[], &[2.0]), floats("last", &[], &[5.0])];
    let initial = Packed(vec![1.0, 2.0, 5.0]);
    let frames = [
        frame(&Request::Load { hook: &load, seed: 1, clients: 100, path: None }),
        frame(&Request::Fingerprint { folder: "data".as_ref() }),
        frame(&Request::Stack { batches: vec![Batches::own(Some(0), vec![0, 1], 2)] }),
        frame(&Request::Gather { samples: Batches::own(Some(0), vec![1], 1) }),
        frame(&Request::Build {
            hook: &build,
            seed: 2,
            gpu: None,
            format: Some(Format { shape: vec![2], classes: 2, is_text: false, scaling: vec![[0.5, 0.0]; 2] }),
            init: Some(Init { path: "init.safetensors".as_ref(), tensors }),
            stepping: StepSettings {
                optimizer: Default::default(),
                momentum: 0.0,
                weight_decay: 0.0,
                proximal_mu: 0.0,
                clip_norm: None,
            },
        }),
        frame(&Request::Examine {
            trial: Batches::of(&stored, &[0, 0], 128),
            survey: Batches::of(&stored, &[0, 1, 2], 128),
        }),
        frame(&Request::Describe { with_constants: true }),
        frame(&Request::MeanLabels { weights: &initial, survey: Batches::own(None, vec![0, 0], 128) }),
        frame(&Request::CountFlops { weights: &initial, survey: Batches::own(None, vec![0, 0], 128) }),
        frame(&ToLearner::Model { version: 3, oldest: 3, weights: Packed(vec![1.0, -1.0, 0.0]).into() }),
        frame(&Request::Train {
            jobs: vec![
                job(2.0, 0.25, Batches::of(&stored, &[2, 0], 1)),
                job(1.0, 0.25, Batches::own(Some(1), vec![0], 1)),
                job(1.0, f32::MAX, Batches::own(Some(1), vec![0], 1)),
            ],
        }),
        frame(&Request::Score { version: 3, seed: 0, samples: Batches::own(None, vec![0], 128) }),
        frame(&Request::Probe { version: 3, seed: 0, samples: Batches::own(Some(0), vec![0, 1], 128) }),
    ];
    let sent = frames.map(Result::unwrap).concat();
    if std::env::var_os("FEDCLOCK_RECORD").is_some() {
        std::fs::write(recording("requests"), &sent).unwrap();
    }
    assert!(sent == std::fs::read(recording("requests")).unwrap());
}

#[test]
fn the_recorded_replies_read_as_the_case_worked_by_hand() {
    fn next<R: DeserializeOwned>(rest: &mut &[u8]) -> R {
        *rest = &rest[4..];
        rmp_serde::from_read(rest).unwrap()
    }
    let replies = std::fs::read(recording("replies")).unwrap();
    let rest = &mut &replies[..];
    let (ids, files) = (vec!["b".into(), "a".into()], vec!["hooks.py".into()]);
    let loaded = Loaded {
        ids,
        sizes: Packed(vec![2, 1]),
        test_samples: 1,
        test_sizes: Packed(vec![0, 1]),
        files,
        taken: vec![],
        is_pool: false,
    };
    assert_eq!(loaded, next(rest));
    assert_eq!(next::<Fingerprinted>(rest).digest.len(), 64);
    next::<IgnoredAny>(rest);
    assert_eq!(Gathered { shape: vec![2], features: Packed(vec![3.0, 4.0]), labels: Packed(vec![1]) }, next(rest));

    assert_eq!(Built { warnings: vec![] }, next(rest));
    let examined: Examined = next(rest);
    let weight = TensorInfo { name: "weight".into(), shape: vec![2], is_buffer: false, aliases: vec!["twin".into()] };
    assert_eq!(
        examined.tensors,
        [weight, TensorInfo { name: "last".into(), is_buffer: true, ..TensorInfo::default() }]
    );
    assert_eq!(examined.digest, fedclock_base::digest(bytemuck::cast_slice(&[1.0f32, 2.0, 5.0, 2.0])));
    assert!(examined.metrics == ["largest", "classes"] && examined.constant_bytes == 4 && !examined.is_language_model);
    let constants = vec![floats("scale", &[], &[2.0])];
    assert_eq!(Described { weights: Packed(vec![1.0, 2.0, 5.0]), constants }, next(rest));
    assert_eq!(Averaged { means: Packed(vec![0.5, 0.0]) }, next(rest));
    // The model only multiplies element by element.
    assert_eq!(Counted { flops: 0.0 }, next(rest));
    next::<IgnoredAny>(rest);

    // The loss is 2 × x[label] × weight[label], and `last` is the mean of the last batch. The first job sees (3, 4)
    // and then (1, 2), and adds 2 × (-0.5, -2, 1.5). The second sees (2, 0), and adds (-1, 0, 1). The third overflows.
    // The last value of each is the buffer's, which is no part of a norm.
    let outcome = |losses: &[f32], update_norm| {
        Some(Outcome { losses: Packed(losses.into()), update_norm, state: Packed(vec![]), reply: Packed(vec![]) })
    };
    let outcomes = vec![outcome(&[-8.0, 2.0], 4.25f64.sqrt()), outcome(&[4.0], 1.0), None];
    assert_eq!(Summed { sum: Packed(vec![-2.0, -4.0, 4.0]), outcomes }, next(rest));
    // That loss does not reward the label's score, so the model has no ranks.
    assert!(!examined.has_ranks && examined.warnings.len() == 1 && examined.warnings[0].contains("has no top-1"));
    let scores = Scores { losses: Packed(vec![-2.0]), ranks: Packed(vec![]), metrics: Packed(vec![2.0, 2.0]) };
    assert_eq!(scores, next(rest));
    assert!(Probed { losses: Packed(vec![2.0, -8.0]) } == next(rest) && rest.is_empty());
}
