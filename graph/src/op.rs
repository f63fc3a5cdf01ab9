//! The primitives. Each has PyTorch's meaning, and its tensors have PyTorch's layout.

use crate::activation::Activation;
use crate::graph::TensorId;
use crate::window::{Extent, Span, Window};
use serde::Deserialize;

/// Among the sources of [`Op::Gather`], this stands for the number 0.
pub const ZERO: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Op {
    Conv(Conv),
    Norm(Norm),
    Pool(Pool),
    Lstm(Lstm),
    Activate {
        activation: Activation,
    },
    /// The sum of two values of one length.
    Add,
    /// The product of two values of one length.
    Multiply,
    /// Output element `i` is element `sources[i]` of all the inputs laid end to end. This one primitive reshapes,
    /// permutes, slices, pads, broadcasts and concatenates.
    Gather {
        sources: Vec<u32>,
    },
    /// In training, drops elements or whole channels with the chance `p`. `key` tells a model's masks apart.
    Dropout {
        p: f64,
        key: usize,
        whole_channels: bool,
    },
    /// Each input element is the number of a row of `table`, and becomes an output pixel that holds this row. A number
    /// that is not in the table gives NaN. The `padding_row` gets no gradient.
    Embedding {
        table: TensorId,
        padding_row: Option<usize>,
    },
    /// A tensor of the model as a value, which is the same for every sample. It has no input.
    Tensor {
        tensor: TensorId,
    },
}

/// A convolution. Linear layers are convolutions too: with [`Window::covering`], or with one tap at each position.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Conv {
    pub window: Window,
    pub groups: usize,
    /// Output channels × input channels of a group × the window's height × its width.
    pub weight: TensorId,
    pub bias: Option<TensorId>,
}

impl Conv {
    /// Whether each output is a sum over the whole of `input`.
    pub fn is_linear(&self, input: Extent, output: Extent) -> bool {
        self.groups == 1 && output.pixels() == 1 && self.window == Window::covering(input)
    }
}

/// (x − mean) / √(variance + epsilon) × weight + bias, where the weight and the bias have a value for each channel.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Norm {
    pub scope: Scope,
    pub epsilon: f32,
    pub weight: Option<TensorId>,
    pub bias: Option<TensorId>,
}

/// Which elements share a mean and a variance.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Scope {
    /// Batch norm: a channel of the whole batch. Training moves the buffers `mean` and `variance` by the share
    /// `momentum` towards the batch's mean and unbiased variance. Evaluation uses those buffers.
    Batch { mean: TensorId, variance: TensorId, momentum: f32 },
    /// A batch norm that uses its stored statistics in training too.
    Stored { mean: TensorId, variance: TensorId },
    /// Group norm: one of `groups` runs of channels in one sample.
    Groups { groups: usize },
    /// Layer norm: all channels of one pixel.
    Pixel,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Pool {
    pub reduction: Reduction,
    /// It has no dilation. Without a window the pool is adaptive: it divides the input among the output's pixels.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// Among equal values, the first one gets the gradient.
    Max,
    /// The padding counts as zeros.
    Average,
    AverageWithoutPadding,
}

impl Pool {
    /// The input pixels under output pixel number `place` along `axis`.
    pub fn span(&self, input: Extent, output: Extent, axis: usize, place: usize) -> Span {
        let side = input.sides()[axis];
        let Some(window) = self.window else {
            let places = output.sides()[axis];
            let start = place * side / places;
            let end = ((place + 1) * side).div_ceil(places);
            return Span { start, end, divisor: end - start };
        };
        let padding = window.padding[axis];
        let padded_start = place * window.stride[axis];
        let padded_end = (padded_start + window.size[axis]).min(side + 2 * padding);
        let start = padded_start.saturating_sub(padding);
        let end = padded_end.saturating_sub(padding).min(side);
        let divisor = if self.reduction == Reduction::Average { padded_end - padded_start } else { end - start };
        Span { start, end, divisor }
    }
}

/// One layer and one direction of an LSTM that starts from zeros. Each pixel is a step, and the output has the hidden
/// state after each. The gates are in PyTorch's order: input, forget, cell and output.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Lstm {
    /// 4 × the output's channels rows, with a column for each of the input's channels.
    pub input_weight: TensorId,
    /// As many rows, with a column for each of the output's channels.
    pub hidden_weight: TensorId,
    /// PyTorch's two biases, which are added.
    pub biases: Option<[TensorId; 2]>,
}

impl Op {
    /// Each tensor that it uses, with the length that this must have. An embedding's table may have any.
    pub fn tensors(&self, input: Extent, output: Extent) -> Vec<(TensorId, Option<usize>)> {
        let of_len = |len: usize| move |tensor: TensorId| (tensor, Some(len));
        let channels = output.channels;
        match *self {
            Self::Conv(Conv { window, groups, weight, bias }) => {
                let weights = channels * (input.channels / groups) * window.taps();
                [of_len(weights)(weight)].into_iter().chain(bias.map(of_len(channels))).collect()
            }
            Self::Norm(Norm { scope, weight, bias, .. }) => {
                let mut tensors: Vec<TensorId> = weight.into_iter().chain(bias).collect();
                if let Scope::Batch { mean, variance, .. } | Scope::Stored { mean, variance } = scope {
                    tensors.extend([mean, variance]);
                }
                tensors.into_iter().map(of_len(channels)).collect()
            }
            Self::Lstm(Lstm { input_weight, hidden_weight, biases }) => {
                let gates = 4 * channels;
                let weights = [of_len(gates * input.channels)(input_weight), of_len(gates * channels)(hidden_weight)];
                weights.into_iter().chain(biases.into_iter().flatten().map(of_len(gates))).collect()
            }
            Self::Embedding { table, .. } => vec![(table, None)],
            Self::Tensor { tensor } => vec![(tensor, Some(output.len()))],
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(pool: Pool, side: usize, places: usize) -> Vec<[usize; 3]> {
        let [input, output] = [side, places].map(|width| Extent { height: 1, width, channels: 1 });
        let spans = (0..places).map(|place| pool.span(input, output, 1, place));
        spans.map(|span| [span.start, span.end, span.divisor]).collect()
    }

    #[test]
    fn spans_are_those_worked_by_hand() {
        let adaptive = Pool { reduction: Reduction::Average, window: None };
        assert_eq!(spans(adaptive, 5, 3), [[0, 2, 2], [1, 4, 3], [3, 5, 2]]);
        // The last window passes the padding, as it may under PyTorch's ceil_mode.
        let padded = Pool { reduction: Reduction::Average, window: Some(Window::square(3, 2, 1)) };
        assert_eq!(spans(padded, 4, 3), [[0, 2, 3], [1, 4, 3], [3, 4, 2]]);
        let unpadded = Pool { reduction: Reduction::AverageWithoutPadding, ..padded };
        assert_eq!(spans(unpadded, 4, 3), [[0, 2, 2], [1, 4, 3], [3, 4, 1]]);
    }
}
