//! A bar for each query's speed-up, on a logarithmic scale that starts from stock's speed.

use crate::figure;

const WIDTH: f64 = 760.0;
const LABELS_END: f64 = 190.0;
/// Where 1x lies. A slowdown extends to the left.
const ORIGIN: f64 = 230.0;
const BARS_END: f64 = 700.0;
const TOP: f64 = 56.0;
const ROW_HEIGHT: f64 = 20.0;

fn colour(name: &str) -> &'static str {
    match name.split('_').next() {
        Some("topn") => "#0072b2",
        Some("skip") => "#009e73",
        Some("cte") => "#e69f00",
        Some("latest") => "#cc79a7",
        Some("once") => "#d55e00",
        _ => "#8c8c8c",
    }
}

pub fn draw(speed_ups: &[(String, f64)]) -> String {
    let decades = speed_ups.iter().map(|(_, gain)| gain.log10().ceil()).fold(1.0, f64::max);
    let x_of = |gain: f64| (ORIGIN + gain.log10() / decades * (BARS_END - ORIGIN)).max(LABELS_END + 4.0);
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
    };
    let bottom = TOP + ROW_HEIGHT * speed_ups.len() as f64;
    let height = bottom + 12.0;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        format!(r#"<rect width="{WIDTH}" height="{height}" fill="white"/>"#),
        text(ORIGIN, 20.0, "start", "Speed with pg_winnow, as a multiple of stock PostgreSQL's (logarithmic)"),
    ];
    for gain in (0..=decades as i32).map(|power| 10f64.powi(power)) {
        svg.push(format!(r##"<path d="M{:.1} {}V{bottom}" stroke="#cccccc"/>"##, x_of(gain), TOP - 4.0));
        svg.push(text(x_of(gain), TOP - 10.0, "middle", &format!("{gain}x")));
    }
    let mut bars: Vec<_> = speed_ups.iter().collect();
    bars.sort_by(|left, right| colour(&left.0).cmp(colour(&right.0)).then(right.1.total_cmp(&left.1)));
    for (row, (name, gain)) in bars.into_iter().enumerate() {
        let (y, end) = (TOP + ROW_HEIGHT * row as f64, x_of(*gain));
        let (left, width, fill) = (end.min(ORIGIN), (end - ORIGIN).abs(), colour(name));
        svg.push(text(LABELS_END, y + 12.0, "end", name));
        svg.push(format!(r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="15" fill="{fill}"/>"#));
        svg.push(text(end.max(ORIGIN) + 5.0, y + 12.0, "start", &format!("{}x", figure(*gain))));
    }
    svg.join("\n") + "\n</svg>\n"
}
