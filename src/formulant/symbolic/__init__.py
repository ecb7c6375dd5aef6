"""Symbolic regression and classification: from a table and a relation to a front of formulas.

`dataset` and `task` turn a table and a `config` into problems for `search`. `training` runs it,
`assessment` builds and scores the `result`, and `report` describes that.
"""
