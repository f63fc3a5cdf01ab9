use crate::chart::{COLOURS, FONT, WIDTH, render};
use fedclock_base::Result;
use plotters::prelude::*;

const ROW: u32 = 26;

/// Draws each labelled `[low, middle, high]` of positive values as a dot on a line, over a logarithmic axis.
pub fn ranges_svg(rows: &[(String, [f64; 3])], axis: &str) -> Result<String> {
    let low = rows.iter().map(|(_, [low, ..])| *low).fold(f64::INFINITY, f64::min);
    let high = rows.iter().map(|(_, [.., high])| *high).fold(0.0, f64::max);
    let decades = 10f64.powf(low.log10().floor())..10f64.powf((1.5 * high).log10().ceil());
    render((WIDTH, 90 + ROW * rows.len() as u32), |root| {
        let mut chart = ChartBuilder::on(root)
            .margin(16)
            .margin_left(230)
            .margin_right(40)
            .x_label_area_size(48)
            .build_cartesian_2d(decades.clone().log_scale(), 0.0..rows.len() as f64)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .light_line_style(BLACK.mix(0.04))
            .bold_line_style(BLACK.mix(0.15))
            .label_style((FONT, 16))
            .axis_desc_style((FONT, 18))
            .x_label_formatter(&|value| format!("{}", (value * 1e6).round() / 1e6))
            .x_desc(axis)
            .draw()?;
        for (index, (label, [low, middle, high])) in rows.iter().enumerate() {
            let y = (rows.len() - index) as f64 - 0.5;
            chart.draw_series(LineSeries::new([(*low, y), (*high, y)], COLOURS[0].stroke_width(2)))?;
            chart.draw_series([Circle::new((*middle, y), 3, COLOURS[0].filled())])?;
            let (right, height) = chart.backend_coord(&(*high, y));
            root.draw(&Text::new(label.as_str(), (16, height - 6), (FONT, 16)))?;
            root.draw(&Text::new(format!("{middle:.0}"), (right + 9, height - 5), (FONT, 14)))?;
        }
        Ok(())
    })
}
