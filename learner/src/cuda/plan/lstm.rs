//! The launches of an LSTM, for `lstm.cu`.

use super::conv::Convolution;
use super::launch::{Region, Size, operands, width_for};
use super::tile::{Along, Product, Reading};
use super::{Call, Planner};
use fedclock_graph::{Clamp, Extent, Lstm, Window};

/// An LSTM's two weights, each as a convolution along the steps that gives its share of the gates.
struct Shares {
    steps: usize,
    units: usize,
    of_input: Convolution,
    /// Its padding of one step has each step read the hidden state of the step before.
    of_hidden: Convolution,
}

impl Shares {
    fn of(call: &Call, lstm: &Lstm) -> Self {
        let node = &call.stage.node;
        let (steps, units) = (node.output.pixels(), node.output.channels);
        let sequence = |channels: usize| Extent { height: 1, width: steps, channels };
        let of_input = Convolution {
            input: sequence(node.input.channels),
            output: sequence(4 * units),
            window: Window::square(1, 1, 0),
            groups: 1,
            weight: lstm.input_weight,
            bias: lstm.biases.map(|[of_input, _]| of_input),
        };
        let of_hidden = Convolution {
            input: sequence(units),
            window: Window { padding: [0, 1], ..of_input.window },
            weight: lstm.hidden_weight,
            bias: lstm.biases.map(|[_, of_hidden]| of_hidden),
            ..of_input
        };
        Self { steps, units, of_input, of_hidden }
    }

    /// One step's product, which has a row for each sample.
    fn step_product(&self, columns: usize, depth: usize, b_along: Along) -> Product {
        let a = Reading { along: Along::Depth, width: width_for(depth) };
        let b = Reading { along: b_along, width: 4 };
        Product { rows: Size::per_sample(1), columns, depth: Size::fixed(depth), copies: 1, a, b }
    }
}

impl Planner<'_> {
    fn gates_and_cells(&mut self, call: &Call) -> (Region, Region) {
        let len = call.stage.node.output.len();
        (self.kept(call, 0, Size::per_sample(4 * len)), self.kept(call, 1, Size::per_sample(len)))
    }

    pub(super) fn lstm_forward(&mut self, call: &Call, lstm: &Lstm) {
        let shares @ Shares { steps, units, of_input, of_hidden } = &Shares::of(call, lstm);
        let (gates, cells) = self.gates_and_cells(call);
        self.convolve(of_input, Clamp::NONE, call.reads[0], gates);

        let product = shares.step_product(4 * units, *units, Along::Side);
        let tile = product.tile(self.usual_batch);
        let shape = [&[*steps, *units][..], &tile.shape()].concat();
        for time in 0..*steps {
            let mut operands = operands![time, self.tensor(of_hidden.weight), self.tensor(of_hidden.bias), gates];
            operands.extend([cells, call.output()].map(|state| if time == 0 { state.output() } else { state.into() }));
            self.launch("lstm_forward", &shape, product.blocks(tile), operands);
        }
    }

    pub(super) fn lstm_backward(&mut self, call: &Call, lstm: &Lstm) {
        let shares @ Shares { steps, units, of_input, of_hidden } = &Shares::of(call, lstm);
        let (gates, cells) = self.gates_and_cells(call);
        let [dy, x, hidden] = call.reads[..] else { unreachable!("an LSTM's backward pass reads three buffers") };

        let product = shares.step_product(*units, 4 * units, Along::Depth);
        let tile = product.tile(self.usual_batch);
        let shape = [&[*steps, *units][..], &tile.shape()].concat();
        let d_cells = self.scratch(0, Size::per_sample(*units));
        for time in (0..*steps).rev() {
            let d_cells = if time == steps - 1 { d_cells.output() } else { d_cells.into() };
            let operands = operands![time, self.tensor(of_hidden.weight), dy, cells, gates, d_cells];
            self.launch("lstm_backward", &shape, product.blocks(tile), operands);
        }
        // `gates` now holds gradients.
        if let Some(dx) = call.writes[0] {
            self.input_gradient(of_input, gates, dx);
        }
        self.weight_gradient(of_input, x, gates);
        self.weight_gradient(of_hidden, hidden, gates);
    }
}
