//! The CUDA back end without a GPU: its kernels and launch plan run on the host, and real NVRTC compiles them.

use super::device::{Buffer, args};
use super::host::Host;
use super::source::{self, FIXED_KERNELS, Kernel};
use super::*;
use crate::cpu;
use crate::testing::graphs::GraphCase;
use crate::testing::plans::{Plan, assert_orders_are_independent, joined};
use crate::testing::{
    assert_close, assert_matches_reference, fixture, job, load, odd_workloads, preset_workloads, usual, wide_workloads,
    workload,
};
use fedclock_data::Shape;
use fedclock_protocol::{Job, Order, Work};
use std::collections::BTreeSet;

fn on_host(host: &Rc<Host>, workload: &Arc<Workload>) -> CudaTrainer {
    CudaTrainer::new(host.clone(), workload.clone()).unwrap()
}

/// Synthetic data, which is made on demand, with clients of very different step counts.
fn on_demand() -> (String, Arc<Workload>) {
    let settings = "seed = 1\ndata = { source = 'synthetic', clients = 4 }\nclient = { epochs = 1, batch_size = 50, learning_rate = 0.01 }";
    ("synthetic".into(), Arc::new(load(settings)))
}

/// The model with every operation, under plain SGD and with the other local options.
fn sample_workloads() -> [(String, Arc<Workload>); 2] {
    let plain = sample::workload_with("client = { batch_size = 4, epochs = 1 }", &[3, 1, 9]).unwrap();
    [("plain".into(), plain), ("options".into(), sample::workload().unwrap())].map(|(name, w)| (name, Arc::new(w)))
}

/// Three rounds of federated averaging, with each round's sum checked against the CPU's.
fn assert_rounds_match_cpu(gpu: &mut CudaTrainer, context: &str) {
    let workload = gpu.workload.clone();
    let (mut cpu, mut weights) = (cpu::trainer(workload.clone(), 1), workload.initial());
    for round in 1..=3u32 {
        // Odd clients are a round late.
        let job = |client: u32| Job { launch: round, version: (round - client % 2).max(1), weight: 0.3, ..job(client) };
        let orders: Vec<Order> = (0..workload.work.len() as u32).map(|client| usual(&workload, job(client))).collect();
        cpu.store(round, round - 1, &weights).unwrap();
        gpu.store(round, round - 1, &weights).unwrap();
        let (actual, expected) = (gpu.train(&orders).unwrap(), cpu.train(&orders).unwrap());
        assert_close(&workload, &actual.sum, &expected.sum.iter().map(|&x| x.into()).collect::<Vec<_>>(), context);
        for (actual, expected) in actual.measured.iter().zip(&expected.measured) {
            let [norm, expected_norm] = [actual, expected].map(|measured| measured.unwrap().update_norm);
            let is_near = (norm - expected_norm).abs() <= 1e-4 * expected_norm + 1e-5;
            assert!(is_near, "the norm is {norm}, not {expected_norm}, for {context}");
        }
        let total_weight = 0.3 * orders.len() as f32;
        for (index, (weight, sum)) in weights.iter_mut().zip(actual.sum).enumerate() {
            *weight = if index < workload.model.trained { *weight + sum } else { sum / total_weight };
        }
    }
}

/// Checks every operation against PyTorch and the CPU back end. Then checks odd models, bytes, data on demand and the
/// presets against the CPU back end and the reference.
fn assert_correct(host: &Rc<Host>) {
    for (context, workload) in sample_workloads() {
        assert_rounds_match_cpu(&mut on_host(host, &workload), &context);
    }
    for case in GraphCase::stored() {
        case.assert_followed_by(&mut on_host(host, &case.workload));
    }
    let others = [("bytes".into(), Arc::new(fixture("bytes"))), on_demand()];
    for (context, workload) in odd_workloads().take(120).chain(others).chain(wide_workloads()).chain(preset_workloads())
    {
        assert_rounds_match_cpu(&mut on_host(host, &workload), &context);
        assert_matches_reference(&workload, &mut [Box::new(on_host(host, &workload))], &context);
    }
}

#[test]
#[ignore = "needs g++"]
fn kernels_match_pytorch_and_the_cpu_on_every_operation_and_on_odd_shapes() {
    assert_correct(&Host::new());
}

#[test]
#[ignore = "needs g++ and PyTorch"]
fn kernels_match_pytorch_on_random_graphs_and_large_models() {
    let host = Host::new();
    for case in GraphCase::generated() {
        case.assert_followed_by(&mut on_host(&host, &case.workload));
    }
}

#[test]
#[ignore = "needs g++"]
fn augmented_bytes_go_to_the_device_with_their_tasks() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/pytorch/bytes/data.npz");
    let data = format!("data = {{ source = 'npz', path = '{path}', augment = {{ crop = 1, flip = true }} }}");
    let client = "client = { steps = 2, batch_size = 3, learning_rate = 0.01 }";
    let workload = Arc::new(load(&format!("seed = 1\n{data}\nmodel.preset = 'logistic'\n{client}")));
    assert!(workload.shared_samples().is_none() && workload.data.test.features.are_bytes());
    assert_rounds_match_cpu(&mut on_host(&Host::new(), &workload), "augmented bytes");
}

/// Each is a piece of the source, what replaces it, and a part of the message with which [`assert_correct`] then fails.
const FAULTS: [(&str, &str, &str); 15] = [
    ("all(client.rate) * gradient", "all((BROKEN ? 1.01f : 1.0f) * client.rate) * gradient", ", not "),
    ("__syncthreads();  // the panels are free", "if (!BROKEN) __syncthreads();", ", not "),
    ("__syncthreads();  // the panels are staged", "if (!BROKEN) __syncthreads();", ", not "),
    ("__syncthreads();  // the shares are in", "if (!BROKEN) __syncthreads();", ", not "),
    (
        "__syncthreads();  // the sums are staged",
        "if (!BROKEN || threadIdx.x < 128) __syncthreads();",
        "only some threads",
    ),
    ("FOR_EACH(i, batch * len) {", "FOR_EACH(i, batch * len - BROKEN) {", ", not "),
    ("FOR_EACH(i, len) own(weights, len)[i] =", "FOR_EACH(i, len + BROKEN) own(weights, len)[i] =", "out of bounds"),
    ("return channels % 4 == 0 ? 4 : 1;", "return channels % (BROKEN ? 2 : 4) == 0 ? 4 : 1;", "an access is"),
    ("if (i < trained) sum +=", "if (i < trained || BROKEN) sum +=", "the norm is"),
    ("(i < trained ? start_of(", "(i < trained || BROKEN ? start_of(", ", not "),
    (
        "step < tasks[blockIdx.y].steps ?",
        "step < tasks[BROKEN ? 0 : blockIdx.y].steps && step < tasks[blockIdx.y].steps ?",
        ", not ",
    ),
    ("spread / (count - 1)", "spread / (count - !BROKEN)", ", not "),
    ("for (int part = 0; part < s.parts;", "for (int part = BROKEN; part < s.parts;", ", not "),
    ("from_later = is_last ?", "from_later = is_last || BROKEN ?", ", not "),
    ("&& row != padding_row;", "&& (row != padding_row || BROKEN);", ", not "),
];

#[test]
#[ignore = "needs g++"]
fn broken_kernels_fail_that_test_and_the_check_at_start() {
    let hosts = Host::with_faults(&FAULTS.map(|(right, wrong, _)| (right, wrong)));
    let [(_, workload), _] = sample_workloads();
    for (host, (_, wrong, symptom)) in hosts.iter().zip(FAULTS) {
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| assert_correct(host))).unwrap_err();
        let message = panic.downcast_ref::<String>().unwrap();
        assert!(message.contains(symptom), "{wrong:?} gave {message}");
        assert!(check::compare(&mut on_host(host, &workload)).is_err(), "{wrong:?} passed the check");
    }
}

#[test]
#[ignore = "needs g++"]
fn a_launch_with_an_argument_of_the_wrong_type_fails() {
    let host: Rc<dyn Device> = Host::new();
    let values = Buffer::<f32>::new(&host, 3).unwrap();
    assert!(host.launch("clear", 1, 1, args![&values, 3]).is_ok());
    assert!(host.launch("clear", 1, 1, args![&values, 3.0]).unwrap_err().to_string().contains("clear takes"));
}

#[test]
#[ignore = "needs g++"]
fn correct_kernels_pass_the_check_at_start() {
    let host = Host::new();
    let others = sample_workloads().into_iter().chain([on_demand()]);
    for (context, workload) in odd_workloads().take(30).chain(others).chain(preset_workloads()) {
        assert_eq!(check::compare(&mut on_host(&host, &workload)).err(), None, "{context}");
    }
}

#[test]
#[ignore = "needs g++"]
fn deep_models_pass_the_check_at_start_even_where_a_batch_norm_has_one_pixel() {
    let host = Host::new();
    for (preset, optimizer) in [("mobile", "adam"), ("resnet20", "sgd")] {
        let settings = format!("model.preset = '{preset}'\nclient = {{ batch_size = 2, optimizer = '{optimizer}' }}");
        let workload = workload(&settings, Shape::image(1, 4, 4), &[2, 20, 3, 17], 4).unwrap();
        assert_eq!(workload.model.graph.needs_two_samples(), preset == "mobile");
        assert_eq!(check::compare(&mut on_host(&host, &workload)).err(), None, "{preset}");
    }
}

#[test]
#[ignore = "needs g++"]
fn a_cohort_too_large_for_memory_runs_in_slices_with_the_same_bits() {
    let host = Host::new();
    let workload = Arc::new(sample::workload().unwrap());
    let orders: Vec<Order> = (0..11).map(|launch| usual(&workload, Job { launch, ..job(launch % 3) })).collect();
    let results = [1 << 30, 12 << 20, 6 << 20, 3 << 19].map(|memory| {
        host.memory.set(memory);
        let mut trainer = on_host(&host, &workload);
        trainer.store(0, 0, &workload.initial()).unwrap();
        (trainer.slice, trainer.train(&orders).unwrap(), trainer.evaluate(0, 3..40).unwrap())
    });
    // Somebody else takes most of the memory after the start.
    host.memory.set(1 << 30);
    let mut squeezed = on_host(&host, &workload);
    host.memory.set(3 << 20);
    squeezed.store(0, 0, &workload.initial()).unwrap();
    assert!(squeezed.train(&orders).unwrap() == results[0].1 && squeezed.slice < 11);

    let slices = results.each_ref().map(|result| result.0);
    assert!(slices[0] >= 11 && slices[1] < 11 && slices[3] == 1 && slices.is_sorted_by(|a, b| a > b), "{slices:?}");
    assert!(results.iter().all(|(_, trained, scores)| (trained, scores) == (&results[0].1, &results[0].2)));
}

#[test]
#[ignore = "needs g++"]
fn planned_work_matches_pytorch() {
    let host = Host::new();
    for plan in Plan::all() {
        plan.assert_followed_by(&mut on_host(&host, &plan.workload));
    }
}

#[test]
#[ignore = "needs g++"]
fn other_orders_and_grown_buffers_change_no_bit() {
    let host = Host::new();
    assert_orders_are_independent(12, |workload| Box::new(on_host(&host, workload)));

    // Those models have no norm, LSTM or embedding.
    let workload = Arc::new(sample::workload_with("client.batch_size = 4", &[9, 1, 70]).unwrap());
    let train = |orders: &[Order]| {
        let mut trainer = on_host(&host, &workload);
        trainer.store(0, 0, &workload.initial()).unwrap();
        trainer.train(orders).unwrap()
    };
    let orders = [(0, 2, 4), (2, 1, 70), (1, 3, 1)]
        .map(|(client, steps, batch)| Order::new(job(client), Work::new(steps, batch)));
    let alone = orders.map(|order| train(&[order]));
    assert!(alone.iter().all(|own| own.measured[0].is_some()) && train(&orders) == joined(&alone));
}

#[test]
#[ignore = "needs g++"]
fn large_batches_run_in_smaller_slices_and_leave_the_usual_ones_their_size() {
    let host = Host::new();
    let workload = workload("model.preset = 'logistic'", Shape::flat(500), &[400], 300).unwrap();
    let orders: Vec<Order> = (0..8).map(|launch| Order::new(Job { launch, ..job(0) }, Work::new(1, 400))).collect();
    // One of these batches takes 1.6 MB, so the smaller memory cannot hold them all.
    let results = [1 << 30, 8 << 20].map(|memory| {
        host.memory.set(memory);
        let mut trainer = on_host(&host, &workload);
        let usual_slice = trainer.slice;
        trainer.store(0, 0, &workload.initial()).unwrap();
        let result = (trainer.train(&orders).unwrap(), trainer.evaluate(0, 0..300).unwrap());
        assert!(usual_slice >= 8 && trainer.slice == usual_slice);
        result
    });
    assert!(results[0] == results[1]);
}

#[test]
#[ignore = "needs g++"]
fn a_diverged_job_adds_nothing() {
    let workload = Arc::new(sample::workload().unwrap());
    let mut trainer = on_host(&Host::new(), &workload);
    trainer.store(0, 0, &workload.initial()).unwrap();
    trainer.store(1, 0, &workload.initial().iter().map(|w| w * 1e20).collect::<Vec<_>>()).unwrap();
    let together = trainer.train(&[Job { version: 1, ..job(0) }, job(1)].map(|job| usual(&workload, job))).unwrap();
    let alone = trainer.train(&[usual(&workload, job(1))]).unwrap();
    assert!(alone.measured[0].is_some() && together.measured == [None, alone.measured[0]] && together.sum == alone.sum);
}

#[test]
#[ignore = "needs g++ and NVRTC"]
fn nvrtc_compiles_every_kernel_with_the_parameters_that_launches_pass() {
    let host = Host::new();
    let with_adam = Arc::new(sample::workload_with("client.optimizer = 'adam'", &[9, 1, 3]).unwrap());
    for workload in [Arc::new(sample::workload().unwrap()), with_adam, Arc::new(fixture("bytes"))] {
        check::compare(&mut on_host(&host, &workload)).unwrap();
    }
    let launched = host.launched.borrow();
    let function_of = |name: &str| name.split("__").next().unwrap().to_owned();
    let all = source::for_host();
    let declared = all.lines().filter_map(|line| line.strip_prefix("KERNEL ").or(line.strip_prefix("SHAPED ")));
    let declared: BTreeSet<String> = declared.map(|line| line.split('(').next().unwrap().into()).collect();
    assert_eq!(launched.keys().map(|name| function_of(name)).collect::<BTreeSet<_>>(), declared);

    // One shape of each function is enough to show its parameters.
    let mut shaped: Vec<Kernel> = host.loaded.borrow().values().cloned().collect();
    shaped.dedup_by_key(|kernel| function_of(&kernel.name));
    let units = [
        (source::of_fixed_kernels(), FIXED_KERNELS.to_vec()),
        (source::of_shaped_kernels(&shaped), shaped.iter().map(|kernel| kernel.name.as_str()).collect()),
    ];
    let compilers = Compilers::find(&PythonConfig::default());
    let nvrtc = compilers.newest().unwrap();
    for architecture in [nvrtc.architectures[0].max(70), 80, 90] {
        for (source, kernels) in &units {
            let nvrtc::Compiled { cubin, ptx } = nvrtc.compile(source, architecture).unwrap();
            assert!(cubin.starts_with(b"\x7fELF") && !ptx.contains("atom.") && !ptx.contains("\tred."));
            assert_eq!(ptx.matches(".entry ").count(), kernels.len());
            for &kernel in kernels {
                let passed: Vec<&str> = launched[kernel].iter().map(|kind| in_ptx(kind)).collect();
                assert_eq!(parameters_in_ptx(&ptx, kernel), passed, "{kernel} for sm_{architecture}");
            }
        }
    }
}

/// How PTX declares a parameter that the host describes as `kind`.
fn in_ptx(kind: &str) -> &'static str {
    match kind {
        "i32" => ".u32",
        "f32" => ".f32",
        "&i32" | "&f32" => "16 bytes",
        _ => ".u64",
    }
}

fn parameters_in_ptx<'a>(ptx: &'a str, kernel: &str) -> Vec<&'a str> {
    let entry = ptx.split_once(&format!(".entry {kernel}(")).unwrap().1.split_once(')').unwrap().0;
    let kind = |parameter: &'a str| match parameter.trim_end().ends_with("[16]") {
        true => "16 bytes",
        false => parameter.split_whitespace().nth(1).unwrap(),
    };
    entry.split(',').map(kind).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn compiled_kernels_are_cached_and_a_damaged_cache_is_replaced() {
    let compilers = Compilers::find(&PythonConfig::default());
    let (nvrtc, cache) = (compilers.newest().unwrap(), tempfile::tempdir().unwrap());
    let source = source::of_fixed_kernels();
    let cubin = nvrtc.cubin(&source, 90, Some(cache.path())).unwrap();
    let file = std::fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&file, format!("abc{}", fedclock_base::digest(b"abc"))).unwrap();
    assert_eq!(nvrtc.cubin(&source, 90, Some(cache.path())).unwrap(), b"abc");
    std::fs::write(&file, &cubin[..1000]).unwrap();
    assert!(nvrtc.cubin(&source, 90, Some(cache.path())).unwrap() == cubin);
    assert!(nvrtc.cubin(&source, 20, None).unwrap_err().to_string().contains("cannot compile for sm_20"));
}
