"""A matplotlib back end whose `show` saves each open figure as an output file."""

import itertools
import os
from typing import Any

from matplotlib import _pylab_helpers
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from earnest_guest import shims


class FigureManager(FigureManagerBase):  # type: ignore[misc]
    def show(self) -> None:
        paths = (os.path.join(shims.scratch, f"figure-{n}.png") for n in itertools.count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        self.canvas.figure.savefig(path, bbox_inches="tight")
        _pylab_helpers.Gcf.destroy(self)

    @classmethod
    def pyplot_show(cls, *, block: Any = None) -> None:
        for manager in _pylab_helpers.Gcf.get_all_fig_managers():
            manager.show()


class FigureCanvas(FigureCanvasAgg):  # type: ignore[misc]
    manager_class = FigureManager
