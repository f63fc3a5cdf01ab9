//! Turns a model's program into launches of shaped kernels. A plan needs no device, and serves every size of cohort.

mod conv;
mod elements;
mod launch;
mod lstm;
mod norm;
mod pool;
mod tile;

pub(super) use launch::{Area, Launch, Operand, Region, Size};

use super::layout::Layout;
use super::source::{Kernel, Parameter};
use crate::model::Model;
use fedclock_graph::{Action, BufferId, Graph, Instruction, Op, Phase, Role, Schedule, Stage, TensorId};
use launch::Blocks;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Each client has its own weights.
    Training,
    /// The clients share one model, and there is no backward pass.
    Evaluation,
}

/// The launches for one batch of each client. The loss is worked out between the two passes.
pub(super) struct Passes {
    pub(super) forward: Vec<Launch>,
    pub(super) backward: Vec<Launch>,
    pub(super) input: Region,
    pub(super) scores: Region,
    pub(super) score_gradient: Region,
}

pub(super) struct Plan {
    pub(super) layout: Layout,
    training: Passes,
    evaluation: Passes,
    /// The floats that each client needs in each area.
    pub(super) areas: BTreeMap<Area, Size>,
    /// The index tables of the model's gathers.
    pub(super) tables: Vec<i32>,
}

impl Plan {
    /// A tile decides the order of a product's sums. So tiles are chosen once, for the config's `usual_batch`.
    pub(super) fn new(model: &Model, usual_batch: usize) -> Self {
        let layout = Layout::new(&model.graph);
        let mut planner = Planner {
            graph: &model.graph,
            stages: &model.program.stages,
            layout: &layout,
            usual_batch,
            mode: Mode::Training,
            launches: Vec::new(),
            areas: BTreeMap::new(),
            tables: Vec::new(),
        };
        let training = planner.passes(&model.program.training);
        planner.mode = Mode::Evaluation;
        let evaluation = planner.passes(&model.program.evaluation);
        let Planner { areas, tables, .. } = planner;
        Self { layout, training, evaluation, areas, tables }
    }

    pub(super) fn passes(&self, mode: Mode) -> &Passes {
        match mode {
            Mode::Training => &self.training,
            Mode::Evaluation => &self.evaluation,
        }
    }

    /// Each kernel that it launches, once. Layers of one shape share their kernels.
    pub(super) fn kernels(&self) -> Vec<Kernel> {
        let launches = [&self.training.forward, &self.training.backward, &self.evaluation.forward];
        let distinct: BTreeSet<&Kernel> = launches.into_iter().flatten().map(|launch| &launch.kernel).collect();
        distinct.into_iter().cloned().collect()
    }
}

/// An instruction of one stage, with its buffers as regions.
struct Call<'a> {
    number: usize,
    stage: &'a Stage,
    reads: Vec<Region>,
    writes: Vec<Option<Region>>,
}

impl Call<'_> {
    /// What an instruction of the forward pass writes.
    fn output(&self) -> Region {
        self.writes[0].expect("a stage has an output")
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    stages: &'a [Stage],
    layout: &'a Layout,
    usual_batch: usize,
    mode: Mode,
    launches: Vec<Launch>,
    areas: BTreeMap<Area, Size>,
    tables: Vec<i32>,
}

impl Planner<'_> {
    fn passes(&mut self, schedule: &Schedule) -> Passes {
        let mut by_size: Vec<usize> = (0..schedule.slots.len()).collect();
        by_size.sort_by_key(|&slot| Reverse(schedule.slots[slot].len));
        let mut regions = Vec::new();
        for buffer in &schedule.buffers {
            let rank = by_size.iter().position(|&slot| slot == buffer.slot).expect("a buffer has a slot");
            regions.push(self.region(Area::Slot(rank), Size::per_sample(buffer.len)));
        }
        Passes {
            forward: self.pass(&schedule.forward, &regions),
            backward: self.pass(&schedule.backward, &regions),
            input: regions[schedule.input],
            scores: regions[schedule.scores],
            score_gradient: regions[schedule.score_gradient],
        }
    }

    /// A launch takes the whole batch through one instruction, so the phases need no care.
    fn pass(&mut self, phases: &[Phase], regions: &[Region]) -> Vec<Launch> {
        phases.iter().flatten().for_each(|instruction| self.add(instruction, regions));
        std::mem::take(&mut self.launches)
    }

    fn add(&mut self, instruction: &Instruction, regions: &[Region]) {
        let region = |buffer: BufferId| regions[buffer];
        let reads: Vec<Region> = instruction.reads.iter().copied().map(region).collect();
        let writes: Vec<Option<Region>> = instruction.writes.iter().map(|buffer| buffer.map(region)).collect();
        let Some(number) = instruction.action.stage() else {
            return self.map_elements(instruction.action, &reads, writes[0].expect("it has a result"));
        };
        let call = Call { number, stage: &self.stages[number], reads, writes };
        match (instruction.action, &call.stage.node.op) {
            (Action::Forward(_), Op::Conv(conv)) => self.conv_forward(&call, conv),
            (Action::Backward(_), Op::Conv(conv)) => self.conv_backward(&call, conv),
            (Action::Measure(_), Op::Norm(norm)) => self.measure(&call, norm),
            (Action::Forward(_), Op::Norm(norm)) => self.norm_forward(&call, norm),
            (Action::MeasureGradient(_), Op::Norm(norm)) => self.measure_gradient(&call, norm),
            (Action::Backward(_), Op::Norm(norm)) => self.norm_backward(&call, norm),
            (Action::Forward(_), Op::Pool(pool)) => self.pool_forward(&call, pool),
            (Action::Backward(_), Op::Pool(pool)) => self.pool_backward(&call, pool),
            (Action::Forward(_), Op::Lstm(lstm)) => self.lstm_forward(&call, lstm),
            (Action::Backward(_), Op::Lstm(lstm)) => self.lstm_backward(&call, lstm),
            (Action::Forward(_), Op::Gather { sources }) => self.gather_forward(&call, sources),
            (Action::Backward(_), Op::Gather { sources }) => self.gather_backward(&call, sources),
            (Action::Forward(_), &Op::Dropout { p, key, whole_channels }) => {
                self.dropout(&call, p, key, whole_channels)
            }
            (Action::Forward(_), &Op::Embedding { table, .. }) => self.embedding_forward(&call, table),
            (Action::Backward(_), &Op::Embedding { table, padding_row }) => {
                self.embedding_backward(&call, table, padding_row)
            }
            (Action::Forward(_), &Op::Tensor { tensor }) => self.tensor_forward(&call, tensor),
            (Action::Backward(_), &Op::Tensor { tensor }) => self.tensor_backward(&call, tensor),
            (action, op) => unreachable!("no program has {action:?} for {op:?}"),
        }
    }

    fn launch(&mut self, function: &str, shape: &[usize], blocks: Blocks, operands: Vec<Operand>) {
        self.launches.push(Launch::new(function, shape, blocks, operands));
    }

    /// Floats in `area`, which grows to hold them.
    fn region(&mut self, area: Area, size: Size) -> Region {
        let room = self.areas.entry(area).or_default();
        room.fixed = room.fixed.max(size.fixed);
        room.per_sample = room.per_sample.max(size.per_sample);
        Region { area, size, kind: Parameter::Floats }
    }

    /// Region `number` among those that this stage keeps for its backward pass.
    fn kept(&mut self, call: &Call, number: usize, size: Size) -> Region {
        self.region(Area::Kept { stage: call.number, number }, size)
    }

    fn scratch(&mut self, number: usize, size: Size) -> Region {
        self.region(Area::Scratch(number), size)
    }

    fn tensor(&self, id: impl Into<Option<TensorId>>) -> Operand {
        id.into().map_or(Operand::NO_FLOATS, |id| Operand::Tensor(self.layout.tensor(id)))
    }

    fn is_trained(&self, id: impl Into<Option<TensorId>>) -> bool {
        id.into().is_some_and(|id| self.layout.tensor(id).role == Role::Parameter)
    }

    fn gradient(&self, id: impl Into<Option<TensorId>>) -> Operand {
        let trained = id.into().filter(|&id| self.is_trained(id));
        trained.map_or(Operand::NO_FLOATS, |id| Operand::Gradient(self.layout.tensor(id)))
    }
}
