"""Kernels that evaluate, fit and score trees without changing their structure."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import nonallocating_kernel
from formulant.jit.lanes import load, store
from formulant.symbolic.search.kernels.complexity import compute_complexity
from formulant.symbolic.search.kernels.evaluation import evaluate_forward, link_tree
from formulant.symbolic.search.kernels.fitting import compute_loss, fit_tree
from formulant.symbolic.search.kernels.layout import Trees, Workspace
from formulant.symbolic.search.kernels.losses import to_deviance
from formulant.symbolic.search.kernels.penalties import Domain, apply_penalties


@nonallocating_kernel
def predict_trees(workspaces: Workspace, sample: Floats, trees: Trees, outputs: Floats) -> None:
    """Write one row of `outputs` per tree."""
    workspace = workspaces[0]
    for i in range(len(trees)):
        link_tree(workspace, trees[i])
        for block in range(len(sample)):
            evaluate_forward(workspace, workspace.program, sample, block, False)
            store(outputs[i], block, load(workspace.value, 0))


@nonallocating_kernel
def optimize_trees(
    workspaces: Workspace, sample: Floats, trees: Trees, max_steps: int, with_jacobian: bool
) -> None:
    """Fit the constants of each tree, or only compute its loss if `max_steps` is 0.

    `with_jacobian` leaves the normal equations of the last tree in `workspace.trial`.
    """
    workspace = workspaces[0]
    for i in range(len(trees)):
        tree = trees[i]
        if max_steps:
            fit_tree(workspace, sample, tree, max_steps, math.inf)
        if with_jacobian or not max_steps:
            tree.loss = (
                compute_loss(workspace, sample, with_jacobian)
                if link_tree(workspace, tree)
                else math.inf
            )


@nonallocating_kernel
def score_trees(workspaces: Workspace, domain: Domain, trees: Trees) -> None:
    """Set `complexity`, `deviance` and `has_pole` of each tree, after `optimize_trees`."""
    for i in range(len(trees)):
        trees[i].complexity = compute_complexity(workspaces[0], trees[i])
        apply_penalties(workspaces[0], domain, trees[i])


@nonallocating_kernel
def to_deviances(workspaces: Workspace, losses: Floats) -> None:
    for i in range(len(losses)):
        losses[i] = to_deviance(workspaces[0], losses[i])
