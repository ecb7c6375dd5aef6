"""Plotly figures in one color-blind-safe style, for light and dark themes.

Plotly is imported when a figure is first used: write `figures.front_figure(...)` in a report.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
