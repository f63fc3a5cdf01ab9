//! Builds the graph of a built-in model, with the names and the first values that PyTorch's layers give their tensors.

use super::init::{Draw, Start};
use super::{Model, check_limits};
use fedclock_base::Result;
use fedclock_graph::{
    Activation, Clamp, Conv, Extent, Graph, Lstm, Node, Norm, Op, Pool, Reduction, Role, Scope, Tensor, TensorId,
    ValueId, Window,
};
use fedclock_protocol::{Constant, Packed, TensorInfo};

/// PyTorch's defaults for its norms.
const EPSILON: f32 = 1e-5;
const MOMENTUM: f32 = 0.1;

/// A value of the graph, and how the next layer is to read it.
#[derive(Clone, Copy)]
pub(crate) struct Value {
    id: ValueId,
    pub(crate) extent: Extent,
}

impl Value {
    /// The same floats with another extent of the same length.
    pub(crate) fn seen_as(self, extent: Extent) -> Self {
        Self { extent, ..self }
    }
}

/// The settings of a convolution.
#[derive(Clone, Copy)]
pub(crate) struct Filters {
    pub(crate) window: Window,
    pub(crate) output: Extent,
    pub(crate) groups: usize,
    pub(crate) has_bias: bool,
}

pub(crate) struct Builder {
    graph: Graph,
    /// The name and the start of each of the graph's tensors.
    named: Vec<(TensorInfo, Start)>,
    constants: Vec<Constant>,
    /// The names of the tensors and the constants, in PyTorch's order.
    state_dict: Vec<String>,
    /// The number of the layer that is being added, which keys its random draws.
    layer: usize,
}

impl Builder {
    pub(crate) fn new(input: Extent) -> Self {
        let graph = Graph { input, tensors: Vec::new(), nodes: Vec::new() };
        Self { graph, named: Vec::new(), constants: Vec::new(), state_dict: Vec::new(), layer: 0 }
    }

    pub(crate) fn input(&self) -> Value {
        Value { id: 0, extent: self.graph.input }
    }

    /// Counts a layer that needs no node, such as a flatten.
    pub(super) fn skip_layer(&mut self) {
        self.layer += 1;
    }

    pub(super) fn check_limits(&self) -> Result<(), String> {
        check_limits(&self.graph)
    }

    pub(crate) fn node(&mut self, op: Op, inputs: &[Value], output: Extent) -> Value {
        let input = inputs.first().map_or(output, |value| value.extent);
        self.graph.nodes.push(Node { op, inputs: inputs.iter().map(|value| value.id).collect(), input, output });
        self.layer += 1;
        Value { id: self.graph.nodes.len(), extent: output }
    }

    fn tensor(&mut self, name: String, shape: Vec<usize>, role: Role, draw: Draw) -> TensorId {
        let info = TensorInfo { name, shape, is_buffer: role == Role::Buffer, aliases: Vec::new() };
        self.graph.tensors.push(Tensor { role, offset: 0, len: info.elements() });
        self.named.push((info, Start { layer: self.layer, draw }));
        self.named.len() - 1
    }

    fn parameter(&mut self, name: String, shape: Vec<usize>, draw: Draw) -> TensorId {
        self.state_dict.push(name.clone());
        self.tensor(name, shape, Role::Parameter, draw)
    }

    /// Has the tensor that was added last drawn in another way.
    pub(super) fn redraw_last(&mut self, draw: Draw) {
        self.named.last_mut().expect("a tensor was added").1.draw = draw;
    }

    pub(crate) fn conv(&mut self, name: &str, x: Value, filters: Filters) -> Value {
        let [height, width] = filters.window.size;
        let shape = vec![filters.output.channels, x.extent.channels / filters.groups, height, width];
        self.weighted(name, x, filters, shape)
    }

    /// A linear layer on the flattened `x`.
    pub(crate) fn linear(&mut self, name: &str, x: Value, features: usize) -> Value {
        let output = Extent::vector(features);
        let filters = Filters { window: Window::covering(x.extent), output, groups: 1, has_bias: true };
        self.weighted(name, x, filters, vec![features, x.extent.len()])
    }

    fn weighted(&mut self, name: &str, x: Value, filters: Filters, shape: Vec<usize>) -> Value {
        let Filters { window, output, groups, has_bias } = filters;
        let draw = Draw::usual(shape[1..].iter().product());
        let weight = self.parameter(format!("{name}.weight"), shape, draw);
        let bias = has_bias.then(|| self.parameter(format!("{name}.bias"), vec![output.channels], draw));
        self.node(Op::Conv(Conv { window, groups, weight, bias }), &[x], output)
    }

    pub(crate) fn batch_norm(&mut self, name: &str, x: Value) -> Value {
        let channels = vec![x.extent.channels];
        let mean = self.tensor(format!("{name}.running_mean"), channels.clone(), Role::Buffer, Draw::Always(0.0));
        let variance = self.tensor(format!("{name}.running_var"), channels, Role::Buffer, Draw::Always(1.0));
        self.constants.push(Constant {
            name: format!("{name}.num_batches_tracked"),
            shape: Vec::new(),
            dtype: "I64".into(),
            bytes: Packed(0i64.to_le_bytes().into()),
        });
        let normed = self.norm(name, x, Scope::Batch { mean, variance, momentum: MOMENTUM });
        self.state_dict
            .extend(["running_mean", "running_var", "num_batches_tracked"].map(|own| format!("{name}.{own}")));
        normed
    }

    pub(crate) fn norm(&mut self, name: &str, x: Value, scope: Scope) -> Value {
        let channels = vec![x.extent.channels];
        let weight = Some(self.parameter(format!("{name}.weight"), channels.clone(), Draw::Always(1.0)));
        let bias = Some(self.parameter(format!("{name}.bias"), channels, Draw::Always(0.0)));
        self.node(Op::Norm(Norm { scope, epsilon: EPSILON, weight, bias }), &[x], x.extent)
    }

    pub(crate) fn clamp(&mut self, x: Value, clamp: Clamp) -> Value {
        self.node(Op::Activate { activation: Activation::Clamp(clamp) }, &[x], x.extent)
    }

    pub(crate) fn add(&mut self, a: Value, b: Value) -> Value {
        self.node(Op::Add, &[a, b], a.extent)
    }

    pub(crate) fn dropout(&mut self, x: Value, p: f64) -> Value {
        self.node(Op::Dropout { p, key: self.layer, whole_channels: false }, &[x], x.extent)
    }

    /// The mean of each channel.
    pub(crate) fn global_average(&mut self, x: Value) -> Value {
        let pool = Pool { reduction: Reduction::Average, window: None };
        self.node(Op::Pool(pool), &[x], Extent::vector(x.extent.channels))
    }

    /// A vector of these elements of `x`.
    pub(crate) fn pick(&mut self, x: Value, elements: impl Iterator<Item = usize>) -> Value {
        let sources: Vec<u32> = elements.map(|element| element as u32).collect();
        let output = Extent::vector(sources.len());
        self.node(Op::Gather { sources }, &[x], output)
    }

    pub(crate) fn embedding(&mut self, name: &str, x: Value, rows: usize, channels: usize) -> Value {
        let table = self.parameter(format!("{name}.weight"), vec![rows, channels], Draw::Normal { deviation: 1.0 });
        let output = Extent { height: 1, width: x.extent.len(), channels };
        self.node(Op::Embedding { table, padding_row: None }, &[x], output)
    }

    /// Layer number `level` of the LSTM `name`.
    pub(crate) fn lstm(&mut self, name: &str, level: usize, x: Value, hidden: usize) -> Value {
        let gates = 4 * hidden;
        let mut parameter =
            |kind: &str, shape| self.parameter(format!("{name}.{kind}_l{level}"), shape, Draw::usual(hidden));
        let lstm = Lstm {
            input_weight: parameter("weight_ih", vec![gates, x.extent.channels]),
            hidden_weight: parameter("weight_hh", vec![gates, hidden]),
            biases: Some([parameter("bias_ih", vec![gates]), parameter("bias_hh", vec![gates])]),
        };
        self.node(Op::Lstm(lstm), &[x], Extent { channels: hidden, ..x.extent })
    }

    /// The model whose output is that of the last node.
    pub(crate) fn finish(mut self) -> Result<Model> {
        let mut order: Vec<TensorId> = (0..self.named.len()).collect();
        order.sort_by_key(|&id| self.graph.tensors[id].role);
        let mut offset = 0usize;
        for &id in &order {
            self.graph.tensors[id].offset = offset;
            offset = offset.saturating_add(self.graph.tensors[id].len);
        }
        let (tensors, starts) = order.iter().map(|&id| self.named[id].clone()).unzip();
        let model = Model::of_graph(self.graph, tensors, Vec::new())?;
        Ok(Model { constants: self.constants, starts, state_dict: self.state_dict, ..model })
    }
}
