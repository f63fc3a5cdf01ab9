//! The CUDA back end without a GPU: its kernels and launch plan run on the host, and real NVRTC compiles them.

use super::device::{KERNELS, SOURCE};
use super::host::Host;
use super::*;
use crate::cpu;
use crate::testing::plans::{Plan, assert_orders_are_independent};
use crate::testing::{
    assert_close, assert_matches_reference, fixture, job, load, odd_workloads, preset_workloads, usual, wide_workloads,
    workload,
};
use fedclock_data::Shape;
use fedclock_protocol::{Job, Order, Work};

fn on_host(host: &Rc<Host>, workload: &Arc<Workload>) -> CudaTrainer {
    CudaTrainer::new(host.clone(), workload.clone()).unwrap()
}

/// Synthetic data, which is made on demand, with clients of very different step counts.
fn on_demand() -> (String, Arc<Workload>) {
    let settings = "seed = 1\ndata = { source = 'synthetic', clients = 4 }\nclient = { epochs = 1, batch_size = 50, learning_rate = 0.01 }";
    ("synthetic".into(), Arc::new(load(settings)))
}

/// Three rounds of federated averaging, with each round's sum checked against the CPU's.
fn assert_rounds_match_cpu(gpu: &mut CudaTrainer, context: &str) {
    let workload = gpu.workload.clone();
    let (mut cpu, mut weights) = (cpu::trainer(workload.clone(), 1), workload.initial.clone());
    for round in 1..=3u32 {
        // Odd clients are a round late.
        let job = |client: u32| Job { launch: round, version: (round - client % 2).max(1), weight: 0.3, ..job(client) };
        let orders: Vec<Order> = (0..workload.work.len() as u32).map(|client| usual(&workload, job(client))).collect();
        cpu.store(round, round - 1, &weights).unwrap();
        gpu.store(round, round - 1, &weights).unwrap();
        let (actual, expected) = (gpu.train(&orders).unwrap(), cpu.train(&orders).unwrap());
        assert_close(&workload, &actual.sum, &expected.sum.iter().map(|&x| x.into()).collect::<Vec<_>>(), context);
        weights.iter_mut().zip(actual.sum).for_each(|(weight, delta)| *weight += delta);
    }
}

/// Checks presets, bytes, data on demand and `odd` odd models, against the CPU back end and against the reference.
fn assert_correct(host: &Rc<Host>, odd: usize) {
    let others = [("bytes".into(), Arc::new(fixture("bytes"))), on_demand()];
    for (context, workload) in odd_workloads().take(odd).chain(others).chain(wide_workloads()).chain(preset_workloads())
    {
        assert_rounds_match_cpu(&mut on_host(host, &workload), &context);
        assert_matches_reference(&workload, &mut [Box::new(on_host(host, &workload))], &context);
    }
}

#[test]
#[ignore = "needs g++"]
fn kernels_match_the_cpu_on_presets_and_odd_shapes() {
    assert_correct(&Host::compile(SOURCE), 120);
}

#[test]
#[ignore = "needs g++"]
fn broken_kernels_fail_that_test_and_the_check_at_start() {
    for (right, wrong, symptom) in [
        ("c[at] -= rate * sum;", "c[at] -= 1.001f * rate * sum;", ", not "),
        ("__syncthreads();  // the tiles are free", "", ", not "),
        ("__syncthreads();  // the sums are staged", "if (thread < 128) __syncthreads();", "only some threads"),
        ("FOR_EACH(i, batch * len) {", "FOR_EACH(i, batch * len - 1) {", ", not "),
        ("FOR_EACH(i, len) own(weights, len)[i] =", "FOR_EACH(i, len + 1) own(weights, len)[i] =", "out of bounds"),
        ("int layer, int threshold, float scale", "int layer, float threshold, float scale", "dropout takes"),
        ("sum += (double)delta * delta;", "sum += (double)weighted * weighted;", "the norm is"),
        ("step < tasks[blockIdx.y].steps ?", "step < min(tasks[0].steps, tasks[blockIdx.y].steps) ?", ", not "),
    ] {
        assert_eq!(SOURCE.matches(right).count(), 1, "{right}");
        let host = Host::compile(&SOURCE.replace(right, wrong));
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| assert_correct(&host, 120))).unwrap_err();
        let message = panic.downcast_ref::<String>().unwrap();
        assert!(message.contains(symptom), "{wrong:?} gave {message}");

        let settings = "model.layers = [{ type = 'dropout' }, { type = 'linear', features = 5 }]";
        let workload = workload(settings, Shape::flat(90), &[9, 1, 4], 3).unwrap();
        assert!(check::compare(&mut on_host(&host, &workload)).is_err(), "{wrong:?} passed the check");
    }
}

#[test]
#[ignore = "needs g++"]
fn correct_kernels_pass_the_check_at_start() {
    let host = Host::compile(SOURCE);
    let sample = (String::new(), Arc::new(check::sample_workload().unwrap()));
    for (context, workload) in odd_workloads().take(30).chain([sample, on_demand()]).chain(preset_workloads()) {
        assert!(check::compare(&mut on_host(&host, &workload)).is_ok(), "{context}");
    }
}

#[test]
#[ignore = "needs g++"]
fn a_cohort_too_large_for_memory_runs_in_slices_with_the_same_bits() {
    let host = Host::compile(SOURCE);
    let workload = Arc::new(check::sample_workload().unwrap());
    let orders: Vec<Order> = (0..11).map(|launch| usual(&workload, Job { launch, ..job(launch % 3) })).collect();
    let results = [1 << 30, 12 << 20, 6 << 20, 3 << 20].map(|memory| {
        host.memory.set(memory);
        let mut trainer = on_host(&host, &workload);
        trainer.store(0, 0, &workload.initial).unwrap();
        (trainer.slice, trainer.train(&orders).unwrap(), trainer.evaluate(0, 3..40).unwrap())
    });
    // Somebody else takes most of the memory after the start.
    host.memory.set(1 << 30);
    let mut squeezed = on_host(&host, &workload);
    host.memory.set(3 << 20);
    squeezed.store(0, 0, &workload.initial).unwrap();
    assert!(squeezed.train(&orders).unwrap() == results[0].1 && squeezed.slice < 11);

    let slices = results.each_ref().map(|result| result.0);
    assert!(slices[0] >= 11 && slices[1] < 11 && slices[3] == 1 && slices.is_sorted_by(|a, b| a > b), "{slices:?}");
    assert!(results.iter().all(|(_, trained, scores)| (trained, scores) == (&results[0].1, &results[0].2)));
}

#[test]
#[ignore = "needs g++"]
fn planned_work_matches_pytorch() {
    let host = Host::compile(SOURCE);
    for plan in Plan::all() {
        plan.assert_followed_by(&mut on_host(&host, &plan.workload));
    }
}

#[test]
#[ignore = "needs g++"]
fn other_orders_and_grown_buffers_change_no_bit() {
    let host = Host::compile(SOURCE);
    assert_orders_are_independent(12, |workload| Box::new(on_host(&host, workload)));
}

#[test]
#[ignore = "needs g++"]
fn large_batches_run_in_smaller_slices_and_leave_the_usual_ones_their_size() {
    let host = Host::compile(SOURCE);
    let workload = workload("model.preset = 'logistic'", Shape::flat(500), &[400], 300).unwrap();
    let orders: Vec<Order> = (0..8).map(|launch| Order::new(Job { launch, ..job(0) }, Work::new(1, 400))).collect();
    // One of these batches takes 1.6 MB, so the smaller memory cannot hold them all.
    let results = [1 << 30, 8 << 20].map(|memory| {
        host.memory.set(memory);
        let mut trainer = on_host(&host, &workload);
        let usual_slice = trainer.slice;
        trainer.store(0, 0, &workload.initial).unwrap();
        let result = (trainer.train(&orders).unwrap(), trainer.evaluate(0, 0..300).unwrap());
        assert!(usual_slice >= 8 && trainer.slice == usual_slice);
        result
    });
    assert!(results[0] == results[1]);
}

#[test]
#[ignore = "needs g++"]
fn a_diverged_job_adds_nothing() {
    let workload = Arc::new(check::sample_workload().unwrap());
    let mut trainer = on_host(&Host::compile(SOURCE), &workload);
    trainer.store(0, 0, &workload.initial).unwrap();
    trainer.store(1, 0, &workload.initial.iter().map(|w| w * 1e20).collect::<Vec<_>>()).unwrap();
    let together = trainer.train(&[Job { version: 1, ..job(0) }, job(1)].map(|job| usual(&workload, job))).unwrap();
    let alone = trainer.train(&[usual(&workload, job(1))]).unwrap();
    assert!(alone.measured[0].is_some() && together.measured == [None, alone.measured[0]] && together.sum == alone.sum);
}

#[test]
#[ignore = "needs g++ and NVRTC"]
fn nvrtc_compiles_every_kernel_with_the_parameters_that_launches_pass() {
    let host = Host::compile(SOURCE);
    for workload in
        odd_workloads().take(40).chain(preset_workloads().take(3)).map(|(_, w)| w).chain([Arc::new(fixture("bytes"))])
    {
        let mut trainer = on_host(&host, &workload);
        trainer.slice = 1;
        trainer.store(0, 0, &workload.initial).unwrap();
        trainer.train(&[usual(&workload, job(0)); 2]).unwrap();
    }
    let with_adam = workload("client.optimizer = 'adam'", Shape::flat(9), &[9, 1, 4], 3).unwrap();
    check::compare(&mut on_host(&host, &with_adam)).unwrap();
    let compilers = Compilers::find(&PythonConfig::default());
    let nvrtc = compilers.newest().unwrap();
    for architecture in [nvrtc.architectures[0].max(70), 80, 90] {
        let compiled = nvrtc.compile(SOURCE, architecture).unwrap();
        assert!(
            compiled.cubin.starts_with(b"\x7fELF")
                && !compiled.ptx.contains("atom.")
                && !compiled.ptx.contains("\tred.")
        );
        assert_eq!(compiled.ptx.matches(".entry ").count(), KERNELS.len());
        for kernel in KERNELS {
            let entry = compiled.ptx.split_once(&format!(".entry {kernel}(")).unwrap().1.split_once(')').unwrap().0;
            let declared: Vec<&str> =
                entry.split(',').map(|parameter| parameter.split_whitespace().nth(1).unwrap()).collect();
            let launched = host.launched.borrow();
            let passed = launched.get(kernel).unwrap_or_else(|| panic!("{kernel} was never launched"));
            let passed = passed.iter().map(|kind| match kind.as_str() {
                "i32" => ".u32",
                "f32" => ".f32",
                _ => ".u64",
            });
            assert_eq!(declared, passed.collect::<Vec<_>>(), "{kernel} for sm_{architecture}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn compiled_kernels_are_cached_and_a_damaged_cache_is_replaced() {
    let compilers = Compilers::find(&PythonConfig::default());
    let (nvrtc, cache) = (compilers.newest().unwrap(), tempfile::tempdir().unwrap());
    let cubin = nvrtc.cubin(90, Some(cache.path())).unwrap();
    let file = std::fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&file, format!("abc{}", fedclock_base::digest(b"abc"))).unwrap();
    assert_eq!(nvrtc.cubin(90, Some(cache.path())).unwrap(), b"abc");
    std::fs::write(&file, &cubin[..1000]).unwrap();
    assert!(nvrtc.cubin(90, Some(cache.path())).unwrap() == cubin);
    assert!(nvrtc.cubin(20, None).unwrap_err().to_string().contains("cannot compile for sm_20"));
}
