use crate::History;
use fedclock_base::{Error, Result, VirtualTime};
use plotters::prelude::*;

/// The Okabe–Ito colours, which stay apart for colour-blind readers. Dashes tell curves apart once they repeat.
pub(crate) const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const GREY: RGBColor = RGBColor(110, 110, 110);
pub(crate) const WIDTH: u32 = 800;
const PLOT_HEIGHT: u32 = 440;
const LEGEND_ROW: u32 = 22;
/// The characters of a label that fit beside its key.
const LABEL_CHARS: usize = 76;
pub(crate) const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// An SVG of this size with a white ground.
pub(crate) fn render(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    let drawn = root.fill(&WHITE).and_then(|()| draw(&root)).and_then(|()| root.present());
    drop(root);
    drawn.map(|()| svg).map_err(|cause| Error::Run(format!("cannot draw the plot: {cause}")))
}

/// Draws top-1 accuracy against virtual time, with a line at `target` percent and the legend underneath.
pub fn accuracy_svg(histories: &[History], target: Option<f64>) -> Result<String> {
    render((WIDTH, PLOT_HEIGHT + LEGEND_ROW * histories.len() as u32 + 10), |root| draw(root, histories, target))
}

fn draw(root: &Area, histories: &[History], target: Option<f64>) -> Drawn {
    let points = || histories.iter().flat_map(|history| &history.points);
    let longest = points().map(|point| point.clock).fold(1.0, f64::max);
    let (unit_s, unit) = VirtualTime::from_seconds(longest).unit();
    let top = points().map(|point| point.top_1).chain(target).fold(0.0, f64::max);

    let (plot, legend) = root.split_vertically(PLOT_HEIGHT);
    let right = 1.02 * longest / unit_s;
    let mut chart = ChartBuilder::on(&plot)
        .margin(16)
        .margin_right(30)
        .x_label_area_size(48)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..right, 0.0..((top / 10.0).floor() * 10.0 + 10.0).min(100.0))?;
    let tick = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 16))
        .axis_desc_style((FONT, 18))
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .x_desc(format!("Virtual time ({unit})"))
        .y_desc("Top-1 accuracy (%)")
        .draw()?;
    if let Some(target) = target {
        chart.draw_series(DashedLineSeries::new([(0.0, target), (right, target)], 3, 4, GREY.into()))?;
    }
    for (index, history) in histories.iter().enumerate() {
        let style = COLOURS[index % COLOURS.len()].stroke_width(2);
        let curve: Vec<(f64, f64)> = history.points.iter().map(|point| (point.clock / unit_s, point.top_1)).collect();
        let y = (LEGEND_ROW * index as u32 + LEGEND_ROW / 2) as i32;
        let key = vec![(72, y), (104, y)];
        // The dot marks where a run ended, and is all there is of a single evaluation.
        chart.draw_series(curve.last().map(|&end| Circle::new(end, 3, style.filled())))?;
        match index / COLOURS.len() {
            0 => {
                chart.draw_series(LineSeries::new(curve, style))?;
                legend.draw(&PathElement::new(key, style))?;
            }
            lap => {
                let dash = (12 / lap as u32).max(2);
                chart.draw_series(DashedLineSeries::new(curve, dash, 4, style))?;
                legend.draw(&plotters::element::DashedPathElement::new(key, dash, 4, style))?;
            }
        }
        legend.draw(&Text::new(fitted(&history.label), (114, y - 6), (FONT, 17)))?;
    }
    Ok(())
}

/// A label on one line, without the characters that XML forbids, shortened in the middle if it is too long.
fn fitted(label: &str) -> String {
    let mut chars: Vec<char> =
        label.chars().map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c }).collect();
    if chars.len() > LABEL_CHARS {
        chars.splice(LABEL_CHARS / 3..chars.len() - LABEL_CHARS * 2 / 3, ['…']);
    }
    chars.into_iter().collect()
}
