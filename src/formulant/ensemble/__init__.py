"""Ensembles of formulas, with calibrated prediction intervals.

`training` runs the searches and loads Numba. A trained `model.Ensemble` needs only NumPy.
"""
