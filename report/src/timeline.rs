//! The chart of a few rounds' launches, each a bar along the virtual clock.

use crate::canvas::{Canvas, Scale, readable, swatch};
use fedclock_base::VirtualTime;
use std::ops::Range;

/// Of more launches than this, an evenly thinned choice is drawn.
const MOST_BARS: usize = 120;
/// The name of each phase of a launch, and the opacity that it is drawn with.
const PHASES: [(&str, f64); 3] = [("download", 0.3), ("compute", 1.0), ("upload", 0.6)];
const ROUND_CLOSES: &str = r##"stroke="#444" stroke-dasharray="4 3""##;

/// One launch.
#[derive(Clone, Copy)]
pub(crate) struct Bar {
    pub(crate) start: f64,
    /// When its update arrived, or its work was cut short.
    pub(crate) end: f64,
    pub(crate) colour: &'static str,
    /// The seconds of its download, compute and upload. The first release did not record them.
    pub(crate) phases: Option<[f64; 3]>,
}

impl Bar {
    /// The stretch of time of each phase that began, with its opacity.
    fn parts(&self) -> Vec<(Range<f64>, f64)> {
        let Some(phases) = self.phases else { return vec![(self.start..self.end, 1.0)] };
        let mut parts = Vec::new();
        let mut from = self.start;
        for (seconds, (_, opacity)) in phases.into_iter().zip(PHASES) {
            let until = self.end.min(from + seconds);
            if until > from {
                parts.push((from..until, opacity));
            }
            from = until;
        }
        parts
    }
}

/// Draws the bars from the top down in the order of their starts, and a line at each of the times in `closes`.
pub(crate) fn draw(bars: &[Bar], closes: impl Iterator<Item = f64>) -> Canvas {
    let mut bars = bars.to_vec();
    bars.sort_by(|a, b| a.start.total_cmp(&b.start).then(a.end.total_cmp(&b.end)));
    let bars: Vec<&Bar> = bars.iter().step_by(bars.len().div_ceil(MOST_BARS).max(1)).collect();
    let first = bars.first().map_or(0.0, |bar| bar.start);
    let last = bars.iter().map(|bar| bar.end).fold(first, f64::max);
    let (unit_s, unit) = VirtualTime::from_seconds(last - first).unit();
    let x_of = |seconds: f64| (seconds - first) / unit_s;

    let rows = bars.len().max(1) as f64;
    let x = Scale::up_to(format!("Virtual time ({unit}), counted from {}", readable(first)), x_of(last), 0.0);
    let y = Scale { title: "Launches".into(), range: 0.0..rows, ticks: Vec::new() };
    let mut canvas = Canvas::new(x, y, 320.0);
    for (row, bar) in bars.iter().enumerate() {
        let top = rows - row as f64 - 0.15;
        let bottom = top - 0.7;
        for (time, opacity) in bar.parts() {
            let left = x_of(time.start);
            let right = x_of(time.end);
            canvas.area([(left, bottom), (right, bottom), (right, top), (left, top)], bar.colour, opacity);
        }
    }
    for close in closes.filter(|&close| close > first && close <= last) {
        canvas.line([(x_of(close), 0.0), (x_of(close), rows)], ROUND_CLOSES);
    }
    if bars.iter().any(|bar| bar.phases.is_some()) {
        for (name, opacity) in PHASES {
            canvas.key(name, &format!(r#"{} stroke-opacity="{opacity}""#, swatch("#666")));
        }
    }
    canvas.key("a round closes", ROUND_CLOSES);
    canvas
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_has_the_phases_that_began_before_its_end() {
        let whole = Bar { start: 10.0, end: 17.0, colour: "", phases: Some([1.0, 4.0, 2.0]) };
        assert_eq!(whole.parts(), [(10.0..11.0, 0.3), (11.0..15.0, 1.0), (15.0..17.0, 0.6)]);
        assert_eq!(Bar { end: 12.5, ..whole }.parts(), [(10.0..11.0, 0.3), (11.0..12.5, 1.0)]);
        assert_eq!(Bar { phases: None, ..whole }.parts(), [(10.0..17.0, 1.0)]);
    }
}
