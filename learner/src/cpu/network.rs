//! Runs a model's program on one thread.

use super::arrangement::Layout;
use super::buffer::Buffer;
use super::kernels::Lookahead;
use super::operator::{Operator, Pass, Scratch, Step};
use super::weights::Weights;
use super::{elementwise, operators};
use crate::workload::Workload;
use fedclock_graph::{Action, BufferId, Instruction, Lifetime, Phase, Schedule, TensorId};
use pulp::Simd;
use std::ops::Range;

/// Unless an operator has its own wish, a phase takes so many samples at a time that a buffer has about this many floats.
const FLOATS_AT_ONCE: usize = 1 << 14;

pub(super) struct Network<S> {
    simd: S,
    /// One for each stage, except for those that are plain elementwise actions.
    operators: Vec<Option<Box<dyn Operator>>>,
    scratch: Scratch,
}

/// The slots of one schedule. They grow with the batch, and no result depends on their size.
pub(super) struct Memory<'a> {
    schedule: &'a Schedule,
    slots: &'a mut Vec<Buffer>,
    batch: usize,
}

impl<'a> Memory<'a> {
    pub(super) fn new(schedule: &'a Schedule, slots: &'a mut Vec<Buffer>, batch: usize) -> Self {
        slots.resize_with(schedule.slots.len(), Buffer::default);
        for (memory, slot) in slots.iter_mut().zip(&schedule.slots) {
            if slot.lifetime == Lifetime::Batch {
                memory.room_for(batch * slot.len);
            }
        }
        Self { schedule, slots, batch }
    }

    /// The slot of a buffer, and where these samples lie in it.
    fn place_of(&self, buffer: BufferId, samples: &Range<usize>) -> (usize, Range<usize>) {
        let fedclock_graph::Buffer { len, slot } = self.schedule.buffers[buffer];
        match self.schedule.slots[slot].lifetime {
            Lifetime::Batch => (slot, samples.start * len..samples.end * len),
            Lifetime::Phase => (slot, 0..samples.len() * len),
        }
    }

    fn read(&self, buffer: BufferId, samples: &Range<usize>) -> &[f32] {
        let (slot, range) = self.place_of(buffer, samples);
        &self.slots[slot][range]
    }

    /// What a phase reads and writes for these samples beyond its own short-lived buffers, the last used first.
    fn kept_for(&self, phase: &Phase, samples: &Range<usize>) -> impl Iterator<Item = &[f32]> {
        let used =
            phase.iter().flat_map(|instruction| instruction.reads.iter().chain(instruction.writes.iter().flatten()));
        let is_kept =
            |buffer: &&BufferId| self.schedule.slots[self.schedule.buffers[**buffer].slot].lifetime == Lifetime::Batch;
        used.rev().filter(is_kept).map(|&buffer| self.read(buffer, samples))
    }

    /// The place for the batch's samples.
    pub(super) fn input(&mut self) -> &mut [f32] {
        let (slot, range) = self.place_of(self.schedule.input, &(0..self.batch));
        &mut self.slots[slot][range]
    }

    /// Each sample's scores, and the place for their gradient.
    pub(super) fn scores(&mut self) -> impl Iterator<Item = (&[f32], &mut [f32])> {
        let classes = self.schedule.buffers[self.schedule.scores].len;
        let (scores, range) = self.place_of(self.schedule.scores, &(0..self.batch));
        let gradient = self.schedule.buffers[self.schedule.score_gradient].slot;
        let [scores, gradient] = self.slots.get_disjoint_mut([scores, gradient]).expect("the two are live together");
        scores[range.clone()].chunks_exact(classes).zip(gradient[range].chunks_exact_mut(classes))
    }
}

impl<S: Simd> Network<S> {
    pub(super) fn new(simd: S, workload: &Workload) -> Self {
        let has_sparse_data = workload.data.share_of_zeros() > 0.25;
        let stages = workload.model.program.stages.iter();
        let operators =
            stages.map(|stage| operators::for_stage(simd, &workload.model.graph, stage, has_sparse_data)).collect();
        Self { simd, operators, scratch: Scratch::default() }
    }

    pub(super) fn layouts(&self) -> Vec<(TensorId, Layout)> {
        self.operators.iter().flatten().flat_map(|operator| operator.layouts()).collect()
    }

    /// The floats that the slots of `schedule` grow to for a batch of this size.
    pub(super) fn slot_floats(&self, schedule: &Schedule, batch: usize) -> usize {
        let mut floats: Vec<usize> = schedule
            .slots
            .iter()
            .map(|slot| if slot.lifetime == Lifetime::Batch { batch * slot.len } else { 0 })
            .collect();
        for phase in schedule.forward.iter().chain(&schedule.backward) {
            let at_once = self.samples_at_once(phase, schedule).min(batch);
            for &buffer in phase.iter().flat_map(|instruction| instruction.writes.iter().flatten()) {
                let fedclock_graph::Buffer { len, slot } = schedule.buffers[buffer];
                floats[slot] = floats[slot].max(at_once * len);
            }
        }
        floats.iter().sum()
    }

    /// Takes the batch through these phases of the memory's schedule.
    pub(super) fn run(&mut self, phases: &[Phase], memory: &mut Memory, weights: Weights, step: Option<Step>) {
        let batch = memory.batch;
        let mut scratch = std::mem::take(&mut self.scratch);
        let mut turns = Vec::new();
        for phase in phases {
            let at_once = self.samples_at_once(phase, memory.schedule).min(batch);
            turns.extend((0..batch).step_by(at_once).map(|first| (phase, first..batch.min(first + at_once))));
        }
        let mut pass = Pass { samples: 0..0, batch, step, weights, scratch: &mut scratch, ahead: Lookahead::default() };
        for (turn, (phase, samples)) in turns.iter().enumerate() {
            pass.samples = samples.clone();
            let next = turns.get(turn + 1).into_iter();
            pass.ahead.expect(next.flat_map(|(phase, samples)| memory.kept_for(phase, samples)));
            phase.iter().for_each(|instruction| self.execute(instruction, memory, &mut pass));
        }
        self.scratch = scratch;
    }

    fn samples_at_once(&self, phase: &Phase, schedule: &Schedule) -> usize {
        let mut stages = phase.iter().filter_map(|instruction| instruction.action.stage());
        let wish = stages.find_map(|stage| self.operators[stage].as_ref()?.samples_at_once());
        let reads = phase.iter().flat_map(|instruction| &instruction.reads);
        let longest = reads.map(|&buffer| schedule.buffers[buffer].len).max().unwrap_or(1);
        wish.unwrap_or(FLOATS_AT_ONCE.div_ceil(longest))
    }

    fn execute(&mut self, instruction: &Instruction, memory: &mut Memory, pass: &mut Pass) {
        // The slots that are written leave the memory meanwhile, so that the others can be borrowed.
        let mut taken = Vec::with_capacity(instruction.writes.len());
        for buffer in &instruction.writes {
            let place = buffer.map(|buffer| memory.place_of(buffer, &pass.samples));
            taken.push(place.map(|(slot, range)| (slot, range, std::mem::take(&mut memory.slots[slot]))));
        }
        let reads: Vec<&[f32]> = instruction.reads.iter().map(|&buffer| memory.read(buffer, &pass.samples)).collect();
        let mut writes: Vec<Option<&mut [f32]>> = taken
            .iter_mut()
            .map(|taken| taken.as_mut().map(|(_, range, slot)| &mut slot.room_for(range.end)[range.start..]))
            .collect();
        self.act(instruction.action, pass, &reads, &mut writes);
        for (slot, _, buffer) in taken.into_iter().flatten() {
            memory.slots[slot] = buffer;
        }
    }

    fn act(&mut self, action: Action, pass: &mut Pass, reads: &[&[f32]], writes: &mut [Option<&mut [f32]>]) {
        let simd = self.simd;
        let operator = action.stage().and_then(|stage| self.operators[stage].as_deref_mut());
        match (action, operator, reads, writes) {
            (Action::Add, _, [a, b], [Some(sum)]) => elementwise::add(simd, a, b, sum),
            (Action::Multiply, _, [a, b], [Some(product)]) => elementwise::multiply(simd, a, b, product),
            (Action::Activate(activation), _, [input], [Some(output)]) => {
                elementwise::activate(simd, activation, input, output)
            }
            (Action::Slope(activation), _, [incoming, at], [Some(outgoing)]) => {
                elementwise::apply_slope(simd, activation, incoming, at, outgoing)
            }
            (Action::Measure(_), Some(operator), [input], []) => operator.measure(pass, input),
            (Action::Forward(_), Some(operator), inputs, [Some(output)]) => operator.forward(pass, inputs, output),
            (Action::MeasureGradient(_), Some(operator), [incoming, input], []) => {
                operator.measure_gradient(pass, incoming, input)
            }
            (Action::Backward(_), Some(operator), [incoming, saved @ ..], outgoing) => {
                operator.backward(pass, incoming, saved, outgoing)
            }
            _ => unreachable!("{action:?} has the wrong operands"),
        }
    }
}
