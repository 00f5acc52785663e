//! A bar chart of calls a second, as SVG.

use std::fmt::Write;

use crate::report::{Row, rate, thousands};

const LINE: usize = 18;
const BARS_START: f64 = 170.0;
const LONGEST_BAR: f64 = 460.0;

/// Each workload has its own scale, on which its fastest lock fills the width.
pub fn draw(title: &str, rows: &[Row]) -> Result<String, std::fmt::Error> {
    let (mut shapes, mut y) = (String::new(), LINE + 4);
    writeln!(shapes, r#"<text x="10" y="{y}" font-size="15" font-weight="bold">{title}: calls a second</text>"#)?;
    for row in rows {
        y += LINE * 3 / 2;
        writeln!(shapes, r#"<text x="10" y="{y}" font-weight="bold">{}</text>"#, row.workload.name)?;
        let fastest = row.runs.iter().map(|(_, runs)| rate(runs)).fold(1.0, f64::max);
        for (index, (contender, runs)) in row.runs.iter().enumerate() {
            y += LINE;
            let (width, colour) = (rate(runs) / fastest * LONGEST_BAR, if index == 0 { "#c2410c" } else { "#94a3b8" });
            writeln!(shapes, r#"<text x="20" y="{y}">{}</text>"#, contender.name())?;
            writeln!(
                shapes,
                r#"<rect x="{BARS_START}" y="{}" width="{width:.1}" height="13" fill="{colour}"/>"#,
                y - 11
            )?;
            writeln!(shapes, r#"<text x="{:.1}" y="{y}">{}</text>"#, BARS_START + width + 6.0, thousands(rate(runs)))?;
        }
    }
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}</svg>\n",
        y + LINE
    ))
}
