//! Runs a [`Plan`]: holds the memory of its areas for a cohort, and turns its operands into addresses.

use super::cohort::DeviceTask;
use super::device::{Arg, Buffer, Device, Parts, args, within_limit};
use super::plan::{Area, Launch, Mode, Operand, Plan, Region};
use super::source::Parameter;
use crate::workload::Workload;
use fedclock_base::Result;
use fedclock_graph::{Role, Tensor};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A model whose kernels and constants are on the device.
pub(super) struct Loaded {
    pub(super) device: Rc<dyn Device>,
    pub(super) plan: Plan,
    constants: Buffer<f32>,
    tables: Buffer<i32>,
}

impl Loaded {
    pub(super) fn new(device: &Rc<dyn Device>, workload: &Workload) -> Result<Self> {
        let plan = Plan::new(&workload.model, workload.largest_batch);
        device.load(&plan.kernels())?;
        Ok(Self {
            device: device.clone(),
            constants: Buffer::of(device, &plan.layout.constants(&workload.model.frozen))?,
            tables: Buffer::of(device, &plan.tables)?,
            plan,
        })
    }
}

/// What a launch must have blocks for.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) clients: usize,
    /// The largest batch among those clients.
    pub(super) batch: usize,
}

/// One step of a cohort.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) mode: Mode,
    pub(super) number: usize,
    pub(super) grid: Grid,
    pub(super) tasks: &'a Buffer<DeviceTask>,
    pub(super) weights: &'a Buffer<f32>,
    /// Where the parameters' gradients go. Without it, the backward pass steps the weights by plain SGD.
    pub(super) gradients: Option<&'a Buffer<f32>>,
}

pub(super) struct Network {
    pub(super) model: Rc<Loaded>,
    /// The samples that each client has room for.
    pub(super) room: usize,
    areas: BTreeMap<Area, Buffer<f32>>,
}

impl Network {
    pub(super) fn new(model: &Rc<Loaded>, room: usize, clients: usize) -> Result<Self> {
        let mut areas = BTreeMap::new();
        for (&area, size) in &model.plan.areas {
            let floats = within_limit(size.of_batch(room))?;
            areas.insert(area, Buffer::new(&model.device, clients * floats)?);
        }
        Ok(Self { model: model.clone(), room, areas })
    }

    /// The memory of a region, for a kernel that is not shaped. A client's part has `room` samples.
    pub(super) fn memory(&self, region: Region) -> &Buffer<f32> {
        &self.areas[&region.area]
    }

    pub(super) fn run(&self, launches: &[Launch], step: Step) -> Result<()> {
        for launch in launches {
            let mut arguments = args![step.tasks, step.number, usize::from(step.gradients.is_none())].to_vec();
            arguments.extend(launch.operands.iter().map(|operand| self.argument(operand, step)));
            let blocks = launch.blocks.of_batch(step.grid.batch);
            self.model.device.launch(&launch.kernel.name, blocks, step.grid.clients, &arguments)?;
        }
        Ok(())
    }

    fn argument(&self, operand: &Operand, step: Step) -> Arg {
        let layout = &self.model.plan.layout;
        let of_region = |region: Region, is_output: bool| {
            // Kernels read quads only where a region's size is a multiple of four, so each part is aligned for them.
            let parts =
                self.memory(region).parts(0..region.size.of_batch(step.grid.batch), region.size.of_batch(self.room));
            Arg::Parts { parts, kind: region.kind, is_output }
        };
        let of_tensor = |buffer: &Buffer<f32>, tensor: Tensor, stride: usize| Arg::Parts {
            parts: buffer.parts(tensor.range(), stride),
            kind: Parameter::Floats,
            is_output: false,
        };
        match *operand {
            Operand::Int(value) => value.into(),
            Operand::Float(value) => value.into(),
            Operand::Region(region) => of_region(region, false),
            Operand::Output(region) => of_region(region, true),
            Operand::Tensor(tensor) if tensor.role == Role::Constant => of_tensor(&self.model.constants, tensor, 0),
            Operand::Tensor(tensor) if step.mode == Mode::Evaluation => of_tensor(step.weights, tensor, 0),
            Operand::Tensor(tensor) => of_tensor(step.weights, tensor, layout.len),
            Operand::Gradient(tensor) => match step.gradients {
                Some(gradients) => of_tensor(gradients, tensor, layout.trained),
                None => of_tensor(step.weights, tensor, layout.len),
            },
            Operand::Table(ref range) => {
                Arg::Parts { parts: self.model.tables.parts(range.clone(), 0), kind: Parameter::Ints, is_output: false }
            }
            Operand::Absent(kind) => Arg::Parts { parts: Parts::NULL, kind, is_output: false },
        }
    }
}
