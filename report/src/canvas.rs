//! A chart as SVG: axes, marks and a legend. Text is measured in the embedded font, so nothing is clipped.

use fedclock_base::VirtualTime;
use std::ops::Range;
use std::sync::LazyLock;
use ttf_parser::Face;

pub(crate) const FONT: &str = "DejaVu Sans";
const TEXT: f64 = 13.0;
const TOP: f64 = 14.0;
const RIGHT_MARGIN: f64 = 28.0;
const LEGEND_ROW: f64 = 20.0;
/// The Okabe–Ito colours, which stay apart for colour-blind readers.
pub(crate) const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
/// Dashes keep curves apart in greyscale. With the colours they make 42 different pens.
const DASHES: [&str; 6] = ["none", "8 4", "2 3", "9 3 2 3", "14 4", "6 3 2 3 2 3"];

/// `text` as the content of an HTML or SVG element, on one line.
pub(crate) fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(crate) fn text_width(text: &str) -> f64 {
    static FACE: LazyLock<Face> = LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the font is valid"));
    let advance =
        |c| FACE.glyph_index(c).and_then(|glyph| FACE.glyph_hor_advance(glyph)).unwrap_or(FACE.units_per_em());
    text.chars().map(|c| f64::from(advance(c))).sum::<f64>() * TEXT / f64::from(FACE.units_per_em())
}

/// `label`, shortened in the middle if it is wider than `room`.
fn fitted(label: &str, room: f64) -> String {
    let chars: Vec<char> = label.chars().collect();
    let cut =
        |keep: usize| chars[..keep / 3].iter().chain(&['…']).chain(&chars[chars.len() - keep * 2 / 3..]).collect();
    let shorter = (0..chars.len().min(300)).rev().map(cut);
    [label.to_owned()].into_iter().chain(shorter).find(|text| text_width(text) <= room).unwrap_or_default()
}

/// The stroke of curve number `index`.
pub(crate) fn pen(index: usize) -> String {
    let (colour, dashes) = (COLOURS[index % COLOURS.len()], DASHES[index % DASHES.len()]);
    format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}" stroke-linejoin="round""#)
}

/// The stroke that draws a bar of this colour in the legend.
pub(crate) fn swatch(colour: &str) -> String {
    format!(r#"stroke="{colour}" stroke-width="10""#)
}

/// `value` to about five digits, for people.
pub(crate) fn rounded(value: f64) -> String {
    match value.abs() {
        0.0 | 1e-3..1e9 => {
            let scale = 10f64.powi((4 - value.abs().max(0.1).log10().floor() as i32).max(0));
            ((value * scale).round() / scale).to_string()
        }
        _ => format!("{value:.3e}"),
    }
}

/// A span of time, for people.
pub(crate) fn readable(seconds: f64) -> String {
    VirtualTime::from_seconds(seconds).readable()
}

/// Where a chart is shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Medium {
    Paper,
    /// Narrow enough for a phone, and with the values that the dashboard shows on hover.
    Dashboard,
}

/// An axis: its title, its range, and the labels at its ticks.
pub(crate) struct Scale {
    pub(crate) title: String,
    pub(crate) range: Range<f64>,
    pub(crate) ticks: Vec<(f64, String)>,
}

impl Scale {
    /// From zero to the first round tick at or over `top`, with ticks at least `finest` apart.
    pub(crate) fn up_to(title: impl Into<String>, top: f64, finest: f64) -> Self {
        Self::between(title, 0.0, top, finest)
    }

    /// The same, reaching down to a `low` of zero or less.
    pub(crate) fn between(title: impl Into<String>, low: f64, top: f64, finest: f64) -> Self {
        let (low, top) = if top - low > 1e-6 { (low, top) } else { (0.0, 1.0) };
        let decade = 10f64.powf(((top - low) / 7.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|m| m * decade)
            .find(|step| (top - low) / step <= 7.0)
            .unwrap_or(10.0 * decade)
            .max(finest);
        let first = (low / step + 1e-9).floor();
        let last = (top / step - 1e-9).ceil().max(first + 1.0);
        let label = |value: f64| {
            if value.abs() < 1e7 { ((value * 1e9).round() / 1e9).to_string() } else { format!("{value:.1e}") }
        };
        let ticks = (first as i32..=last as i32).map(|i| (i as f64 * step, label(i as f64 * step))).collect();
        Self { title: title.into(), range: first * step..last * step, ticks }
    }
}

pub(crate) struct Canvas {
    medium: Medium,
    width: f64,
    x: Range<f64>,
    y: Range<f64>,
    left: f64,
    bottom: f64,
    body: String,
    legend: Vec<(String, String)>,
}

impl Canvas {
    /// Axes around a plot that is `height` high.
    pub(crate) fn new(x: Scale, y: Scale, height: f64) -> Self {
        Self::on(Medium::Paper, x, y, height)
    }

    pub(crate) fn on(medium: Medium, x: Scale, y: Scale, height: f64) -> Self {
        let (width, height) = if medium == Medium::Paper { (720.0, height) } else { (440.0, 210.0) };
        let right = width - RIGHT_MARGIN;
        let left = 38.0 + y.ticks.iter().map(|(_, label)| text_width(label)).fold(0.0, f64::max);
        let bottom = TOP + height;
        let mut canvas =
            Self { medium, width, x: x.range, y: y.range, left, bottom, body: String::new(), legend: Vec::new() };
        for (value, label) in x.ticks {
            let at = canvas.place((value, 0.0)).0;
            canvas.body += &format!(r##"<path d="M{at:.1} {TOP}V{bottom}" stroke="#e4e4e4"/>"##);
            canvas.text(at, bottom + 18.0, "middle", &label);
        }
        for (value, label) in y.ticks {
            let at = canvas.place((0.0, value)).1;
            canvas.body += &format!(r##"<path d="M{left:.1} {at:.1}H{right}" stroke="#e4e4e4"/>"##);
            canvas.text(left - 7.0, at + 4.5, "end", &label);
        }
        canvas.body += &format!(r##"<path d="M{left:.1} {TOP}V{bottom}H{right}" stroke="#444" fill="none"/>"##);
        canvas.body += r#"<g class="x-title">"#;
        canvas.text((left + right) / 2.0, bottom + 38.0, "middle", &x.title);
        canvas.body += r#"</g><g class="y-title" transform="rotate(-90)">"#;
        canvas.text(-(TOP + bottom) / 2.0, 18.0, "middle", &y.title);
        canvas.body += "</g>";
        canvas
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let share =
            |value: f64, range: &Range<f64>| ((value - range.start) / (range.end - range.start)).clamp(0.0, 1.0);
        (
            self.left + share(x, &self.x) * (self.width - RIGHT_MARGIN - self.left),
            self.bottom - share(y, &self.y) * (self.bottom - TOP),
        )
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.body += &format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text));
    }

    fn points(&self, points: impl IntoIterator<Item = (f64, f64)>) -> String {
        points.into_iter().map(|point| self.place(point)).map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
    }

    pub(crate) fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, stroke: &str) {
        self.body += &format!(r#"<polyline points="{}" fill="none" {stroke}/>"#, self.points(points));
    }

    pub(crate) fn area(&mut self, outline: impl IntoIterator<Item = (f64, f64)>, colour: &str, opacity: f64) {
        self.body +=
            &format!(r#"<polygon points="{}" fill="{colour}" fill-opacity="{opacity}"/>"#, self.points(outline));
    }

    pub(crate) fn bar(&mut self, x: Range<f64>, y: Range<f64>, colour: &str) {
        self.area([(x.start, y.start), (x.end, y.start), (x.end, y.end), (x.start, y.end)], colour, 1.0);
    }

    pub(crate) fn dot(&mut self, point: (f64, f64), colour: &str) {
        let (x, y) = self.place(point);
        self.body += &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#);
    }

    /// Text just to the right of a point.
    pub(crate) fn note(&mut self, point: (f64, f64), text: &str) {
        let (x, y) = self.place(point);
        self.text(x + 8.0, y + 4.5, "start", text);
    }

    /// Lets the dashboard show these points on hover: each one's place, and its x and y as text.
    pub(crate) fn values(&mut self, label: &str, colour: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        if self.medium == Medium::Dashboard {
            let entry = |point: (f64, f64)| {
                let (x, y) = self.place(point);
                format!("{x:.1},{y:.1},{},{}", rounded(point.0), rounded(point.1))
            };
            let values = points.into_iter().map(entry).collect::<Vec<_>>().join(" ");
            self.body +=
                &format!(r#"<g data-label="{}" data-colour="{colour}" data-values="{values}"/>"#, escape(label));
        }
    }

    pub(crate) fn key(&mut self, label: &str, stroke: &str) {
        self.legend.push((label.to_owned(), stroke.to_owned()));
    }

    /// Lays the legend out underneath, in as many columns as fit.
    pub(crate) fn finish(mut self) -> String {
        let (left, top, width) = (38.0, self.bottom + 60.0, self.width);
        let legend = std::mem::take(&mut self.legend);
        let column = (60.0 + legend.iter().map(|(label, _)| text_width(label)).fold(0.0, f64::max)).min(width - left);
        let columns = ((width - left) / column) as usize;
        for (index, (label, stroke)) in legend.iter().enumerate() {
            let (x, y) = (left + (index % columns) as f64 * column, top + (index / columns) as f64 * LEGEND_ROW);
            self.body += &format!(r#"<path d="M{x:.1} {y}h34" {stroke}/>"#);
            self.text(x + 42.0, y + 4.5, "start", &fitted(label, column - 52.0));
        }
        let height = top - 8.0 + legend.len().div_ceil(columns) as f64 * LEGEND_ROW;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="{FONT}, sans-serif" font-size="{TEXT}"><rect width="100%" height="100%" fill="white"/>{}</svg>"#,
            self.body
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_data() {
        let labels = |top, finest| {
            Scale::up_to("", top, finest).ticks.into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            [labels(91.0, 0.0), labels(0.3, 0.0), labels(2.0, 1.0)],
            ["0 20 40 60 80 100", "0 0.05 0.1 0.15 0.2 0.25 0.3", "0 1 2"]
        );
    }

    #[test]
    fn an_axis_reaches_below_zero_and_values_keep_five_digits() {
        assert_eq!(Scale::between("", -3.0, 8.0, 0.0).range, -4.0..8.0);
        let values = [0.0, 91.23456, -0.0123456, 1234567.8, 1.5e-7].map(rounded);
        assert_eq!(values, ["0", "91.235", "-0.01235", "1234568", "1.500e-7"]);
    }

    #[test]
    fn a_long_label_keeps_both_ends_and_fits() {
        let label = fitted(&format!("start{}end", "W".repeat(500)), 300.0);
        assert!(label.starts_with("start") && label.ends_with("end") && text_width(&label) <= 300.0);
    }
}
