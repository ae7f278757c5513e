"""Distribution plots. They are images, which survive where notebook viewers strip inline SVG."""

from base64 import b64encode
from functools import lru_cache
from io import BytesIO

from kiln_core.report.blocks import Histogram
from kiln_core.report.values import percent

# Mid-tones on no background read well in both light and dark themes.
INK, BAR = "#808890", "#4c8fe8"
FONTS = ["Arial", "DejaVu Sans"]


@lru_cache(maxsize=64)
def histogram(data: Histogram) -> str:
    """The plot as a data URI."""
    from matplotlib import style
    from matplotlib.figure import Figure

    settings = {"svg.fonttype": "none", "svg.hashsalt": "kiln", "font.sans-serif": FONTS}
    tallest, total = max(data.counts), sum(data.counts)
    few = len(data.counts) <= 5
    with style.context(["default", settings]):
        figure = Figure(figsize=(2.2, 0.6))
        axes = figure.add_axes((0.03, 0.25, 0.94, 0.73), ylim=(0, 1.45 if few else 1.05))
        axes.set_axis_off()
        # A rare value gets a sliver, so that it cannot be mistaken for none.
        heights = [max(count / tallest, 0.04) if count else 0 for count in data.counts]
        bars = axes.bar(range(len(heights)), heights, width=0.86, color=BAR)
        axes.axhline(0, color=INK, linewidth=0.6, clip_on=False)
        if few:
            shares = [percent(count / total) for count in data.counts]
            axes.bar_label(bars, shares, color=INK, fontsize=8, padding=1)
        for place, label in enumerate(data.labels):
            axes.text(place, -0.12, label, color=INK, fontsize=8, ha="center", va="top")
        image = BytesIO()
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(image, format="svg", transparent=True, metadata=unsigned)
    return "data:image/svg+xml;base64," + b64encode(b" ".join(image.getvalue().split())).decode()
