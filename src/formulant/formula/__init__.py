"""Parsing, printing and evaluation of formulas."""

from formulant.formula.formula import Formula

__all__ = ["Formula"]
