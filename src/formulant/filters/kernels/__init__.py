"""Compiled loops of the sigma-point filters."""
