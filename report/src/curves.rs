//! Learning curves.

use crate::canvas::{COLOURS, Canvas, Medium, Scale, pen};
use crate::series::{Evaluations, Series};
use fedclock_base::VirtualTime;
use fedclock_rundir::Evaluation;
use std::ops::RangeInclusive;

/// The most points that are drawn of one curve.
const RESOLUTION: usize = 600;
/// On the dashboard one line needs no legend, and very many are told apart by hovering.
const DASHBOARD_KEYS: RangeInclusive<usize> = 2..=14;
const GUIDE: &str = r##"stroke="#666" stroke-dasharray="3 3""##;

/// What a [`Figure`] has on its vertical axis.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Metric {
    /// The top-1 accuracy on the test data.
    #[default]
    Accuracy,
    /// The loss on the test data.
    Loss,
}

/// What a [`Figure`] has on its horizontal axis.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Axis {
    /// The virtual time.
    #[default]
    Clock,
    /// The number of rounds.
    Rounds,
}

/// A plot of learning curves. Start from the default and set the fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Figure {
    /// The vertical axis.
    pub metric: Metric,
    /// The horizontal axis.
    pub axis: Axis,
    /// A top-1 accuracy to mark, in percent.
    pub target: Option<f64>,
    /// Each point becomes the mean of itself and up to this many evaluations on either side.
    pub smoothing: usize,
}

/// Points in rising order of x.
pub(crate) type Curve = Vec<(f64, f64)>;

impl Figure {
    /// Draws a line for each series. One with several seeds is their mean, in a band from the lowest to the highest.
    pub fn svg(&self, series: &[Series]) -> String {
        let evaluations = series.iter().flat_map(|series| &series.runs).flat_map(Evaluations::iter);
        let longest = evaluations.map(|point| point.clock).fold(0.0, f64::max);
        let (unit_s, unit) = VirtualTime::from_seconds(longest).unit();
        let place = |point: &Evaluation| {
            let x = if self.axis == Axis::Clock { point.clock / unit_s } else { point.round.into() };
            let y = if self.metric == Metric::Accuracy { point.accuracy()? } else { point.finite_loss()? };
            Some((x, y))
        };
        let curve = |run: &Evaluations| smoothed(&run.iter().filter_map(place).collect::<Curve>(), self.smoothing);
        let lines =
            Line::in_turn(series.iter().map(|series| (&*series.label, series.runs.iter().map(curve).collect())));
        let x = if self.axis == Axis::Clock { (format!("Virtual time ({unit})"), 0.0) } else { ("Round".into(), 1.0) };
        match self.metric {
            Metric::Accuracy => draw(Medium::Paper, &lines, x, "Top-1 accuracy (%)", self.target),
            Metric::Loss => draw(Medium::Paper, &lines, x, "Test loss", None),
        }
    }
}

/// Curves that are drawn as their mean, in a band from the lowest to the highest.
pub(crate) struct Line {
    pub(crate) label: String,
    pub(crate) pen: usize,
    pub(crate) curves: Vec<Curve>,
}

impl Line {
    /// Gives each the next pen.
    pub(crate) fn in_turn(lines: impl IntoIterator<Item = (impl Into<String>, Vec<Curve>)>) -> Vec<Self> {
        lines.into_iter().zip(0..).map(|((label, curves), pen)| Self { label: label.into(), pen, curves }).collect()
    }
}

/// `x` is the axis's title and its finest step.
pub(crate) fn draw(medium: Medium, lines: &[Line], x: (String, f64), y: &str, target: Option<f64>) -> String {
    let bands: Vec<_> = lines.iter().map(|line| band(&line.curves)).collect();
    let right = bands.iter().flatten().map(|(x, _)| *x).fold(0.0, f64::max);
    let bottom = bands.iter().flatten().map(|(_, [low, ..])| *low).fold(0.0, f64::min);
    let top = bands.iter().flatten().map(|(_, [.., high])| *high).chain(target).fold(0.0, f64::max);
    let mut canvas = Canvas::on(medium, Scale::up_to(x.0, right, x.1), Scale::between(y, bottom, top, 0.0), 320.0);
    let colour = |line: &Line| COLOURS[line.pen % COLOURS.len()];
    for (band, line) in bands.iter().zip(lines).filter(|(_, line)| line.curves.len() > 1) {
        let outline =
            band.iter().map(|&(x, [low, ..])| (x, low)).chain(band.iter().rev().map(|&(x, [.., high])| (x, high)));
        canvas.area(outline, colour(line), 0.16);
    }
    for (band, line) in bands.iter().zip(lines) {
        let means = || band.iter().map(|&(x, [_, mean, _])| (x, mean));
        canvas.line(means(), &pen(line.pen));
        // The dot marks where a curve ends, and is all there is of a single point.
        means().next_back().into_iter().for_each(|end| canvas.dot(end, colour(line)));
        canvas.values(&line.label, colour(line), means());
        if medium == Medium::Paper || DASHBOARD_KEYS.contains(&lines.len()) {
            canvas.key(&line.label, &pen(line.pen));
        }
    }
    if let Some(target) = target {
        canvas.line([(0.0, target), (f64::INFINITY, target)], GUIDE);
        canvas.key(&format!("target {}%", (target * 100.0).round() / 100.0), GUIDE);
    }
    canvas.finish()
}

/// The window shrinks towards the ends, so that it stays centred and the curve is not shifted.
fn smoothed(curve: &Curve, reach: usize) -> Curve {
    let point = |(index, &(x, _)): (usize, &(f64, f64))| {
        let reach = reach.min(index).min(curve.len() - 1 - index);
        (x, curve[index - reach..=index + reach].iter().map(|point| point.1).sum::<f64>() / (2 * reach + 1) as f64)
    };
    curve.iter().enumerate().map(point).collect()
}

/// The lowest, mean and highest of the curves at each x where any has a point, as far as all of them go.
fn band(curves: &[Curve]) -> Vec<(f64, [f64; 3])> {
    let end = curves.iter().map(|curve| curve.last().map_or(-1.0, |point| point.0)).fold(f64::INFINITY, f64::min);
    let mut grid: Vec<f64> = curves.iter().flatten().map(|point| point.0).filter(|&x| x <= end).collect();
    grid.sort_by(|a, b| b.total_cmp(a));
    grid.dedup();
    let at = |x: f64| {
        let values = curves.iter().map(|curve| match curve.partition_point(|point| point.0 < x).min(curve.len() - 1) {
            0 => curve[0].1,
            next => {
                let ((x0, y0), (x1, y1)) = (curve[next - 1], curve[next]);
                y0 + (y1 - y0) * (x - x0) / (x1 - x0)
            }
        });
        let (low, high) = (values.clone().fold(f64::INFINITY, f64::min), values.clone().fold(f64::MIN, f64::max));
        (x, [low, values.sum::<f64>() / curves.len() as f64, high])
    };
    grid.iter().copied().step_by(grid.len().div_ceil(RESOLUTION).max(1)).rev().map(at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_interpolates_and_ends_with_the_shortest_curve() {
        let curves = [vec![(0.0, 0.0), (4.0, 8.0)], vec![(0.0, 2.0), (1.0, 6.0), (7.0, 0.0)]];
        assert_eq!(band(&curves), [(0.0, [0.0, 1.0, 2.0]), (1.0, [2.0, 4.0, 6.0]), (4.0, [3.0, 5.5, 8.0])]);
        assert!(band(&[]).is_empty() && band(&[vec![], vec![(0.0, 1.0)]]).is_empty());
    }

    #[test]
    fn smoothing_is_centred_and_keeps_the_ends() {
        let curve = vec![(0.0, 0.0), (1.0, 3.0), (2.0, 9.0), (3.0, 3.0)];
        assert_eq!(smoothed(&curve, 1), [(0.0, 0.0), (1.0, 4.0), (2.0, 5.0), (3.0, 3.0)]);
    }
}
