//! Tests of the CPU back end as a whole, at every vector width.

use super::*;
use crate::local::DropoutMask;
use crate::model::builder::{Builder, Filters};
use crate::testing::graphs::GraphCase;
use crate::testing::plans::{Plan, assert_orders_are_independent, joined};
use crate::testing::{assert_matches_reference, job, odd_workloads, preset_workloads, usual, wide_workloads, workload};
use fedclock_data::Shape;
use fedclock_graph::{Extent, Op, Window};
use fedclock_protocol::{Job, Work};

/// This processor's own vectors, and those of AVX2 if it has them. Then 1, 4 and 16 lanes in plain code, for the widths
/// that it lacks.
fn every_width(workload: &Arc<Workload>) -> Vec<Box<dyn Trainer>> {
    let mut trainers = real_widths(workload);
    trainers.push(Box::new(CpuTrainer::new(pulp::Scalar, workload.clone(), 1)));
    trainers.push(Box::new(CpuTrainer::new(pulp::Scalar128b, workload.clone(), 1)));
    trainers.push(Box::new(CpuTrainer::new(pulp::Scalar512b, workload.clone(), 1)));
    trainers
}

fn real_widths(workload: &Arc<Workload>) -> Vec<Box<dyn Trainer>> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return vec![trainer(workload.clone(), 2), Box::new(CpuTrainer::new(avx2, workload.clone(), 1))];
    }
    vec![trainer(workload.clone(), 2)]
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
        // Plain code takes a minute over torchvision's models.
        let widths = if case.name.starts_with("torchvision") { real_widths } else { every_width };
        widths(&case.workload).iter_mut().for_each(|trainer| case.assert_followed_by(&mut **trainer));
    }
}

#[test]
fn threads_shards_and_earlier_work_change_no_bit() {
    for (context, workload) in odd_workloads().take(20) {
        let orders: Vec<Order> = (0..23).map(|launch| usual(&workload, Job { launch, ..job(launch % 3) })).collect();
        let [mut one, mut five] = [1, 5].map(|threads| trainer(workload.clone(), threads));
        one.store(0, 0, &workload.initial()).unwrap();
        five.store(0, 0, &workload.initial()).unwrap();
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
fn the_deep_presets_give_an_order_the_same_bits_whatever_came_before() {
    for preset in ["resnet20", "mobile", "lstm"] {
        let workload = workload(&format!("model.preset = '{preset}'"), Shape::image(2, 9, 8), &[30, 5], 35).unwrap();
        let ready_trainer = |threads| {
            let mut trainer = trainer(workload.clone(), threads);
            trainer.store(0, 0, &workload.initial()).unwrap();
            trainer
        };
        let orders =
            [(1, 3), (0, 29), (0, 7), (1, 2)].map(|(client, batch)| Order::new(job(client), Work::new(2, batch)));
        let alone = orders.map(|order| ready_trainer(1).train(&[order]).unwrap());
        assert!(alone.iter().all(|own| own.measured[0].is_some()), "{preset} diverged");
        for mut trainer in [1, 3].map(ready_trainer) {
            let shards = [trainer.evaluate(0, 0..3).unwrap(), trainer.evaluate(0, 3..35).unwrap()];
            assert!(trainer.train(&orders).unwrap() == joined(&alone), "{preset}");
            assert_eq!(trainer.evaluate(0, 0..35).unwrap(), shards.concat(), "{preset}");
        }
    }
}

#[test]
fn dropout_of_channels_drops_each_one_whole() {
    let mut builder = Builder::new(Extent { height: 2, width: 3, channels: 40 });
    let image = builder.input();
    let filters = Filters { window: Window::square(1, 1, 0), output: image.extent, groups: 40, has_bias: true };
    let scaled = builder.conv("scale", image, filters);
    let dropped = builder.node(Op::Dropout { p: 0.5, key: 7, whole_channels: true }, &[scaled], image.extent);
    builder.linear("head", dropped, 5);
    let mut workload = Workload::clone(&workload("", Shape::image(40, 2, 3), &[1], 1).unwrap());
    workload.model = builder.finish().unwrap();
    let workload = Arc::new(workload);
    let order = Order::new(job(0), Work::new(1, 1));
    let mut trainer = trainer(workload.clone(), 1);
    trainer
        .store(0, 0, &(0..workload.model.parameters).map(|place| (place as f32).sin() / 9.0).collect::<Vec<_>>())
        .unwrap();
    // The head's weights for an input move unless that input was dropped.
    let deltas = trainer.train(&[order]).unwrap().sum;
    let mask = DropoutMask::new(workload.task(&order).dropout_key, 0, 7, 0.5);
    for (channel, of_pixels) in deltas[80..].chunks(6).take(40).enumerate() {
        assert!(of_pixels.iter().all(|&delta| (delta == 0.0) == (mask.factor(channel) == 0.0)), "channel {channel}");
    }
}

#[test]
fn a_diverged_job_adds_nothing_and_leaves_no_trace() {
    for options in ["", "client.momentum = 0.5"] {
        let settings = format!("model.preset = 'lenet'\n{options}");
        let workload = workload(&settings, Shape::image(1, 13, 12), &[3, 3], 1).unwrap();
        let mut trainer = trainer(workload.clone(), 1);
        trainer.store(0, 0, &workload.initial()).unwrap();
        trainer.store(1, 0, &workload.initial().iter().map(|w| w * 1e20).collect::<Vec<_>>()).unwrap();
        let alone = trainer.train(&[usual(&workload, job(1))]).unwrap();
        let together = trainer.train(&[Job { version: 1, ..job(0) }, job(1)].map(|job| usual(&workload, job))).unwrap();
        assert!(alone.measured[0].is_some());
        assert_eq!(together, Trained { sum: alone.sum, measured: vec![None, alone.measured[0]] });
    }
}
