"""Fit offspring, and archive those near the frontier of deviance against complexity."""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import nonallocating_kernel, routine
from formulant.symbolic.search.kernels.complexity import compute_complexity
from formulant.symbolic.search.kernels.constant_rounding import round_constants
from formulant.symbolic.search.kernels.fitting import fit_tree
from formulant.symbolic.search.kernels.layout import (
    ATTEMPT_BUCKETS,
    COMPLEXITY_LEVELS,
    TERM,
    Tree,
    Trees,
    Workspace,
)
from formulant.symbolic.search.kernels.losses import to_loss
from formulant.symbolic.search.kernels.normal_form import normalize_tree
from formulant.symbolic.search.kernels.penalties import Domain, apply_penalties
from formulant.symbolic.search.kernels.random import draw_log_uniform, draw_uniform
from formulant.symbolic.search.kernels.trees import INVALID, copy_tree

MANDATORY = math.inf  # the priority of a tree that is fitted regardless of the quota
LEVELS_PER_COMPLEXITY = 2
_FRONTIER_TOLERANCE = 1e-9  # a tree this near the frontier is on it
_OPERATIONS_PER_NODE = 8  # charged for normalizing a tree


@routine
def _to_level(complexity: float) -> int:
    return int(min(max(complexity * LEVELS_PER_COMPLEXITY, 0.0), COMPLEXITY_LEVELS - 1))


@routine
def _compute_excess(workspace: Workspace, tree: Tree) -> float:
    return tree.deviance - workspace.frontier[_to_level(tree.complexity)]


@routine
def _insert_tree(workspace: Workspace, archive: Trees, tree: Tree) -> None:
    """Keep one tree per structure. A full archive evicts the tree furthest above the frontier."""
    options, visit_penalty = workspace.options.archive, workspace.island.visit_penalty
    position, tree.visit_count = workspace.archive_size, 0
    for i in range(workspace.archive_size):
        if archive[i].structure_hash == tree.structure_hash:
            saving = archive[i].complexity - tree.complexity
            gain = archive[i].deviance - tree.deviance + workspace.parsimony * saving
            if gain < options.min_gain * workspace.parsimony:
                return
            position, tree.visit_count = i, archive[i].visit_count if gain < visit_penalty else 0
    if position == len(archive):
        worst = -math.inf
        for i in range(len(archive)):
            excess = _compute_excess(workspace, archive[i])
            penalty = options.eviction_visit_factor * visit_penalty * archive[i].visit_count
            excess += penalty * (excess > _FRONTIER_TOLERANCE)
            if excess > worst:
                position, worst = i, excess
    copy_tree(archive[position], tree)
    workspace.archive_size = max(workspace.archive_size, position + 1)
    first_level = _to_level(tree.complexity)
    for level in range(first_level, COMPLEXITY_LEVELS):
        required_gain = workspace.parsimony * (level - first_level) / LEVELS_PER_COMPLEXITY
        workspace.frontier[level] = min(workspace.frontier[level], tree.deviance - required_gain)


@routine
def _record_attempt(workspace: Workspace, tree: Tree) -> bool:
    """Return whether to fit `tree`. Structures are retried, as other constants may fit better."""
    bucket = tree.structure_hash % np.uint64(ATTEMPT_BUCKETS)
    attempt_count = workspace.attempt_counts[bucket]
    if draw_uniform(workspace) * (1 + workspace.options.archive.retry_decay * attempt_count) > 1:
        return False
    workspace.attempt_counts[bucket] = min(attempt_count + 1, 255)
    return True


@routine
def _fit_and_admit(
    workspace: Workspace, sample: Floats, domain: Domain, archive: Trees, tree: Tree
) -> None:
    min_complexity = tree.complexity  # rounding may remove some constants
    options = workspace.options.archive
    for i in range(tree.node_count):
        is_term = tree.nodes[i].kind == TERM
        discount = options.coefficient_discount if is_term else options.exponent_discount
        min_complexity -= tree.nodes[i].free * discount
    max_deviance = workspace.frontier[_to_level(min_complexity)] + workspace.island.margin
    max_loss = max(to_loss(workspace, max_deviance), workspace.loss_floor)
    if fit_tree(workspace, sample, tree, workspace.island.fit_steps, max_loss) == math.inf:
        return
    round_constants(workspace, sample, tree)
    apply_penalties(workspace, domain, tree)
    if _compute_excess(workspace, tree) < workspace.island.margin:
        _insert_tree(workspace, archive, tree)


@nonallocating_kernel
def evaluate_offspring(
    workspaces: Workspace, sample: Floats, domain: Domain, archive: Trees, offspring: Trees
) -> None:
    """Fit the mandatory offspring, then the others by priority, and empty `offspring`."""
    workspace = workspaces[0]
    quota = workspace.island.fit_quota
    while quota > 0:
        best = 0
        for i in range(workspace.offspring_count):
            if offspring[i].priority > offspring[best].priority:
                best = i
        tree = offspring[best]
        if workspace.offspring_count == 0 or not tree.priority > -math.inf:
            break
        is_mandatory, tree.priority = tree.priority == MANDATORY, -math.inf
        normalize_tree(tree)
        tree.complexity = compute_complexity(workspace, tree)
        workspace.operation_count += _OPERATIONS_PER_NODE * tree.node_count
        is_valid = tree.node_count != INVALID and tree.complexity < math.inf
        if is_valid and _record_attempt(workspace, tree):
            quota -= not is_mandatory
            _fit_and_admit(workspace, sample, domain, archive, tree)
    workspace.offspring_count = 0


@routine
def select_parent(workspace: Workspace, archive: Trees) -> None:
    """Select the best tree under a random complexity limit, with a penalty for each earlier visit.

    Small formulas must get most visits: growing the best one only corrects a wrong structure.
    """
    best, min_score = 0, math.inf
    for i in range(workspace.archive_size):
        score = archive[i].deviance + workspace.parsimony * archive[i].complexity
        if score < min_score:
            best, min_score = i, score
    options, island = workspace.options.archive, workspace.island
    max_limit = max(options.limit_factor * archive[best].complexity, options.min_upper_limit)
    limit = draw_log_uniform(workspace, island.min_complexity_limit, max_limit)
    min_score = math.inf
    for i in range(workspace.archive_size):
        tree = archive[i]
        score = tree.deviance + workspace.parsimony * tree.complexity
        score += island.visit_penalty * tree.visit_count
        if tree.complexity <= limit and score < min_score:
            best, min_score = i, score
    archive[best].visit_count += 1
    copy_tree(workspace.parent, archive[best])
    for i in range(workspace.parent.node_count):  # an edit may change what a coefficient should be
        workspace.parent.nodes[i].free |= workspace.parent.nodes[i].kind == TERM


@routine
def create_offspring(workspace: Workspace, offspring: Trees, priority: float) -> Tree:
    """Return a copy of the parent to mutate. If `offspring` is full, its last record is reused."""
    workspace.offspring_count = min(workspace.offspring_count + 1, len(offspring))
    child = offspring[workspace.offspring_count - 1]
    copy_tree(child, workspace.parent)
    child.priority = priority
    return child
