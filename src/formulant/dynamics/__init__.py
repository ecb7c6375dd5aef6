"""Dynamical systems: find or fit differential equations, and simulate them."""
