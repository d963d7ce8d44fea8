//! Draws each workload's speed over that of a peer.

use crate::svg::{self, text};

const LABELS: f64 = 110.0;
const DOUBLING: f64 = 48.0;
const ROW: f64 = 16.0;
/// The speeds at the two ends of the axis, as powers of 2.
const RANGE: [i32; 2] = [-1, 5];
/// The room for a panel's title, its axis, and the gap below.
const MARGINS: f64 = 66.0;

pub struct Panel {
    pub title: String,
    /// Each workload, and its speed if a peer ran it.
    pub speeds: Vec<(&'static str, Option<f64>)>,
}

/// An SVG with the panels in two columns.
pub fn draw(panels: &[Panel]) -> String {
    let width = LABELS + DOUBLING * f64::from(RANGE[1] - RANGE[0]) + 45.0;
    let (mut svg, mut left, mut height) = (String::new(), 0.0, 0.0_f64);
    for column in panels.chunks(panels.len().div_ceil(2).max(1)) {
        let mut top = 0.0;
        for panel in column {
            svg += &draw_panel(panel, left + LABELS, top);
            top += MARGINS + ROW * panel.speeds.len() as f64;
        }
        (left, height) = (left + width, height.max(top));
    }
    svg::document(left, height, &svg)
}

/// `left` is where the axis starts.
fn draw_panel(Panel { title, speeds }: &Panel, left: f64, top: f64) -> String {
    let [least, most] = RANGE.map(f64::from);
    let x = |power: f64| left + DOUBLING * (power.clamp(least, most) - least);
    let mut svg = text(left, top + 18.0, "start", title);
    for power in RANGE[0]..=RANGE[1] {
        let (at, start, length) = (x(power.into()), top + 42.0, 2.0 + ROW * speeds.len() as f64);
        let colour = if power == 0 { "#444" } else { "#ddd" };
        svg += &format!("<path d='M{at:.0} {start:.0}v{length:.0}' stroke='{colour}'/>\n");
        svg += &text(at, top + 37.0, "middle", &2_f64.powi(power).to_string());
    }
    for (position, &(workload, speed)) in speeds.iter().enumerate() {
        let y = top + 46.0 + ROW * position as f64;
        svg += &text(left - 8.0, y + 10.0, "end", workload);
        let Some(speed) = speed else { continue };
        let (zero, end) = (x(0.0), x(speed.log2()));
        let colour = if speed < 1.0 { "#c2572b" } else { "#2b6cb0" };
        svg += &format!("<path d='M{zero:.1} {y:.0}H{end:.1}v11H{zero:.1}z' fill='{colour}'/>\n");
        let decimals = if speed < 2.0 { 2 } else { 1 };
        svg += &text(end.max(zero) + 4.0, y + 10.0, "start", &format!("{speed:.decimals$}"));
    }
    svg
}
