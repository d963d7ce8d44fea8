//! Draws each model's instructions against its RAM.

use super::{Curve, Point};
use crate::svg::{self, text};

/// The size of a panel's plot, and the room to its left and above it.
const PLOT: [f64; 2] = [230.0, 170.0];
const MARGIN: [f64; 2] = [50.0, 50.0];

/// The multiple of the fewest instructions at the top of a panel. Slower plans are left out.
const SLOWEST: f64 = 1.5;

/// An SVG with a panel for each curve.
pub fn draw(curves: &[Curve]) -> String {
    let title = "Instructions on a Cortex-M4, over the fastest plan's, against arena and stack in KB. The ring is the default.";
    let (mut body, bottom) = (text(MARGIN[0], 16.0, "start", title), MARGIN[1] + PLOT[1]);
    for (number, Curve { name, bounded, default }) in curves.iter().enumerate() {
        let left = MARGIN[0] + (MARGIN[0] + PLOT[0]) * number as f64;
        let ram = |point: &Point| (point.arena + point.stack) as f64 / 1000.0;
        let fewest = bounded.iter().map(|point| point.instructions).min().unwrap_or(1) as f64;
        let time = |point: &Point| point.instructions as f64 / fewest;
        let most = bounded.iter().map(ram).fold(0.0, f64::max);
        let ticks = (-1..7).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10_f64.powi(power)));
        let tick = ticks.filter(|tick| 6.0 * tick >= most).fold(f64::MAX, f64::min);
        let count = (most / tick).ceil();
        let x = |ram: f64| left + PLOT[0] * ram / (count * tick);
        let y = |time: f64| bottom - PLOT[1] * (time - 1.0) / (SLOWEST - 1.0);
        body += &text(left, MARGIN[1] - 10.0, "start", name);
        for ram in (0..=count as u32).map(|k| f64::from(k) * tick) {
            body += &format!("<path d='M{:.0} {bottom}v-{}' stroke='#ddd'/>\n", x(ram), PLOT[1]);
            body += &text(x(ram), bottom + 18.0, "middle", &(ram as f32).to_string());
        }
        for time in (10..=(10.0 * SLOWEST) as u32).map(|tenths| f64::from(tenths) / 10.0) {
            body += &format!("<path d='M{left} {:.0}h{}' stroke='#ddd'/>\n", y(time), PLOT[0]);
            body += &text(left - 6.0, y(time) + 4.0, "end", &format!("{time:.1}"));
        }
        let circle = |point: &Point, style: &str| {
            format!("<circle cx='{:.1}' cy='{:.1}' {style}/>\n", x(ram(point)), y(time(point)))
        };
        let mut line = String::new();
        for point in bounded.iter().filter(|point| time(point) <= SLOWEST) {
            line += &format!("{:.1},{:.1} ", x(ram(point)), y(time(point)));
            body += &circle(point, "r='2.5' fill='#2b6cb0'");
        }
        body += &format!("<polyline points='{line}' fill='none' stroke='#2b6cb0'/>\n");
        body += &circle(default, "r='6' fill='none' stroke='#c2572b' stroke-width='1.5'");
    }
    svg::document((MARGIN[0] + PLOT[0]) * curves.len() as f64 + 20.0, bottom + 30.0, &body)
}
