//! Moves elements: what reshapes, permutations, slices and concatenations come to.

use crate::cpu::operator::{Operator, Pass};
use fedclock_graph::ZERO;

/// Elements that follow each other both in an input and in the output.
#[derive(Clone, Copy)]
struct Run {
    from: usize,
    to: usize,
    len: usize,
}

pub(super) struct Gather {
    /// The runs of each input.
    runs: Vec<Vec<Run>>,
    has_zeros: bool,
    len: usize,
}

impl Gather {
    /// `lens` has the length of each input.
    pub(super) fn new(sources: &[u32], lens: &[usize]) -> Self {
        let starts: Vec<usize> = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        let mut runs = vec![Vec::<Run>::new(); lens.len()];
        for (to, &source) in sources.iter().enumerate().filter(|(_, source)| **source != ZERO) {
            let input = starts.partition_point(|&start| start <= source as usize) - 1;
            let from = source as usize - starts[input];
            match runs[input].last_mut() {
                Some(run) if run.from + run.len == from && run.to + run.len == to => run.len += 1,
                _ => runs[input].push(Run { from, to, len: 1 }),
            }
        }
        Self { runs, has_zeros: sources.contains(&ZERO), len: sources.len() }
    }
}

impl Operator for Gather {
    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        if self.has_zeros {
            output.fill(0.0);
        }
        for (input, runs) in inputs.iter().zip(&self.runs) {
            let samples = input.chunks_exact(input.len() / pass.samples.len());
            for (input, output) in samples.zip(output.chunks_exact_mut(self.len)) {
                for &Run { from, to, len } in runs {
                    match len {
                        1 => output[to] = input[from],
                        _ => output[to..to + len].copy_from_slice(&input[from..from + len]),
                    }
                }
            }
        }
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], _: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        for (outgoing, runs) in outgoing.iter_mut().zip(&self.runs) {
            let Some(outgoing) = outgoing else { continue };
            outgoing.fill(0.0);
            let sample_len = outgoing.len() / pass.samples.len();
            for (outgoing, incoming) in outgoing.chunks_exact_mut(sample_len).zip(incoming.chunks_exact(self.len)) {
                for &Run { from, to, len } in runs {
                    match len {
                        1 => outgoing[from] += incoming[to],
                        _ => outgoing[from..from + len].iter_mut().zip(&incoming[to..]).for_each(|(sum, g)| *sum += g),
                    }
                }
            }
        }
    }
}
