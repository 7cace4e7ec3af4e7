//! Draws how bootwright compares with the fastest peer in each comparison.

/// A comparison that has a peer.
pub struct Lead {
    pub work: String,
    pub peer: String,
    /// The peer's time over bootwright's.
    pub ratio: f64,
}

const LEFT: f64 = 400.0;
const ROW: usize = 24;
const TOP: usize = 56;

/// On a scale where each doubling is as long, from a half.
fn x(ratio: f64) -> f64 {
    LEFT + 60.0 * (ratio.max(0.5).log2() + 1.0)
}

pub fn svg(leads: &[Lead]) -> String {
    let bottom = TOP + ROW * leads.len();
    let mut text = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="1040" height="{}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="28" font-size="15" font-weight="bold">How many times as fast as the fastest peer</text>
"##,
        bottom + 32
    );
    for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        let (at, colour) = (x(ratio), if ratio == 1.0 { "#59636e" } else { "#e1e4e8" });
        text += &format!("<path d=\"M{at} {}V{bottom}\" stroke=\"{colour}\"/>\n", TOP - 8);
        text += &format!(
            "<text x=\"{at}\" y=\"{}\" text-anchor=\"middle\" fill=\"#59636e\">{ratio}×</text>\n",
            bottom + 18
        );
    }
    for (index, Lead { work, peer, ratio }) in leads.iter().enumerate() {
        let (y, from, to) = (TOP + ROW * index, x(ratio.min(1.0)), x(ratio.max(1.0)));
        let colour = if *ratio < 1.0 { "#cf222e" } else { "#0969da" };
        text += &format!("<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{work}</text>\n", LEFT - 10.0, y + 13);
        text +=
            &format!("<rect x=\"{from:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"17\" fill=\"{colour}\"/>\n", to - from);
        text += &format!(
            "<text x=\"{:.1}\" y=\"{}\">{ratio:.1}× <tspan fill=\"#59636e\">{peer}</tspan></text>\n",
            to + 6.0,
            y + 13
        );
    }
    text + "</svg>\n"
}
