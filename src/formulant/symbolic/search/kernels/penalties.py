"""Penalties for poles, oscillation, unit mismatches and violated constraints."""

import math
from typing import NamedTuple

from formulant.arrays import Floats, Integers
from formulant.jit.compiler import routine
from formulant.jit.lanes import load, reduce_sum, splat, where
from formulant.symbolic.search.kernels.dimensions import count_unit_mismatches
from formulant.symbolic.search.kernels.evaluation import evaluate_forward, link_tree
from formulant.symbolic.search.kernels.intervals import count_cycle_doublings, has_pole
from formulant.symbolic.search.kernels.layout import Columns, Tree, Workspace
from formulant.symbolic.search.kernels.losses import to_deviance
from formulant.symbolic.search.kernels.structure import count_absent_columns, exceeds_nesting

_MONOTONE_TOLERANCE = 1e-12  # relative


class Domain(NamedTuple):
    """The ranges and units of the inputs, and the constraints that depend on a whole formula."""

    columns: Columns
    # a sample; the output on each odd block must not be below that on the block before
    probes: Floats
    has_units: bool
    nesting_limits: Integers  # see `exceeds_nesting`
    required_mask: int  # a bit for each required column


@routine
def _violates_monotonicity(workspace: Workspace, probes: Floats) -> bool:
    for block in range(0, len(probes), 2):
        evaluate_forward(workspace, workspace.program, probes, block, False)
        before = load(workspace.value, 0)
        evaluate_forward(workspace, workspace.program, probes, block + 1, False)
        if reduce_sum(
            where(
                load(workspace.value, 0) < before - _MONOTONE_TOLERANCE * abs(before),
                1.0,
                splat(0.0),
            )
        ):
            return True
    return False


@routine
def apply_penalties(workspace: Workspace, domain: Domain, tree: Tree) -> None:
    """Set the deviance from the loss, and add the penalties. A forbidden tree gets infinity."""
    options = workspace.options.penalties
    link_tree(workspace, tree)
    tree.deviance = (
        math.inf
        if exceeds_nesting(workspace, domain.nesting_limits)
        or _violates_monotonicity(workspace, domain.probes)
        else to_deviance(workspace, tree.loss)
    )
    tree.has_pole = has_pole(workspace, domain.columns)
    if tree.has_pole:  # the noisier the data, the weaker their evidence for a pole
        noise = options.pole_noise_factor * tree.loss / workspace.null_loss
        tree.deviance += workspace.parsimony + min(options.max_pole_deviance, noise)
    # `max` prevents a fused multiply-add, whose rounding would change seeded results.
    tree.complexity += max(options.oscillation * count_cycle_doublings(workspace), 0.0)
    if domain.required_mask:
        absent_count = count_absent_columns(workspace, domain.columns, domain.required_mask)
        tree.complexity += options.absent_column * absent_count
    if domain.has_units:
        tree.complexity += options.unit_mismatch * count_unit_mismatches(workspace, domain.columns)
