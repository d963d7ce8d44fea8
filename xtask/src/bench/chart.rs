//! Draws each workload's speed over that of its fastest peer.

use super::Table;
use crate::svg::{self, text};

const LABELS: f64 = 110.0;
const DOUBLING: f64 = 48.0;
const ROW: f64 = 16.0;
/// The speeds at the two ends of the axis, as powers of 2.
const RANGE: [i32; 2] = [-1, 5];

/// An SVG with a panel for each table.
pub fn draw(tables: &[Table]) -> String {
    let panel = LABELS + DOUBLING * f64::from(RANGE[1] - RANGE[0]) + 45.0;
    let height = 70.0 + ROW * tables.iter().map(|table| table.rows.len()).max().unwrap_or(0) as f64;
    let mut svg = String::new();
    for (number, table) in tables.iter().enumerate() {
        let left = panel * number as f64;
        let x = |power: f64| {
            left + LABELS
                + DOUBLING * (power.clamp(RANGE[0].into(), RANGE[1].into()) - f64::from(RANGE[0]))
        };
        svg += &text(
            left + LABELS,
            18.0,
            "start",
            &format!("{}: times as fast as the fastest peer", table.system),
        );
        for power in RANGE[0]..=RANGE[1] {
            let (at, bottom) = (x(power.into()), 44.0 + ROW * table.rows.len() as f64);
            svg += &format!(
                "<path d='M{at:.0} 42V{bottom:.0}' stroke='{}'/>\n",
                if power == 0 { "#444" } else { "#ddd" }
            );
            svg += &text(at, 37.0, "middle", &2_f64.powi(power).to_string());
        }
        for (position, row) in table.rows.iter().enumerate() {
            let y = 46.0 + ROW * position as f64;
            svg += &text(left + LABELS - 8.0, y + 10.0, "end", row.workload);
            let Some(speed) = row.ratio().map(f64::recip) else { continue };
            let (zero, end, colour) =
                (x(0.0), x(speed.log2()), if speed < 1.0 { "#c2572b" } else { "#2b6cb0" });
            svg +=
                &format!("<path d='M{zero:.1} {y:.0}H{end:.1}v11H{zero:.1}z' fill='{colour}'/>\n");
            svg += &text(end.max(zero) + 4.0, y + 10.0, "start", &format!("{speed:.1}"));
        }
    }
    svg::document(panel * tables.len() as f64, height, &svg)
}
