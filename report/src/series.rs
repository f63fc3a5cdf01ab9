//! The curves of a plot, and the figures that sum each one up.

use crate::statistics::mean;
use fedclock_rundir::Evaluation;
use serde::Serialize;

/// The evaluations of one run, in the order of their rounds.
#[derive(Clone, Debug)]
pub(crate) struct Evaluations(pub(crate) Vec<Evaluation>);

impl Evaluations {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Evaluation> {
        self.0.iter()
    }

    pub(crate) fn last(&self) -> Option<&Evaluation> {
        self.0.last()
    }

    /// The first evaluation whose top-1 accuracy is `target` percent or more.
    pub(crate) fn first_reaching(&self, target: f64) -> Option<&Evaluation> {
        self.iter().find(|evaluation| evaluation.top_1 >= target)
    }

    pub(crate) fn best_top_1(&self) -> Option<f64> {
        self.iter().filter_map(Evaluation::accuracy).reduce(f64::max)
    }

    fn best_loss(&self) -> Option<f64> {
        self.iter().filter_map(Evaluation::finite_loss).reduce(f64::min)
    }
}

/// Two runs are equal if they give the same curves. A figure that both lack is no difference, though it is NaN.
impl PartialEq for Evaluations {
    fn eq(&self, other: &Self) -> bool {
        let plotted = |point: &Evaluation| (point.round, point.clock, point.accuracy(), point.finite_loss());
        self.iter().map(plotted).eq(other.iter().map(plotted))
    }
}

/// Whether these runs were evaluated and have only a loss, as a model does that scores no classes.
pub(crate) fn lack_accuracy<'a>(runs: impl Iterator<Item = &'a Evaluations>) -> bool {
    let mut evaluations = runs.flat_map(Evaluations::iter).peekable();
    evaluations.peek().is_some() && evaluations.all(|evaluation| evaluation.accuracy().is_none())
}

/// One curve of a plot: a single run, or the runs of a variant with all its seeds.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub(crate) label: String,
    pub(crate) runs: Vec<Evaluations>,
    /// This counts the runs that did not finish too, which `runs` lacks.
    pub(crate) seeds: usize,
}

/// The figures of a [`Series`], as `fedclock plot --json` prints them. With several seeds they are means.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The name of the curve.
    pub label: String,
    /// How many evaluations its shortest run has.
    pub points: usize,
    /// The highest top-1 accuracy in percent, if the model has one.
    pub best_top_1: Option<f64>,
    /// The lowest test loss.
    pub best_loss: Option<f64>,
    /// The virtual seconds until the first evaluation at or over the target, if every seed has such an evaluation.
    pub clock_to_target: Option<f64>,
    /// How many seeds it has, with those whose run did not finish.
    pub seeds: usize,
    /// How many of them reached the target.
    pub reached: usize,
}

impl Series {
    /// False if its model has only a loss, as a regression does.
    pub fn has_accuracy(&self) -> bool {
        !lack_accuracy(self.runs.iter())
    }

    /// Its figures. `target` is a top-1 accuracy in percent.
    pub fn summary(&self, target: Option<f64>) -> Summary {
        let clock_of_seed = |seed: usize| Some(self.runs.get(seed)?.first_reaching(target?)?.clock);
        let clocks: Vec<Option<f64>> = (0..self.seeds).map(clock_of_seed).collect();
        Summary {
            label: self.label.clone(),
            points: self.runs.iter().map(|run| run.0.len()).min().unwrap_or(0),
            best_top_1: mean(self.runs.iter().map(Evaluations::best_top_1)),
            best_loss: mean(self.runs.iter().map(Evaluations::best_loss)),
            clock_to_target: mean(clocks.iter().copied()),
            seeds: self.seeds,
            reached: clocks.iter().flatten().count(),
        }
    }
}
