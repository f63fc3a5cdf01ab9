//! Learning curves.

use crate::Series;
use crate::canvas::{COLOURS, Canvas, Scale, pen};
use crate::history::Point;
use fedclock_base::VirtualTime;

/// The most points that are drawn of one curve.
const RESOLUTION: usize = 600;
const GUIDE: &str = r##"stroke="#666" stroke-dasharray="3 3""##;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Metric {
    #[default]
    Accuracy,
    Loss,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Axis {
    #[default]
    Clock,
    Rounds,
}

/// What to draw. Start from the default and set the fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Figure {
    pub metric: Metric,
    pub axis: Axis,
    /// A top-1 accuracy to mark, in percent.
    pub target: Option<f64>,
    /// Each point becomes the mean of itself and up to this many evaluations on either side.
    pub smoothing: usize,
}

/// Points in rising order of x.
pub(crate) type Curve = Vec<(f64, f64)>;

impl Figure {
    pub fn svg(&self, series: &[Series]) -> String {
        let longest =
            series.iter().flat_map(|series| &series.runs).flatten().map(|point| point.clock).fold(0.0, f64::max);
        let (unit_s, unit) = VirtualTime::from_seconds(longest).unit();
        let place = |point: &Point| {
            let x = if self.axis == Axis::Clock { point.clock / unit_s } else { point.round.into() };
            Some((x, if self.metric == Metric::Accuracy { point.top_1 } else { point.loss? }))
        };
        let curve = |run: &Vec<Point>| smoothed(&run.iter().filter_map(place).collect::<Curve>(), self.smoothing);
        let curves: Vec<_> =
            series.iter().map(|series| (&*series.label, series.runs.iter().map(curve).collect())).collect();
        let x = if self.axis == Axis::Clock { (format!("Virtual time ({unit})"), 0.0) } else { ("Round".into(), 1.0) };
        match self.metric {
            Metric::Accuracy => draw(&curves, x, "Top-1 accuracy (%)", self.target),
            Metric::Loss => draw(&curves, x, "Test loss", None),
        }
    }
}

/// Draws each label's curves as their mean, in a band from the lowest to the highest. `x` is the axis's title and its
/// finest step.
pub(crate) fn draw(series: &[(&str, Vec<Curve>)], x: (String, f64), y: &str, target: Option<f64>) -> String {
    let bands: Vec<_> = series.iter().map(|(_, curves)| band(curves)).collect();
    let right = bands.iter().flatten().map(|(x, _)| *x).fold(0.0, f64::max);
    let top = bands.iter().flatten().map(|(_, [.., high])| *high).chain(target).fold(0.0, f64::max);
    let mut canvas = Canvas::new(Scale::up_to(x.0, right, x.1), Scale::up_to(y, top, 0.0), 320.0);
    let colour = |index: usize| COLOURS[index % COLOURS.len()];
    for (index, band) in bands.iter().enumerate().filter(|(index, _)| series[*index].1.len() > 1) {
        let outline =
            band.iter().map(|&(x, [low, ..])| (x, low)).chain(band.iter().rev().map(|&(x, [.., high])| (x, high)));
        canvas.area(outline, colour(index), 0.16);
    }
    for (index, (band, (label, _))) in bands.iter().zip(series).enumerate() {
        canvas.line(band.iter().map(|&(x, [_, mean, _])| (x, mean)), &pen(index));
        // The dot marks where a curve ends, and is all there is of a single point.
        band.last().into_iter().for_each(|&(x, [_, mean, _])| canvas.dot((x, mean), colour(index)));
        canvas.key(label, &pen(index));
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
        let (low, high) = (values.clone().fold(f64::INFINITY, f64::min), values.clone().fold(0.0, f64::max));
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
