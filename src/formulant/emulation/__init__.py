"""Surrogate models of expensive simulators, built by adaptive sampling.

`plan` reads a study file, and `space` its inputs. `simulators` execute one run, and the `ledger`
records all of them. `training` chooses designs and trains an ensemble for each output.
"""
