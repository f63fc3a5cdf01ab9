//! A small workload with every kind of operation and local option, for trying a GPU before there is any model.

use crate::model::Model;
use crate::workload::Workload;
use fedclock_base::{Purpose, Result, stream};
use fedclock_data::Shape;
use fedclock_graph::{
    Activation, Clamp, Conv, Extent, Graph, Lstm, Node, Norm, Op, Pool, Reduction, Role, Scope, Tensor, TensorId,
    ValueId, Window, ZERO,
};
use fedclock_protocol::TensorInfo;
use rand::RngExt;

const INPUT: Extent = Extent { height: 13, width: 12, channels: 2 };
const CLASSES: usize = 5;

pub(super) fn workload() -> Result<Workload> {
    let client = "client = { batch_size = 4, momentum = 0.5, weight_decay = 0.01, proximal_mu = 0.1, clip_norm = 0.5 }";
    workload_with(client, &[9, 1, 3])
}

/// The same model with another `[client]` section, and with clients of these sizes.
pub(super) fn workload_with(client: &str, sizes: &[usize]) -> Result<Workload> {
    let shape = Shape::image(INPUT.channels, INPUT.height, INPUT.width);
    let mut workload = Workload::random(client, shape, sizes, 40)?;
    let mut graph = graph();
    let parameters = graph.len_of(Role::Parameter);
    for tensor in graph.tensors.iter_mut().filter(|tensor| tensor.role == Role::Buffer) {
        tensor.offset += parameters;
    }
    let mut flat: Vec<Tensor> = graph.tensors.iter().copied().filter(|tensor| tensor.role != Role::Constant).collect();
    flat.sort_by_key(|tensor| tensor.offset);
    let describe = |tensor: &Tensor| TensorInfo {
        name: format!("tensor at {}", tensor.offset),
        shape: vec![tensor.len],
        is_buffer: tensor.role == Role::Buffer,
        aliases: Vec::new(),
    };

    let mut rng = stream(1, Purpose::InitialWeights, [0, 0]);
    let mut draw = |role: Role, low: f32, high: f32| -> Vec<f32> {
        (0..graph.len_of(role)).map(|_| rng.random_range(low..high)).collect()
    };
    // Some of the buffers and the constants are variances, so all of those are positive.
    workload.given_weights = Some([draw(Role::Parameter, -0.5, 0.5), draw(Role::Buffer, 0.5, 1.5)].concat());
    let frozen = draw(Role::Constant, 0.5, 1.5);
    workload.model = Model::of_graph(graph, flat.iter().map(describe).collect(), frozen)?;
    Ok(workload)
}

fn graph() -> Graph {
    let mut draft = Draft(Graph { input: INPUT, tensors: Vec::new(), nodes: Vec::new() });
    let image = draft.image_features();
    let sequence = draft.sequence_features(image);

    // Noise from 0 to 2 names the first two rows of a table.
    let numbers = draft.node(Op::Gather { sources: vec![0, 7, 30] }, &[0], Extent::vector(3));
    let table = draft.tensor(Role::Parameter, 3 * 4);
    let embedding = Op::Embedding { table, padding_row: Some(1) };
    let embedded = draft.node(embedding, &[numbers], Extent { height: 1, width: 3, channels: 4 });

    // Little gradient gets through the sequence, so the image's features go to the scores directly too.
    let features = [image, sequence, embedded];
    let len: usize = features.iter().map(|&value| draft.0.extent(value).len()).sum();
    let sources = (0..len as u32).rev().chain([ZERO, 2]).collect();
    let joined = draft.node(Op::Gather { sources }, &features, Extent::vector(len + 2));
    draft.conv(joined, Window::square(1, 1, 0), 1, CLASSES);
    draft.0
}

/// A graph that is being built. The offsets of its tensors count within their roles.
struct Draft(Graph);

impl Draft {
    fn image_features(&mut self) -> ValueId {
        let mut x = self.conv(0, Window::square(3, 1, 1), 1, 8);
        x = self.activate(x, Activation::Clamp(Clamp::RELU));
        x = self.pool(x, Reduction::Max, Window::square(2, 2, 0));
        let mut y = self.conv(x, Window::square(3, 1, 1), 8, 8);
        let [mean, variance] = [(); 2].map(|()| self.tensor(Role::Buffer, 8));
        y = self.norm(y, Scope::Batch { mean, variance, momentum: 0.1 });
        y = self.activate(y, Activation::Clamp(Clamp::RELU6));
        x = self.map(Op::Add, &[x, y]);
        x = self.conv(x, Window::square(3, 2, 1), 2, 6);
        x = self.norm(x, Scope::Groups { groups: 2 });
        x = self.activate(x, Activation::Silu);
        self.pool(x, Reduction::Average, Window::square(2, 1, 0))
    }

    /// It reads the pixels of `x` as steps.
    fn sequence_features(&mut self, mut x: ValueId) -> ValueId {
        const UNITS: usize = 4;
        let extent = self.0.extent(x);
        let tensor = self.tensor(Role::Parameter, extent.len());
        let factor = self.node(Op::Tensor { tensor }, &[], extent);
        x = self.map(Op::Multiply, &[x, factor]);
        x = self.map(Op::Dropout { p: 0.25, key: 3, whole_channels: false }, &[x]);
        let [input_weight, hidden_weight, first_bias, second_bias] =
            [extent.channels, UNITS, 1, 1].map(|columns| self.tensor(Role::Parameter, 4 * UNITS * columns));
        let lstm = Lstm { input_weight, hidden_weight, biases: Some([first_bias, second_bias]) };
        x = self.node(Op::Lstm(lstm), &[x], Extent { channels: UNITS, ..extent });
        x = self.norm(x, Scope::Pixel);
        let [mean, variance] = [(); 2].map(|()| self.tensor(Role::Constant, UNITS));
        self.norm(x, Scope::Stored { mean, variance })
    }

    fn tensor(&mut self, role: Role, len: usize) -> TensorId {
        self.0.tensors.push(Tensor { role, offset: self.0.len_of(role), len });
        self.0.tensors.len() - 1
    }

    fn node(&mut self, op: Op, inputs: &[ValueId], output: Extent) -> ValueId {
        let input = inputs.first().map_or(output, |&value| self.0.extent(value));
        self.0.nodes.push(Node { op, inputs: inputs.to_vec(), input, output });
        self.0.nodes.len()
    }

    /// A node whose output has the extent of its input.
    fn map(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        self.node(op, inputs, self.0.extent(inputs[0]))
    }

    fn activate(&mut self, x: ValueId, activation: Activation) -> ValueId {
        self.map(Op::Activate { activation }, &[x])
    }

    fn conv(&mut self, x: ValueId, window: Window, groups: usize, channels: usize) -> ValueId {
        let input = self.0.extent(x);
        let weight = self.tensor(Role::Parameter, channels * input.channels / groups * window.taps());
        let bias = Some(self.tensor(Role::Parameter, channels));
        let output = window.output(input, channels).expect("the window fits");
        self.node(Op::Conv(Conv { window, groups, weight, bias }), &[x], output)
    }

    fn pool(&mut self, x: ValueId, reduction: Reduction, window: Window) -> ValueId {
        let input = self.0.extent(x);
        let output = window.output(input, input.channels).expect("the window fits");
        self.node(Op::Pool(Pool { reduction, window: Some(window) }), &[x], output)
    }

    fn norm(&mut self, x: ValueId, scope: Scope) -> ValueId {
        let channels = self.0.extent(x).channels;
        let [weight, bias] = [(); 2].map(|()| Some(self.tensor(Role::Parameter, channels)));
        self.map(Op::Norm(Norm { scope, epsilon: 1e-3, weight, bias }), &[x])
    }
}
