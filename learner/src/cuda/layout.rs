//! How a model's tensors lie on the device, which differs from the flat model in two ways.
//!
//! Each tensor starts at a multiple of four floats, so that kernels can read it in quads. The gaps hold zeros. And the
//! weights of products are transposed, so that the output channels are neighbours.

use fedclock_graph::{Graph, Op, Role, Tensor, TensorId};

/// The order of a tensor's elements on the device.
#[derive(Clone, Copy)]
enum Order {
    Unchanged,
    /// PyTorch has [outputs][inputs][taps], and the device has [taps][inputs][outputs].
    Filters {
        outputs: usize,
        taps: usize,
    },
    /// PyTorch has [gate][units][inputs], and the device has [inputs][units][gate].
    Gates {
        units: usize,
    },
}

#[derive(Clone, Copy)]
struct Placed {
    tensor: Tensor,
    /// Where it starts in the device's model or, for a constant, among the device's constants.
    start: usize,
    order: Order,
}

impl Placed {
    /// Calls `visit(in PyTorch's layout, on the device)` with the two places of each element.
    fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let Tensor { offset, len, .. } = self.tensor;
        let mut from = offset;
        let mut visit_next = |to: usize| {
            visit(from, self.start + to);
            from += 1;
        };
        match self.order {
            Order::Unchanged => (0..len).for_each(visit_next),
            Order::Filters { outputs, taps } => {
                let inputs = len / (outputs * taps);
                for output in 0..outputs {
                    for input in 0..inputs {
                        (0..taps).for_each(|tap| visit_next((tap * inputs + input) * outputs + output));
                    }
                }
            }
            Order::Gates { units } => {
                let inputs = len / (4 * units);
                for gate in 0..4 {
                    for unit in 0..units {
                        (0..inputs).for_each(|input| visit_next((input * units + unit) * 4 + gate));
                    }
                }
            }
        }
    }
}

pub(super) struct Layout {
    tensors: Vec<Placed>,
    /// The floats of the parameters on the device, which come first.
    pub(super) trained: usize,
    /// The floats of a whole model on the device.
    pub(super) len: usize,
    constants_len: usize,
    flat_len: usize,
}

impl Layout {
    pub(super) fn new(graph: &Graph) -> Self {
        let unplaced = |&tensor: &Tensor| Placed { tensor, start: 0, order: Order::Unchanged };
        let mut tensors: Vec<Placed> = graph.tensors.iter().map(unplaced).collect();
        for node in &graph.nodes {
            let outputs = node.output.channels;
            match node.op {
                Op::Conv(conv) => tensors[conv.weight].order = Order::Filters { outputs, taps: conv.window.taps() },
                Op::Lstm(_) => node.tensors().for_each(|id| tensors[id].order = Order::Gates { units: outputs }),
                _ => {}
            }
        }
        let mut place_all = |role: Role, mut end: usize| {
            for placed in tensors.iter_mut().filter(|placed| placed.tensor.role == role) {
                placed.start = end;
                end += placed.tensor.len.next_multiple_of(4);
            }
            end
        };
        let trained = place_all(Role::Parameter, 0);
        let len = place_all(Role::Buffer, trained);
        let constants_len = place_all(Role::Constant, 0);
        let flat_len = graph.len_of(Role::Parameter) + graph.len_of(Role::Buffer);
        Self { tensors, trained, len, constants_len, flat_len }
    }

    /// The tensor, with its offset on the device.
    pub(super) fn tensor(&self, id: TensorId) -> Tensor {
        Tensor { offset: self.tensors[id].start, ..self.tensors[id].tensor }
    }

    fn with_roles<'a>(&'a self, roles: &'a [Role]) -> impl Iterator<Item = &'a Placed> {
        self.tensors.iter().filter(|placed| roles.contains(&placed.tensor.role))
    }

    fn arrange(&self, roles: &[Role], len: usize, values: &[f32]) -> Vec<f32> {
        let mut arranged = vec![0.0; len];
        self.with_roles(roles).for_each(|placed| placed.for_each(|from, to| arranged[to] = values[from]));
        arranged
    }

    /// A flat model in the device's order.
    pub(super) fn model(&self, flat: &[f32]) -> Vec<f32> {
        self.arrange(&[Role::Parameter, Role::Buffer], self.len, flat)
    }

    /// Only the parameters of a flat model, in the device's order.
    pub(super) fn parameters(&self, flat: &[f32]) -> Vec<f32> {
        self.arrange(&[Role::Parameter], self.trained, flat)
    }

    /// The values of the graph's constant tensors, in the device's order.
    pub(super) fn constants(&self, frozen: &[f32]) -> Vec<f32> {
        self.arrange(&[Role::Constant], self.constants_len, frozen)
    }

    /// The reverse of [`Self::model`].
    pub(super) fn flat(&self, arranged: &[f32]) -> Vec<f32> {
        let mut flat = vec![0.0; self.flat_len];
        for placed in self.with_roles(&[Role::Parameter, Role::Buffer]) {
            placed.for_each(|to, from| flat[to] = arranged[from]);
        }
        flat
    }
}
