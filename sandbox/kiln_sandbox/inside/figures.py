"""A Matplotlib backend that draws as Agg does, and hands each shown figure to the caller."""

import base64
import io
from typing import Any

from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from kiln_sandbox.inside import showing


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        picture = io.BytesIO()
        self.canvas.figure.savefig(picture, format="png", bbox_inches="tight")
        showing.add(base64.b64encode(picture.getvalue()).decode())

    @classmethod
    def pyplot_show(cls, *, block: Any = None) -> None:
        from matplotlib import pyplot

        for number in pyplot.get_fignums():
            pyplot.figure(number).show()
        pyplot.close("all")  # As a notebook does, so that the next plot starts afresh.


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
