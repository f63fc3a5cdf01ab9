//! The launch plan: which kernels run, on which buffers, for one step of a whole cohort.

use super::device::{Arg, Buffer, Device, args, blocks_for};
use super::products::{AS_SGD_STEP, Framing, Grid, Product, Products, Room, THEN_RELU};
use crate::local::DropoutMask;
use crate::model::{Layer, Model, Op, Window};
use bytemuck::{Pod, Zeroable};
use fedclock_base::Result;
use fedclock_data::Shape;
use std::rc::Rc;

/// `Task` in `common.cu`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct DeviceTask {
    pub(super) batch: u32,
    pub(super) steps: u32,
    pub(super) first: u32,
    pub(super) version: u32,
    pub(super) rate: f32,
    pub(super) weight: f32,
    pub(super) dropout_key: u64,
}

/// One step of a cohort.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub(super) tasks: &'a Buffer<DeviceTask>,
    pub(super) grid: Grid,
    pub(super) step: usize,
    pub(super) weights: &'a Buffer<f32>,
    /// In training each client has its own weights. In evaluation they share one model, and dropout is off.
    pub(super) training: bool,
}

/// The cohort's batches between two stages.
pub(super) struct Boundary {
    pub(super) values: Buffer<f32>,
    pub(super) gradient: Buffer<f32>,
    /// The values of one sample.
    pub(super) len: usize,
}

enum Stage {
    /// `framed` keeps the input for the backward pass, and `spread` is for the output's gradient.
    Weighted {
        products: Box<Products>,
        relu: bool,
        framed: Buffer<f32>,
        spread: Buffer<f32>,
    },
    Pool {
        window: Window,
        average: bool,
        winners: Buffer<i32>,
    },
    Relu,
    Dropout(f64),
}

pub(super) struct Network {
    device: Rc<dyn Device>,
    /// The samples that each client has room for.
    room: usize,
    parameters: usize,
    stages: Vec<(Layer, Stage)>,
    pub(super) boundaries: Vec<Boundary>,
    /// The floats that the room for one sample takes.
    pub(super) sample_floats: usize,
}

impl Network {
    pub(super) fn new(device: &Rc<dyn Device>, model: &Model, room: Room, clients: usize) -> Result<Self> {
        let mut sample_floats = 0;
        let mut floats = |len: usize| {
            sample_floats += len;
            clients * room.actual * len
        };
        let mut stages = Vec::new();
        let mut layers = model.layers.iter().filter(|layer| layer.op != Op::Flatten).peekable();
        while let Some(&layer) = layers.next() {
            let stage = match layer.op {
                Op::Linear | Op::Conv(_) => {
                    let products = Box::new(Products::new(device, &layer, room)?);
                    let len = |product: Option<&Product>| product.and_then(|p| p.framing).map_or(0, |f| f.to.len());
                    let framed = Buffer::new(device, floats(len(Some(&products.forward))))?;
                    let spread = Buffer::new(device, floats(len(products.input.as_ref())))?;
                    Stage::Weighted {
                        products,
                        relu: layers.next_if(|next| next.op == Op::Relu).is_some(),
                        framed,
                        spread,
                    }
                }
                Op::MaxPool(window) | Op::AvgPool(window) => {
                    let winners = Buffer::new(device, floats(layer.output.len()))?;
                    Stage::Pool { window, average: matches!(layer.op, Op::AvgPool(_)), winners }
                }
                Op::Relu => Stage::Relu,
                Op::Dropout(p) => Stage::Dropout(p),
                Op::Flatten => unreachable!("flatten layers were filtered out"),
            };
            stages.push((layer, stage));
        }
        let shapes = [model.layers[0].input].into_iter().chain(stages.iter().map(|(layer, _)| layer.output));
        let boundaries = shapes.map(Shape::len).map(|len| {
            Ok(Boundary { values: Buffer::new(device, floats(len))?, gradient: Buffer::new(device, floats(len))?, len })
        });
        let boundaries = boundaries.collect::<Result<_>>()?;
        Ok(Self {
            device: device.clone(),
            room: room.actual,
            parameters: model.parameters,
            stages,
            boundaries,
            sample_floats,
        })
    }

    /// Launches a kernel of `layers.cu` over `len` elements a sample.
    pub(super) fn launch(&self, kernel: &str, pass: Pass, len: usize, args: &[Arg]) -> Result<()> {
        let args = [&args![pass.tasks, pass.step, self.room][..], args].concat();
        self.device.launch(kernel, blocks_for(pass.grid.batch * len), pass.grid.clients, &args)
    }

    /// From the first boundary's values to the last one's.
    pub(super) fn forward(&self, pass: Pass) -> Result<()> {
        for ((layer, stage), [x, y]) in self.stages.iter().zip(self.boundaries.array_windows()) {
            match stage {
                Stage::Weighted { products, relu, framed, .. } => {
                    let (input, stride) = self.frame(pass, &products.forward, &x.values, x.len, framed)?;
                    let shared = if pass.training { self.parameters } else { 0 };
                    let operands = args![
                        pass.tasks,
                        pass.step,
                        pass.weights,
                        shared,
                        input,
                        stride,
                        y.values.output(),
                        self.room * y.len
                    ];
                    products.forward.launch(&*self.device, pass.grid, operands, if *relu { THEN_RELU } else { 0 })?;
                }
                Stage::Pool { window, average, winners } => {
                    let buffers = args![&x.values, y.values.output(), winners.output()];
                    self.launch("pool", pass, y.len, &pool_args(buffers, layer, *window, *average))?;
                }
                Stage::Relu => {
                    self.launch("relu", pass, y.len, args![&x.values, &x.values, y.values.output(), y.len])?
                }
                Stage::Dropout(p) => self.dropout(pass, layer, *p, &x.values, &y.values)?,
            }
        }
        Ok(())
    }

    /// From the last boundary's gradient into `gradients` or, if there are none, straight into a step of the weights.
    pub(super) fn backward(&self, pass: Pass, gradients: Option<&Buffer<f32>>) -> Result<()> {
        let Pass { tasks, step, grid, weights, .. } = pass;
        for ((layer, stage), [x, y]) in self.stages.iter().zip(self.boundaries.array_windows()).rev() {
            match stage {
                Stage::Weighted { products, relu, framed, spread } => {
                    if *relu {
                        self.launch("relu", pass, y.len, args![&y.values, &y.gradient, &y.gradient, y.len])?;
                    }
                    // The input's gradient comes first, since it needs the weights from before the step.
                    if let Some(product) = &products.input {
                        let (dy, stride) = self.frame(pass, product, &y.gradient, y.len, spread)?;
                        let operands = args![
                            tasks,
                            step,
                            weights,
                            self.parameters,
                            dy,
                            stride,
                            x.gradient.output(),
                            self.room * x.len
                        ];
                        product.launch(&*self.device, grid, operands, 0)?;
                    }
                    let (input, len) = products.weights.framing.map_or((&x.values, x.len), |f| (framed, f.to.len()));
                    let (target, flags) = gradients.map_or((weights, AS_SGD_STEP), |gradients| (gradients, 0));
                    let operands = args![
                        tasks,
                        step,
                        &y.gradient,
                        self.room * y.len,
                        input,
                        self.room * len,
                        target,
                        self.parameters
                    ];
                    products.weights.launch(&*self.device, grid, operands, flags)?;
                    if products.input.is_none() {
                        break;
                    }
                }
                Stage::Pool { window, average, winners } => {
                    let buffers = args![&y.gradient, x.gradient.output(), winners];
                    self.launch("unpool", pass, x.len, &pool_args(buffers, layer, *window, *average))?;
                }
                Stage::Relu => {
                    self.launch("relu", pass, x.len, args![&y.values, &y.gradient, x.gradient.output(), x.len])?
                }
                Stage::Dropout(p) => self.dropout(pass, layer, *p, &y.gradient, &x.gradient)?,
            }
        }
        Ok(())
    }

    /// The second operand of `product` and its stride: `plain` itself, or else a framed copy of it in `scratch`.
    fn frame<'a>(
        &self,
        pass: Pass,
        product: &Product,
        plain: &'a Buffer<f32>,
        len: usize,
        scratch: &'a Buffer<f32>,
    ) -> Result<(&'a Buffer<f32>, usize)> {
        let Some(Framing { from, to, lead, spacing }) = product.framing else { return Ok((plain, self.room * len)) };
        let args = args![
            plain,
            from.channels,
            from.height,
            from.width,
            Arg::Int(lead),
            spacing,
            scratch.output(),
            to.height,
            to.width
        ];
        self.launch("frame", pass, to.len(), args).map(|()| (scratch, self.room * to.len()))
    }

    fn dropout(&self, pass: Pass, layer: &Layer, p: f64, from: &Buffer<f32>, to: &Buffer<f32>) -> Result<()> {
        let (threshold, scale) = DropoutMask::threshold_and_scale(if pass.training { p } else { 0.0 });
        let len = layer.output.len();
        self.launch("dropout", pass, len, args![from, to.output(), len, layer.index, threshold as usize, scale])
    }
}

fn pool_args(buffers: &[Arg], &Layer { input, output, .. }: &Layer, window: Window, average: bool) -> Vec<Arg> {
    let planes = args![input.channels, input.height, input.width, output.height, output.width];
    [buffers, planes, args![window.size, window.stride, window.padding, usize::from(average)]].concat()
}
