//! What programs promise their back ends, on small graphs worked by hand and on seeded random ones.

use fedclock_graph::{
    Action, Activation, Clamp, Conv, Extent, Graph, Lifetime, Node, Norm, Op, Pool, Program, Reduction, Role, Schedule,
    Scope, Tensor, Window,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const IMAGE: Extent = Extent { height: 4, width: 4, channels: 2 };

struct Sketch(Graph);

impl Sketch {
    fn new() -> Self {
        Self(Graph { input: IMAGE, tensors: Vec::new(), nodes: Vec::new() })
    }

    fn node(&mut self, op: Op, inputs: &[usize]) -> usize {
        self.0.nodes.push(Node { op, inputs: inputs.to_vec(), input: IMAGE, output: IMAGE });
        self.0.nodes.len()
    }

    fn tensor(&mut self, role: Role, len: usize) -> usize {
        self.0.tensors.push(Tensor { role, offset: 0, len });
        self.0.tensors.len() - 1
    }

    fn conv(&mut self, input: usize, role: Role) -> usize {
        let weight = self.tensor(role, 4);
        self.node(Op::Conv(Conv { window: Window::square(1, 1, 0), groups: 1, weight, bias: None }), &[input])
    }

    fn norm(&mut self, input: usize) -> usize {
        let weight = Some(self.tensor(Role::Parameter, 2));
        self.node(Op::Norm(Norm { scope: Scope::Pixel, epsilon: 1e-5, weight, bias: None }), &[input])
    }

    fn relu(&mut self, input: usize) -> usize {
        self.node(Op::Activate { activation: Activation::Clamp(Clamp::RELU) }, &[input])
    }

    fn program(&self) -> Program {
        self.0.check().unwrap();
        Program::new(&self.0)
    }
}

fn actions(phases: &[fedclock_graph::Phase]) -> Vec<Vec<Action>> {
    phases.iter().map(|phase| phase.iter().map(|instruction| instruction.action).collect()).collect()
}

#[test]
fn a_norm_takes_in_its_relu_and_its_output_is_made_again_for_the_backward_pass() {
    use Action::*;
    let mut sketch = Sketch::new();
    let convolved = sketch.conv(0, Role::Parameter);
    let normed = sketch.norm(convolved);
    let clamped = sketch.relu(normed);
    sketch.conv(clamped, Role::Parameter);
    let program = sketch.program();
    assert_eq!(program.stages[1].clamp, Some(Clamp::RELU));
    assert_eq!(actions(&program.training.forward), [[Forward(0), Measure(1)], [Forward(1), Forward(2)]]);
    let backward = [vec![Forward(1), Backward(2), MeasureGradient(1)], vec![Backward(1), Backward(0)]];
    assert_eq!(actions(&program.training.backward), backward);
    assert_eq!(program.training.backward[1][1].writes, [None]);
}

#[test]
fn a_value_with_two_readers_is_not_fused_away() {
    let mut sketch = Sketch::new();
    let convolved = sketch.conv(0, Role::Parameter);
    let clamped = sketch.relu(convolved);
    sketch.node(Op::Add, &[convolved, clamped]);
    assert_eq!(sketch.program().stages.len(), 3);
}

#[test]
fn only_a_pool_with_separate_windows_is_fused() {
    for (size, stride, side, stages) in [(2, 2, 2, 1), (2, 1, 3, 2), (3, 3, 2, 2)] {
        let mut sketch = Sketch::new();
        let convolved = sketch.conv(0, Role::Parameter);
        let window = Some(Window::square(size, stride, 0));
        sketch.node(Op::Pool(Pool { reduction: Reduction::Max, window }), &[convolved]);
        sketch.0.nodes[1].output = Extent { height: side, width: side, ..IMAGE };
        assert_eq!(sketch.program().stages.len(), stages, "size {size}, stride {stride}");
    }
}

#[test]
fn the_backward_pass_stops_at_a_frozen_body() {
    let mut sketch = Sketch::new();
    let features = sketch.conv(0, Role::Constant);
    sketch.conv(features, Role::Parameter);
    assert_eq!(actions(&sketch.program().training.backward), [[Action::Backward(1)]]);
}

#[test]
fn a_tensor_that_is_shared_or_of_the_wrong_length_is_refused() {
    let mut sketch = Sketch::new();
    sketch.conv(0, Role::Parameter);
    let mut shared = sketch.0.clone();
    shared.nodes.push(Node { inputs: vec![1], ..shared.nodes[0].clone() });
    assert_eq!(shared.check().unwrap_err(), "node 1 cannot use tensor 0");
    sketch.0.tensors[0].len = 5;
    assert_eq!(sketch.0.check().unwrap_err(), "node 0 cannot use tensor 0");
}

/// Takes two samples through each phase one after the other, and checks that every read finds its own buffer.
fn assert_memory_is_sound(schedule: &Schedule) {
    // For each slot, the buffer and the sample that it holds in each of its two places.
    let mut held = vec![[None; 2]; schedule.slots.len()];
    let place = |buffer: usize, sample: usize| {
        let slot = schedule.buffers[buffer].slot;
        assert!(schedule.buffers[buffer].len <= schedule.slots[slot].len);
        (slot, if schedule.slots[slot].lifetime == Lifetime::Batch { sample } else { 0 })
    };
    let mut run = |reads: &[usize], writes: &[usize], sample: usize| {
        // Writing first shows a slot that an instruction both reads and writes.
        for &buffer in writes {
            let (slot, at) = place(buffer, sample);
            held[slot][at] = Some((buffer, sample));
        }
        for &buffer in reads {
            let (slot, at) = place(buffer, sample);
            assert_eq!(held[slot][at], Some((buffer, sample)));
        }
    };
    let ends = [(vec![], schedule.input), (vec![schedule.scores], schedule.score_gradient)];
    for ((reads, written), phases) in ends.into_iter().zip([&schedule.forward, &schedule.backward]) {
        (0..2).for_each(|sample| run(&reads, &[written], sample));
        for phase in phases {
            for sample in 0..2 {
                for instruction in phase {
                    let writes: Vec<usize> = instruction.writes.iter().flatten().copied().collect();
                    run(&instruction.reads, &writes, sample);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_buffer_is_overwritten_while_it_is_needed(picks in prop::collection::vec((0..7, 0..3usize, 0..30usize), 1..30)) {
        let mut sketch = Sketch::new();
        for (kind, back, other) in picks {
            let last = sketch.0.nodes.len();
            let input = last.saturating_sub(back / 2);
            match kind {
                0 | 1 => sketch.conv(input, Role::Parameter),
                2 => sketch.norm(input),
                3 => sketch.relu(input),
                4 => sketch.node(Op::Add, &[input, other.min(last)]),
                5 => sketch.node(Op::Multiply, &[input, other.min(last)]),
                _ => sketch.node(Op::Dropout { p: 0.5, key: last, whole_channels: false }, &[input]),
            };
        }
        let program = sketch.program();
        assert_memory_is_sound(&program.training);
        assert_memory_is_sound(&program.evaluation);
    }
}
