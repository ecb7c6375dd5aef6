"""Additive formulas: sums of small terms, whose coefficients are fitted together with shrinkage."""
