"""Distribution plots. They are images, which survive where notebook viewers strip inline SVG."""

from base64 import b64encode

from markupsafe import escape

from kiln_core.base.words import percent
from kiln_core.views.blocks import Histogram

WIDTH, HEIGHT, BASELINE, MARGIN = 211, 58, 43, 10
MOST_BARS_WITH_SHARES = 5
# Mid-tones on no background read well in both light and dark themes.
INK, BAR = "#808890", "#4c8fe8"


def histogram(data: Histogram) -> str:
    """Draw the bars, and return the picture as a data URI."""
    has_shares = len(data.counts) <= MOST_BARS_WITH_SHARES
    tallest, step = max(data.counts), (WIDTH - 2 * MARGIN) / len(data.counts)
    parts = [f'<path d="M{MARGIN} {BASELINE}H{WIDTH - MARGIN}" stroke="{INK}" stroke-width=".8"/>']
    for place, (count, label) in enumerate(zip(data.counts, data.labels, strict=True)):
        middle = MARGIN + step * (place + 0.5)
        # A rare value gets a sliver, so that it cannot be mistaken for none.
        height = max(count / tallest * (29 if has_shares else 40), 1.5) if count else 0
        parts.append(
            f'<rect x="{middle - step * 0.43:.1f}" y="{BASELINE - height:.1f}" '
            f'width="{step * 0.86:.1f}" height="{height:.1f}" fill="{BAR}"/>'
        )
        parts.append(_text(middle, HEIGHT - 3, label))
        if has_shares:
            parts.append(_text(middle, BASELINE - height - 3, percent(count / sum(data.counts))))
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" fill="{INK}" '
        f'font-family="Arial,sans-serif" font-size="11" text-anchor="middle">{"".join(parts)}</svg>'
    )
    return "data:image/svg+xml;base64," + b64encode(picture.encode(errors="replace")).decode()


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>' if text else ""
