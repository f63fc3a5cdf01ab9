//! A weighted layer's three matrix products, as index tables for `product.cu`.
//!
//! A linear layer is a 1 × 1 convolution of one pixel. On the device each output channel's weights are followed by its
//! bias, which meets an input of 1. A layer's rows still fill the same range of the model as in PyTorch's layout.

use super::device::{Arg, Buffer, Device, args, within_limit};
use crate::model::{Layer, Model, Op, Window};
use fedclock_base::Result;
use fedclock_data::Shape;
use std::rc::Rc;

// As in product.cu.
const ONE: i32 = -1;
const A_ALONG_DEPTH: usize = 1;
const B_ALONG_DEPTH: usize = 2;
const C_ALONG_ROWS: usize = 4;
pub(super) const THEN_RELU: usize = 8;
pub(super) const AS_SGD_STEP: usize = 16;

/// Each kernel with its tile's rows, columns and depth.
const TILES: [(&str, [usize; 3]); 5] = [
    ("product_64x64", [64, 64, 16]),
    ("product_32x128", [32, 128, 16]),
    ("product_16x256", [16, 256, 16]),
    ("product_32x32", [32, 32, 64]),
    ("product_16x64", [16, 64, 64]),
];

/// Calls `visit(in PyTorch's layout, on the device, length)` for each run of the model that stays in one piece.
pub(super) fn for_each_run(model: &Model, mut visit: impl FnMut(usize, usize, usize)) {
    for layer in model.layers.iter().filter(|layer| layer.fan_in() > 0) {
        for channel in 0..layer.output.channels {
            let row = layer.offset + channel * (layer.fan_in() + 1);
            visit(layer.offset + channel * layer.fan_in(), row, layer.fan_in());
            visit(layer.bias_offset() + channel, row + layer.fan_in(), 1);
        }
    }
}

/// The offsets of a nest of loops, each (count, step), the last one innermost.
fn nest(start: usize, loops: &[(usize, isize)]) -> Vec<i32> {
    loops.iter().fold(vec![start as i32], |outer, &(count, step)| {
        outer.into_iter().flat_map(|at| (0..count as isize).map(move |i| at + (i * step) as i32)).collect()
    })
}

/// How many samples each client's buffers and index tables hold.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) actual: usize,
    /// The room that the config's own work needs. A product's tile decides the order of its sums, so tiles are chosen
    /// for this room, and a result stays the same when the actual one grows.
    pub(super) usual: usize,
}

/// What a launch must have blocks for.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) clients: usize,
    /// The largest batch among those clients.
    pub(super) batch: usize,
}

/// How the `frame` kernel sets a product's operand in zeros.
#[derive(Clone, Copy)]
pub(super) struct Framing {
    pub(super) from: Shape,
    pub(super) to: Shape,
    pub(super) lead: i32,
    pub(super) spacing: usize,
}

pub(super) struct Product {
    /// What must be done to the second operand first.
    pub(super) framing: Option<Framing>,
    kernel: &'static str,
    /// The rows, columns and depth of the kernel's tile.
    tile: [usize; 3],
    tables: Buffer<i32>,
    /// Rows, columns and depth; then the columns and the depth that a sample adds, 0 where they are fixed.
    extents: [usize; 5],
    flags: usize,
}

impl Product {
    /// `rows` indexes a and c, `columns` b and c, and `depth` a and b.
    fn new(
        device: &Rc<dyn Device>,
        [rows, columns, depth]: [[Vec<i32>; 2]; 3],
        per_sample: [usize; 2],
        framing: Framing,
        room: Room,
    ) -> Result<Self> {
        let extents = [rows[0].len(), columns[0].len(), depth[0].len()];
        let usual = |extent: usize, per_sample: usize| if per_sample == 0 { extent } else { room.usual * per_sample };
        let usual_extents = [extents[0], usual(extents[1], per_sample[0]), usual(extents[2], per_sample[1])];
        // The tile that wastes least, where loading a value counts like 16 multiplications.
        let cost = |&(_, tile): &(&str, [usize; 3])| {
            let padded: usize =
                usual_extents.iter().zip(tile).map(|(extent, size)| extent.next_multiple_of(size)).product();
            padded + 16 * (padded / tile[0] + padded / tile[1])
        };
        let (kernel, tile) = TILES.into_iter().min_by_key(cost).expect("there are tiles");
        let gap = |table: &[i32]| table.get(1).map_or(u32::MAX, |second| second.abs_diff(table[0]));
        let flag = |flag: usize, along: &[i32], other: &[i32]| if gap(along) < gap(other) { flag } else { 0 };
        Ok(Self {
            flags: flag(A_ALONG_DEPTH, &depth[0], &rows[0])
                | flag(B_ALONG_DEPTH, &depth[1], &columns[0])
                | flag(C_ALONG_ROWS, &rows[1], &columns[1]),
            framing: (framing.from != framing.to || framing.lead != 0 || framing.spacing != 1).then_some(framing),
            tables: Buffer::of(device, &[rows, columns, depth].as_flattened().concat())?,
            extents: [extents[0], extents[1], extents[2], per_sample[0], per_sample[1]],
            kernel,
            tile,
        })
    }

    /// `operands` is the tasks and the step, then a, b and c, each followed by its stride from client to client.
    pub(super) fn launch(&self, device: &dyn Device, grid: Grid, operands: &[Arg; 8], flags: usize) -> Result<()> {
        let [rows, columns, depth, sample_columns, sample_depth] = self.extents;
        let own = args![&self.tables, rows, columns, depth, sample_columns, sample_depth, self.flags | flags];
        let used_columns = if sample_columns == 0 { columns } else { grid.batch * sample_columns };
        let blocks = rows.div_ceil(self.tile[0]) * used_columns.div_ceil(self.tile[1]);
        device.launch(self.kernel, blocks, grid.clients, &[&operands[..], own].concat())
    }
}

pub(super) struct Products {
    /// output = weights × input
    pub(super) forward: Product,
    /// the weights' gradient = the output's gradient × input, with the input framed as for `forward`
    pub(super) weights: Product,
    /// the input's gradient = weights × the output's gradient; `None` where no weights lie further back
    pub(super) input: Option<Product>,
}

impl Products {
    pub(super) fn new(device: &Rc<dyn Device>, layer: &Layer, room: Room) -> Result<Self> {
        let Layer { input, output, offset, .. } = *layer;
        let Window { size, stride, padding } = match layer.op {
            Op::Conv(window) => window,
            _ => Window { size: 1, stride: 1, padding: 0 },
        };
        let grown = |shape: Shape, by: usize| Shape { height: input.height + by, width: input.width + by, ..shape };
        let padded = Framing { from: input, to: grown(input, 2 * padding), lead: padding as i32, spacing: 1 };
        within_limit(room.actual * padded.to.len())?;
        let row = layer.fan_in() + 1;

        // The top left corner of the window in `within` for each pixel of each sample of `of`.
        let corners = |of: Shape, within: Shape, stride: usize| {
            let steps = [within.len(), stride * within.width, stride].map(|step| step as isize);
            nest(0, &[(room.actual, steps[0]), (of.height, steps[1]), (of.width, steps[2])])
        };
        let patch = |within: Shape| {
            nest(0, &[(within.channels, within.pixels() as isize), (size, within.width as isize), (size, 1)])
        };
        let planes = |shape: Shape| nest(0, &[(shape.channels, shape.pixels() as isize)]);
        let filters = nest(offset, &[(output.channels, row as isize)]);
        let weight_and_input = [nest(0, &[(row, 1)]), [patch(padded.to), vec![ONE]].concat()];
        let input_and_output = [corners(output, padded.to, stride), corners(output, output, 1)];
        let swapped = |[first, second]: &[Vec<i32>; 2]| [second.clone(), first.clone()];

        let tables = [[planes(output), filters.clone()], swapped(&weight_and_input), swapped(&input_and_output)];
        let weights = Product::new(device, tables, [0, output.pixels()], padded, room)?;
        let tables = [[filters, planes(output)], input_and_output, weight_and_input];
        let forward = Product::new(device, tables, [output.pixels(), 0], padded, room)?;
        if offset == 0 {
            return Ok(Self { forward, weights, input: None });
        }

        // The input's gradient is a convolution too: of the output's gradient, spread out by the stride, with each
        // kernel turned half a circle.
        let lead = size as i32 - 1 - padding as i32;
        let spread = Framing { from: output, to: grown(output, size - 1), lead, spacing: stride };
        within_limit(room.actual * spread.to.len())?;
        let turned = nest(size * size - 1, &[(output.channels, row as isize), (size * size, -1)]);
        let tables = [
            [nest(offset, &[(input.channels, (size * size) as isize)]), planes(input)],
            [corners(input, spread.to, 1), corners(input, input, 1)],
            [turned, patch(spread.to)],
        ];
        Ok(Self { forward, weights, input: Some(Product::new(device, tables, [input.pixels(), 0], spread, room)?) })
    }
}
