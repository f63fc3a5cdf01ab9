//! The stage of a convolution, with the relu and the max pool that can be fused into it.

use super::buffer::Buffer;
use super::kernels::{
    Block, Lists, Patches, Run, add_terms, convolve, load, padded, panel_position, store, vectorized,
};
use super::stage::{Backward, Stage, Step, relu, relu_backward};
use crate::model::{Layer, Window};
use fedclock_data::Shape;
use pulp::Simd;

/// A convolution with an optional relu and an optional max pool whose windows do not overlap.
///
/// It takes one sample at a time, so that the full-size result never leaves the cache. An output channel's weights are
/// one padded row for each row of the kernel, laid out like the input under it; the bias follows the last channel.
pub(super) struct Conv<S> {
    simd: S,
    input: Shape,
    output: Shape,
    window: Window,
    relu: bool,
    patches: Patches,
    /// A patch as whole vectors, and where each channel's weights start.
    taps: Vec<u32>,
    filters: Vec<u32>,
    /// For each output pixel, the `pool_len` convolved pixels that compete for it.
    contenders: Vec<u32>,
    pool_len: usize,
    /// The winner for each sample, output pixel and channel, as the bits of a `u32`.
    winners: Buffer,
    /// The weights as [`convolve`] wants them.
    panels: Buffer,
    /// One sample inside its border of zeros, and the gradient of that.
    framed: Buffer,
    framed_gradient: Buffer,
    convolved: Buffer,
    pooled: Buffer,
    gradient: Buffer,
    lists: Lists,
    masks: Vec<u64>,
}

impl<S: Simd> Conv<S> {
    pub(super) fn new(
        simd: S,
        layer: &Layer,
        window: Window,
        relu: bool,
        pool: Option<(Window, Shape)>,
        batch: usize,
    ) -> Self {
        let Layer { input, output: convolved, .. } = *layer;
        let (pool, output) = pool.unwrap_or((Window { size: 1, stride: 1, padding: 0 }, convolved));
        let line = (input.width + 2 * window.padding) * input.channels;
        let row = window.size * input.channels;
        let origin = |p: usize| (p / convolved.width * line + p % convolved.width * input.channels) * window.stride;
        let patch = |step: usize| -> Vec<u32> {
            (0..window.size).flat_map(|y| (0..row).step_by(step).map(move |x| (y * line + x) as u32)).collect()
        };
        let contenders = (0..output.pixels()).flat_map(|pixel| pool.cover(convolved, output.width, pixel));
        let (channels, filter) = (padded::<S>(output.channels), window.size * padded::<S>(row));
        // Whole-vector reads and writes may run up to one vector past the end.
        let framed = Buffer::zeros((input.height + 2 * window.padding) * line + S::F32_LANES);
        Self {
            patches: Patches::new((0..convolved.pixels()).map(|pixel| origin(pixel) as u32).collect(), patch(1)),
            taps: patch(S::F32_LANES),
            filters: (0..output.channels).map(|channel| (channel * filter) as u32).collect(),
            contenders: contenders.map(|(pixel, _)| pixel as u32).collect(),
            pool_len: pool.size * pool.size,
            winners: Buffer::zeros(batch * output.pixels() * channels),
            panels: Buffer::zeros(channels * window.size * row),
            framed_gradient: framed.clone(),
            framed,
            convolved: Buffer::zeros(convolved.pixels() * channels),
            pooled: Buffer::zeros(output.len() + S::F32_LANES),
            gradient: Buffer::zeros(output.channels * filter + channels),
            lists: Lists::default(),
            masks: vec![0; output.channels],
            simd,
            input,
            output,
            window,
            relu,
        }
    }

    /// The weights in one row of a kernel, and the floats that they take.
    fn row(&self) -> (usize, usize) {
        let row = self.window.size * self.input.channels;
        (row, padded::<S>(row))
    }

    fn bias_start(&self) -> usize {
        self.output.channels * self.window.size * self.row().1
    }

    /// Where each line of a sample lies within the frame, and its length.
    fn lines(&self) -> (impl Iterator<Item = usize> + use<S>, usize) {
        let (Shape { channels, width, height, .. }, padding) = (self.input, self.window.padding);
        ((0..height).map(move |y| ((y + padding) * (width + 2 * padding) + padding) * channels), width * channels)
    }

    fn frame(&mut self, sample: &[f32]) {
        let (starts, len) = self.lines();
        for (start, line) in starts.zip(sample.chunks_exact(len)) {
            self.framed[start..start + len].copy_from_slice(line);
        }
    }

    fn arrange_panels(&mut self, weights: &[f32]) {
        let ((row, row_len), size) = (self.row(), self.window.size);
        let panels = &mut self.panels[..];
        for (channel, &filter) in self.filters.iter().enumerate() {
            let (mut at, step) = panel_position::<S>(channel, padded::<S>(self.output.channels), size * row);
            for weights in weights[filter as usize..].chunks_exact(row_len).take(size) {
                for &weight in &weights[..row] {
                    panels[at] = weight;
                    at += step;
                }
            }
        }
    }

    /// Pools `convolved` into `pooled`, which has no padding between pixels, and notes the winners of `sample`.
    fn pool(&mut self, sample: usize) {
        let (simd, channels, stride) = (self.simd, self.output.channels, padded::<S>(self.output.channels));
        let winners = &mut self.winners[sample * self.output.pixels() * stride..];
        let (convolved, pooled) = (&self.convolved[..], &mut self.pooled[..]);
        vectorized!(simd, {
            for (pixel, contenders) in self.contenders.chunks_exact(self.pool_len).enumerate() {
                for channel in (0..channels).step_by(S::F32_LANES) {
                    let mut best = load::<S>(convolved, contenders[0] as usize * stride + channel);
                    let mut winner = simd.splat_f32s(f32::from_bits(contenders[0]));
                    for &contender in &contenders[1..] {
                        let value = load::<S>(convolved, contender as usize * stride + channel);
                        let better = simd.greater_than_f32s(value, best);
                        best = simd.select_f32s(better, value, best);
                        winner = simd.select_f32s(better, simd.splat_f32s(f32::from_bits(contender)), winner);
                    }
                    // The spare lanes spill into the next pixel, which then overwrites them.
                    store::<S>(pooled, pixel * channels + channel, best);
                    store::<S>(winners, pixel * stride + channel, winner);
                }
            }
        })
    }

    /// One sample's output gradient as pixels × channels.
    fn block<'a>(&self, incoming: &'a [f32]) -> Block<'a> {
        Block {
            values: incoming,
            stride: self.output.channels,
            rows: self.output.pixels(),
            columns: self.output.channels,
        }
    }

    fn add_weight_gradient(&mut self, sample: usize, incoming: &[f32]) {
        let (simd, block, stride, bias_start) =
            (self.simd, self.block(incoming), padded::<S>(self.output.channels), self.bias_start());
        let (winners, origins) = (&self.winners[sample * block.rows * stride..], self.patches.origins());
        let (filters, bias) = self.gradient.split_at_mut(bias_start);
        vectorized!(simd, {
            let origin = |pixel: usize, channel: usize| origins[winners[pixel * stride + channel].to_bits() as usize];
            self.lists.gather(simd, block, &mut self.masks, origin);
            for pixel in incoming.chunks_exact(block.columns).take(block.rows) {
                bias.iter_mut().zip(pixel).for_each(|(sum, g)| *sum += g);
            }
        });
        add_terms(
            simd,
            &self.lists,
            1.0,
            (&self.framed, &self.taps[..]),
            (filters, Run(self.taps.len())),
            &self.filters,
        );
    }

    fn input_gradient(&mut self, sample: usize, incoming: &[f32], weights: &[f32], outgoing: &mut [f32]) {
        let (block, stride) = (self.block(incoming), padded::<S>(self.output.channels));
        let (winners, filters) = (&self.winners[sample * block.rows * stride..], &self.filters[..]);
        self.lists.reset(self.patches.origins().len(), block.columns);
        let place =
            |pixel: usize, channel: usize| (winners[pixel * stride + channel].to_bits() as usize, filters[channel]);
        vectorized!(self.simd, self.lists.scatter(block, place));
        self.framed_gradient.fill(0.0);
        // The rows' padding is zero, so whole vectors add nothing beyond the patch.
        let target = (&mut self.framed_gradient[..], &self.taps[..]);
        add_terms(self.simd, &self.lists, 1.0, (weights, Run(self.taps.len())), target, self.patches.origins());
        let (starts, len) = self.lines();
        for (start, line) in starts.zip(outgoing.chunks_exact_mut(len)) {
            line.copy_from_slice(&self.framed_gradient[start..start + len]);
        }
    }
}

impl<S: Simd> Stage for Conv<S> {
    fn weights_len(&self) -> usize {
        self.gradient.len()
    }

    fn positions(&self) -> Vec<usize> {
        let (size, channels, row_len) = (self.window.size, self.input.channels, self.row().1);
        let within = |i: usize| i / size % size * row_len + i % size * channels + i / (size * size);
        let filter = |&start: &u32| (0..channels * size * size).map(move |i| start as usize + within(i));
        self.filters.iter().flat_map(filter).chain((self.bias_start()..).take(self.output.channels)).collect()
    }

    fn forward(&mut self, weights: &[f32], input: &[f32], output: &mut [f32], _: Option<Step>) {
        self.arrange_panels(weights);
        let (bias, len) = (&weights[self.bias_start()..], self.output.len());
        let rows = input.chunks_exact(padded::<S>(self.input.len())).zip(output.chunks_exact_mut(padded::<S>(len)));
        for (sample, (input, output)) in rows.enumerate() {
            self.frame(input);
            convolve(self.simd, &self.framed, &self.patches, &self.panels, bias, &mut self.convolved);
            self.pool(sample);
            output[..len].copy_from_slice(&self.pooled[..len]);
            if self.relu {
                relu(self.simd, output);
            }
        }
    }

    fn backward(&mut self, Backward { input, output, incoming, mut outgoing, weights, gradient, scale }: Backward) {
        if self.relu {
            relu_backward(self.simd, output, incoming);
        }
        self.gradient.fill(0.0);
        let input_len = padded::<S>(self.input.len());
        for (sample, incoming) in incoming.chunks_exact(padded::<S>(self.output.len())).enumerate() {
            self.frame(&input[sample * input_len..]);
            self.add_weight_gradient(sample, incoming);
            if let Some(outgoing) = outgoing.as_deref_mut() {
                self.input_gradient(sample, incoming, weights, &mut outgoing[sample * input_len..]);
            }
        }
        // The rows' padding has collected the pixels beside each patch, which must not reach the weights.
        let ((row, row_len), bias_start) = (self.row(), self.bias_start());
        self.gradient[..bias_start].chunks_exact_mut(row_len).for_each(|weights| weights[row..].fill(0.0));
        let target = gradient.unwrap_or(weights);
        vectorized!(self.simd, target.iter_mut().zip(&self.gradient[..]).for_each(|(value, g)| *value += scale * g))
    }
}
