//! Both gradients of a 3 × 3 convolution by Winograd's method F(4 × 4, 3 × 3), which needs a quarter of the
//! multiplications (Lavin and Gray, 2016).
//!
//! A 4 × 4 *tile* of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, for the 6 × 6 pixels x under it. The sum over channels
//! thus becomes a matrix product at each of 36 *points*, and the gradients follow by transposing each step.
//!
//! The forward pass does not use this. Its rounding error is several times larger, and would tip relus the other way
//! from PyTorch's more often. In the backward pass nothing can tip.
// The squares are arrays of registers, and index loops over them are what the compiler unrolls reliably.
#![allow(clippy::needless_range_loop)]

use crate::cpu::buffer::LINE;
use crate::cpu::kernels::{TILES_AT_ONCE, add_outer_products, load, multiply_tiles, store, transpose, vectorized};
use crate::cpu::operator::{Pass, Scratch};
use crate::cpu::panels::Panels;
use crate::cpu::weights::Destination;
use fedclock_graph::{Conv, Extent, Window};
use pulp::Simd;

const TILE: usize = 4;
const SIDE: usize = 6;
const POINTS: usize = SIDE * SIDE;

const B_TRANSPOSED: [[f32; SIDE]; SIDE] = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
const G: [[f32; 3]; SIDE] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];
const A: [[f32; TILE]; SIDE] = [
    [1.0, 0.0, 0.0, 0.0],
    [1.0, 1.0, 1.0, 1.0],
    [1.0, -1.0, 1.0, -1.0],
    [1.0, 2.0, 4.0, 8.0],
    [1.0, -2.0, 4.0, -8.0],
    [0.0, 0.0, 0.0, 1.0],
];
const B: [[f32; SIDE]; SIDE] = transposed(B_TRANSPOSED);
const G_TRANSPOSED: [[f32; SIDE]; 3] = transposed(G);

const fn transposed<const ROWS: usize, const COLUMNS: usize>(matrix: [[f32; COLUMNS]; ROWS]) -> [[f32; ROWS]; COLUMNS] {
    let mut turned = [[0.0; ROWS]; COLUMNS];
    let mut at = 0;
    while at < ROWS * COLUMNS {
        turned[at % COLUMNS][at / COLUMNS] = matrix[at / COLUMNS][at % COLUMNS];
        at += 1;
    }
    turned
}

/// `matrix` × `vector`, in each lane. The matrix is a constant, so the tests of its entries cost nothing.
#[inline(always)]
fn apply<S: Simd, const TO: usize, const FROM: usize>(
    simd: S,
    matrix: &[[f32; FROM]; TO],
    vector: [S::f32s; FROM],
) -> [S::f32s; TO] {
    let mut result = [simd.splat_f32s(0.0); TO];
    for to in 0..TO {
        let mut is_first = true;
        for from in (0..FROM).rev() {
            if matrix[to][from] != 0.0 {
                let factor = simd.splat_f32s(matrix[to][from]);
                result[to] = match is_first {
                    true => simd.mul_f32s(factor, vector[from]),
                    false => simd.mul_add_e_f32s(factor, vector[from], result[to]),
                };
                is_first = false;
            }
        }
    }
    result
}

/// Works out `matrix` × square × `matrix`ᵀ. `get(y, x)` gives the square, and `put(y, x, value)` takes the result.
#[inline(always)]
fn transform<S: Simd, const TO: usize, const FROM: usize>(
    simd: S,
    matrix: &[[f32; FROM]; TO],
    get: impl Fn(usize, usize) -> S::f32s,
    mut put: impl FnMut(usize, usize, S::f32s),
) {
    let zeros = [simd.splat_f32s(0.0); FROM];
    let mut halfway = [zeros; TO];
    for x in 0..FROM {
        let mut column = zeros;
        for y in 0..FROM {
            column[y] = get(y, x);
        }
        let column = apply(simd, matrix, column);
        for y in 0..TO {
            halfway[y][x] = column[y];
        }
    }
    for y in 0..TO {
        let row = apply(simd, matrix, halfway[y]);
        for x in 0..TO {
            put(y, x, row[x]);
        }
    }
}

/// A matrix for each point. Each is cut into strips of one vector's width.
#[derive(Clone, Copy)]
struct Points {
    strips: usize,
    strip_len: usize,
}

impl Points {
    fn new<S: Simd>(rows: usize, columns: usize) -> Self {
        Self { strips: columns / S::F32_LANES, strip_len: rows * S::F32_LANES }
    }

    /// The spare line keeps the points out of each other's cache sets.
    fn point_len(self) -> usize {
        self.strips * self.strip_len + LINE
    }

    fn len(self) -> usize {
        POINTS * self.point_len()
    }

    fn start(self, point: usize, strip: usize) -> usize {
        point * self.point_len() + strip * self.strip_len
    }
}

/// One vector of channels of one tile.
#[derive(Clone, Copy)]
struct Place {
    /// The tile's top left output pixel.
    top: usize,
    left: usize,
    /// Where the sample's first pixel has these channels.
    in_image: usize,
    /// Where the first point has this tile's row of them.
    in_points: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Winograd {
    conv: Conv,
    input: Extent,
    output: Extent,
    /// The layout of the convolution's weights.
    weights: Panels,
}

impl Winograd {
    /// There is one only for the shapes on which it beats the direct sums.
    pub(super) fn if_quicker(conv: Conv, input: Extent, output: Extent, weights: Panels) -> Option<Self> {
        let this = Self { conv, input, output, weights };
        let fits =
            conv.groups == 1 && conv.window == Window { padding: conv.window.padding, ..Window::square(3, 1, 0) };
        let has_whole_vectors = input.channels.is_multiple_of(LINE) && output.channels.is_multiple_of(LINE);
        let saves_half = 2 * POINTS * this.tiles() <= conv.window.taps() * output.pixels();
        // The weights grow fourfold in each step, which takes many pixels to pay for.
        let has_few_weights = input.channels * output.channels <= 400 * output.pixels();
        (fits && has_whole_vectors && saves_half && has_few_weights).then_some(this)
    }

    /// The tiles of one sample.
    fn tiles(self) -> usize {
        self.output.height.div_ceil(TILE) * self.output.width.div_ceil(TILE)
    }

    pub(super) fn samples_at_once(self) -> usize {
        (4 * TILES_AT_ONCE).div_ceil(self.tiles())
    }

    /// Calls `visit` for each vector of channels of each tile, in so many samples of `extent`.
    #[inline(always)]
    fn for_each_place<S: Simd>(self, samples: usize, extent: Extent, points: Points, mut visit: impl FnMut(Place)) {
        let mut tile = 0;
        for sample in 0..samples {
            for top in (0..self.output.height).step_by(TILE) {
                for left in (0..self.output.width).step_by(TILE) {
                    for strip in 0..points.strips {
                        let in_image = sample * extent.len() + strip * S::F32_LANES;
                        visit(Place { top, left, in_image, in_points: points.start(0, strip) + tile * S::F32_LANES });
                    }
                    tile += 1;
                }
            }
        }
    }

    /// Transforms the pixels from each tile's corner on, in `images` that have so much `padding`.
    #[inline(always)]
    fn to_points<S: Simd, const FROM: usize>(
        self,
        simd: S,
        matrix: &[[f32; FROM]; SIDE],
        (images, extent, padding): (&[f32], Extent, [usize; 2]),
        (points, values): (Points, &mut [f32]),
    ) {
        self.for_each_place::<S>(
            images.len() / extent.len(),
            extent,
            points,
            #[inline(always)]
            |place| {
                transform(
                    simd,
                    matrix,
                    #[inline(always)]
                    |y, x| match place.pixel(extent, padding, y, x) {
                        Some(at) => load::<S>(images, at),
                        None => simd.splat_f32s(0.0),
                    },
                    #[inline(always)]
                    |y, x, value| store::<S>(values, place.in_points + points.start(y * SIDE + x, 0), value),
                )
            },
        )
    }

    /// Transforms the gradient of each tile's input back, and adds it to the pixels under the tile.
    #[inline(always)]
    fn add_to_pixels<S: Simd>(self, simd: S, points: Points, values: &[f32], images: &mut [f32]) {
        self.for_each_place::<S>(
            images.len() / self.input.len(),
            self.input,
            points,
            #[inline(always)]
            |place| {
                transform(
                    simd,
                    &B,
                    #[inline(always)]
                    |y, x| load::<S>(values, place.in_points + points.start(y * SIDE + x, 0)),
                    #[inline(always)]
                    |y, x, value| {
                        if let Some(at) = place.pixel(self.input, self.conv.window.padding, y, x) {
                            store::<S>(images, at, simd.add_f32s(load::<S>(images, at), value));
                        }
                    },
                )
            },
        )
    }

    /// Where the weights have a vector of output channels, for one tap and one input channel.
    fn weight_at(self, tap: usize, input: usize, output: usize) -> usize {
        self.weights.column_start(output) + (tap * self.input.channels + input) * self.weights.width
    }

    /// Transforms the weights into matrices with a row for each output channel and a column for each input channel.
    fn transform_weights<S: Simd>(self, simd: S, weights: &[f32], points: Points, values: &mut [f32]) {
        let lanes = S::F32_LANES;
        let mut turned = [[0.0; LINE * LINE]; 9];
        for strip in 0..points.strips {
            for first in (0..self.output.channels).step_by(lanes) {
                for (tap, turned) in turned.iter_mut().enumerate() {
                    let block = &weights[self.weight_at(tap, strip * lanes, first)..];
                    transpose(simd, [lanes, lanes], (block, self.weights.width), (turned, lanes));
                }
                vectorized!(simd, {
                    for row in 0..lanes {
                        transform(
                            simd,
                            &G,
                            #[inline(always)]
                            |y, x| load::<S>(&turned[y * 3 + x], row * lanes),
                            #[inline(always)]
                            |y, x, value| {
                                store::<S>(values, points.start(y * SIDE + x, strip) + (first + row) * lanes, value)
                            },
                        );
                    }
                });
            }
        }
    }

    /// Transforms back the weights' gradient, whose matrices have a row for each input channel.
    #[inline(always)]
    fn add_to_weights<S: Simd>(
        self,
        simd: S,
        points: Points,
        sums: &[f32],
        Destination { values, scale }: Destination,
    ) {
        let scale = simd.splat_f32s(scale);
        for strip in 0..points.strips {
            for input in 0..self.input.channels {
                let first = self.weight_at(0, input, strip * S::F32_LANES);
                let tap_len = self.weight_at(1, 0, 0);
                transform(
                    simd,
                    &G_TRANSPOSED,
                    #[inline(always)]
                    |y, x| load::<S>(sums, points.start(y * SIDE + x, strip) + input * S::F32_LANES),
                    #[inline(always)]
                    |y, x, value| {
                        let at = first + (y * 3 + x) * tap_len;
                        store::<S>(values, at, simd.mul_add_e_f32s(scale, value, load::<S>(values, at)));
                    },
                );
            }
        }
    }

    pub(super) fn backward<S: Simd>(
        self,
        simd: S,
        pass: &mut Pass,
        incoming: &[f32],
        input: &[f32],
        outgoing: Option<&mut [f32]>,
    ) {
        let (begins, ends, lanes) = (pass.begins_batch(), pass.ends_batch(), S::F32_LANES);
        let tiles = pass.samples.len() * self.tiles();
        // The spare rows hold anything, and what comes of them is never read.
        let rows = tiles.next_multiple_of(TILES_AT_ONCE);
        let of_output = Points::new::<S>(rows, self.output.channels);
        let of_input = Points::new::<S>(rows, self.input.channels);
        let Scratch { input: inputs, incoming: gradients, weights, gradient: sums, .. } = pass.scratch;
        let gradients = gradients.room_for(of_output.len());
        let inputs = inputs.room_for(of_input.len());
        vectorized!(simd, self.to_points(simd, &A, (incoming, self.output, [0, 0]), (of_output, gradients)));

        // The input's gradient comes first, since it needs the weights from before the step.
        if let Some(outgoing) = outgoing {
            let of_weights = Points::new::<S>(self.output.channels, self.input.channels);
            let weights = weights.room_for(of_weights.len());
            if begins {
                self.transform_weights(simd, pass.weights.get(self.conv.weight), of_weights, weights);
            }
            vectorized!(simd, {
                for point in 0..POINTS {
                    for strip in 0..of_input.strips {
                        let right = &weights[of_weights.start(point, strip)..][..of_weights.strip_len];
                        let product = &mut inputs[of_input.start(point, strip)..][..of_input.strip_len];
                        multiply_tiles(simd, &gradients[of_output.start(point, 0)..], right, product, &mut pass.ahead);
                    }
                }
            });
            outgoing.fill(0.0);
            vectorized!(simd, self.add_to_pixels(simd, of_input, inputs, outgoing));
        }

        let Some(destination) = pass.weights.destination(self.conv.weight) else { return };
        let of_sums = Points::new::<S>(self.input.channels, self.output.channels);
        let sums = sums.room_for(of_sums.len());
        let images = (input, self.input, self.conv.window.padding);
        vectorized!(simd, self.to_points(simd, &B_TRANSPOSED, images, (of_input, inputs)));
        vectorized!(simd, {
            for point in 0..POINTS {
                for strip in 0..of_output.strips {
                    let right = &gradients[of_output.start(point, strip)..][..tiles * lanes];
                    let squares = sums[of_sums.start(point, strip)..].chunks_exact_mut(lanes * lanes);
                    for (input_strip, square) in (0..of_input.strips).zip(squares) {
                        let left = &inputs[of_input.start(point, input_strip)..][..tiles * lanes];
                        add_outer_products(simd, left, right, square, begins, &mut pass.ahead);
                    }
                }
            }
        });
        if ends {
            vectorized!(simd, self.add_to_weights(simd, of_sums, sums, destination));
        }
    }
}

impl Place {
    /// Where the image has the pixel that is `y` down and `x` across from the tile's corner, unless that is padding.
    #[inline(always)]
    fn pixel(self, extent: Extent, padding: [usize; 2], y: usize, x: usize) -> Option<usize> {
        let row = (self.top + y).wrapping_sub(padding[0]);
        let column = (self.left + x).wrapping_sub(padding[1]);
        let is_inside = row < extent.height && column < extent.width;
        is_inside.then(|| self.in_image + (row * extent.width + column) * extent.channels)
    }
}
