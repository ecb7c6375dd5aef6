"""Results as text, pages and figures.

A `base.Report` describes a result as `blocks`, which `text` and `html` render. The report of each
kind of run is in its own package.
"""
