//! Tests of the CPU back end as a whole, at every vector width.

use super::*;
use crate::testing::graphs::GraphCase;
use crate::testing::plans::{Plan, assert_orders_are_independent};
use crate::testing::{assert_matches_reference, job, odd_workloads, preset_workloads, usual, wide_workloads, workload};
use fedclock_data::Shape;
use fedclock_protocol::Job;

/// This processor's own vectors, then 1, 4 and 16 lanes in plain code, for the widths that it lacks.
fn every_width(workload: &Arc<Workload>) -> [Box<dyn Trainer>; 4] {
    [
        trainer(workload.clone(), 2),
        Box::new(CpuTrainer::new(pulp::Scalar, workload.clone(), 1)),
        Box::new(CpuTrainer::new(pulp::Scalar128b, workload.clone(), 1)),
        Box::new(CpuTrainer::new(pulp::Scalar512b, workload.clone(), 1)),
    ]
}

#[test]
fn every_vector_width_matches_the_reference_on_presets_and_odd_shapes() {
    for (context, workload) in preset_workloads().chain(wide_workloads()).chain(odd_workloads().take(200)) {
        assert_matches_reference(&workload, &mut every_width(&workload), &context);
    }
}

#[test]
fn every_primitive_has_pytorchs_gradients_at_every_vector_width() {
    for case in GraphCase::stored() {
        every_width(&case.workload).iter_mut().for_each(|trainer| case.assert_followed_by(&mut **trainer));
    }
}

#[test]
#[ignore = "needs PyTorch and torchvision"]
fn random_graphs_wide_layers_and_torchvisions_models_have_pytorchs_gradients() {
    for case in GraphCase::generated() {
        every_width(&case.workload).iter_mut().for_each(|trainer| case.assert_followed_by(&mut **trainer));
    }
}

#[test]
fn threads_shards_and_earlier_work_change_no_bit() {
    for (context, workload) in odd_workloads().take(20) {
        let orders: Vec<Order> = (0..23).map(|launch| usual(&workload, Job { launch, ..job(launch % 3) })).collect();
        let [mut one, mut five] = [1, 5].map(|threads| trainer(workload.clone(), threads));
        one.store(0, 0, &workload.initial).unwrap();
        five.store(0, 0, &workload.initial).unwrap();
        let shards = [0..1, 1..8, 8..35].into_iter().flat_map(|shard| five.evaluate(0, shard).unwrap());
        let shards: Vec<_> = shards.collect();
        assert_eq!(one.train(&orders), five.train(&orders), "{context}");
        assert_eq!(one.evaluate(0, 0..35), Ok(shards), "{context}");
    }
}

#[test]
fn planned_work_matches_pytorch_at_every_vector_width() {
    for plan in Plan::all() {
        every_width(&plan.workload).iter_mut().for_each(|trainer| plan.assert_followed_by(&mut **trainer));
    }
}

#[test]
fn other_orders_and_grown_buffers_change_no_bit() {
    for threads in [1, 3] {
        assert_orders_are_independent(30, |workload| trainer(workload.clone(), threads));
    }
}

#[test]
fn a_diverged_job_adds_nothing_and_leaves_no_trace() {
    for options in ["", "client.momentum = 0.5"] {
        let settings = format!("model.preset = 'lenet'\n{options}");
        let workload = workload(&settings, Shape::image(1, 13, 12), &[3, 3], 1).unwrap();
        let mut trainer = trainer(workload.clone(), 1);
        trainer.store(0, 0, &workload.initial).unwrap();
        trainer.store(1, 0, &workload.initial.iter().map(|w| w * 1e20).collect::<Vec<_>>()).unwrap();
        let alone = trainer.train(&[usual(&workload, job(1))]).unwrap();
        let together = trainer.train(&[Job { version: 1, ..job(0) }, job(1)].map(|job| usual(&workload, job))).unwrap();
        assert!(alone.measured[0].is_some());
        assert_eq!(together, Trained { sum: alone.sum, measured: vec![None, alone.measured[0]] });
    }
}
