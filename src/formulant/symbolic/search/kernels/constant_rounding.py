"""Fix constants at round values, including 0, where that shortens the description length."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.jit.lanes import load, reduce_sum
from formulant.symbolic.search.kernels.complexity import (
    compute_complexity,
    compute_exponent_complexity,
    has_redundant_scale,
)
from formulant.symbolic.search.kernels.evaluation import evaluate_forward, link_tree
from formulant.symbolic.search.kernels.fitting import (
    accept_trial,
    apply_step,
    compute_loss,
    fit_tree,
    index_constants,
)
from formulant.symbolic.search.kernels.layout import (
    FIRST_DEFINED,
    MAX_CONSTANTS,
    PARAMETER,
    TERM,
    Tree,
    Workspace,
)
from formulant.symbolic.search.kernels.linear_algebra import (
    MIN_DAMPING,
    factorize_gram,
    solve_factorized,
)
from formulant.symbolic.search.kernels.losses import to_deviance, to_loss
from formulant.symbolic.search.kernels.normal_form import normalize_tree
from formulant.symbolic.search.kernels.trees import copy_tree, find_parent, get_end


@routine
def _is_close(a: float, b: float, tolerance: float) -> bool:
    return abs(abs(a) - abs(b)) < tolerance * abs(b)


@routine
def _fix_redundant_scales(workspace: Workspace, sample: Floats, tree: Tree) -> None:
    """Remove the redundant constant of each scaled sum in a linked tree.

    The sum is divided by the coefficient that leaves most others near 1, or else by that of the
    largest term.
    """
    nodes, tolerance = tree.nodes, workspace.options.rounding.tie_tolerance
    evaluate_forward(workspace, workspace.program, sample, 0, True)
    for group in range(tree.node_count - 1, 0, -1):
        outer = find_parent(tree, group) if nodes[group].kind != TERM else -1
        if outer < 0 or not has_redundant_scale(tree, outer, group):
            continue
        pivot, best = 0, (-1, 0.0)
        term = group + 1
        while term < get_end(tree, group):
            scale = abs(nodes[term].value)
            unit_count = int(
                _is_close(nodes[outer].value * scale ** nodes[group].value, 1.0, tolerance)
            )
            other = group + 1
            while other < get_end(tree, group):
                unit_count += _is_close(nodes[other].value, scale, tolerance)
                other = get_end(tree, other)
            score = (
                unit_count,
                reduce_sum(abs(load(workspace.value, workspace.program_index[term]))),
            )
            if score > best:
                pivot, best = term, score
            term = get_end(tree, term)
        scale = abs(nodes[pivot].value)
        nodes[outer].value *= scale ** nodes[group].value
        term = group + 1
        while term < get_end(tree, group):
            nodes[term].value /= scale
            term = get_end(tree, term)
        nodes[pivot].free = False


@routine
def _invert_equations(workspace: Workspace) -> None:
    count, covariance = workspace.constant_count, workspace.covariance
    for i in range(count):
        workspace.damping[i] = 10 * MIN_DAMPING
    factorize_gram(workspace, workspace.accepted.gram, count)
    for i in range(count):
        for j in range(count):
            covariance[i, j] = i == j
        solve_factorized(workspace, covariance[i], count)
        for j in range(count):
            covariance[i, j] = workspace.step[j]
    for i in range(count):
        workspace.step[i] = 0.0


@routine
def _find_round_coefficient(workspace: Workspace, term: int, denominator: int) -> float:
    """Return 1 or -1, or a small multiple of 1/`denominator` for the argument of a call.

    Such an argument is often an exponent.
    """
    program, magnitude = workspace.program, 1.0
    node = program.nodes[term]
    if node.span == 1 and program.nodes[find_parent(program, term)].index >= FIRST_DEFINED:
        magnitude = max(math.floor(denominator * abs(node.value) + 0.5), 1) / denominator
    return math.copysign(
        min(magnitude, workspace.options.complexity.max_usual_exponent), node.value
    )


@routine
def _find_best_rounding(
    workspace: Workspace, tree: Tree, loss: float, rejected_mask: int
) -> tuple[int, float, float]:
    """Return the constant (or -1), round value and step that gain most in the quadratic model."""
    options, constant_complexity = workspace.options.rounding, workspace.options.complexity.constant
    best, best_gain, deviance = (-1, 0.0, 0.0), 0.0, to_deviance(workspace, loss)
    for constant in range(workspace.constant_count):
        i = workspace.constant_node[constant]
        node, variance = workspace.program.nodes[i], workspace.covariance[constant, constant]
        if (
            not node.free
            or rejected_mask >> constant & 1
            or tree.nodes[node.source].kind == PARAMETER
        ):
            continue
        value = node.value + workspace.step[constant]
        deletion_saving = constant_complexity + options.node_complexity * node.span
        for choice in range(3):
            if node.kind != TERM:
                rounded = math.floor(choice * value + 0.5) / max(choice, 1)
                saved = compute_exponent_complexity(
                    workspace, value, True
                ) - compute_exponent_complexity(workspace, rounded, False)
                distance, saved = rounded - value, saved if rounded else deletion_saving
            elif choice == 0:
                rounded, distance, saved = 0.0, -1 - workspace.step[constant], deletion_saving
            else:
                rounded = _find_round_coefficient(workspace, i, choice)
                distance = rounded / node.value - 1 - workspace.step[constant]
                saved = constant_complexity
                # its centered exponents would move it
                for other in range(workspace.constant_count):
                    saved *= workspace.coefficient_index[other] != constant
                saved *= abs(distance) < options.max_relative_step
            loss_increase = distance * distance / variance if variance > 0 else 0.0
            gain = workspace.parsimony * saved - (
                to_deviance(workspace, loss + loss_increase) - deviance
            )
            if gain > best_gain and saved > 0:
                best, best_gain = (constant, rounded, distance), gain
    return best


@routine
def _round_greedily(
    workspace: Workspace, tree: Tree, max_count: int, rejected_mask: int
) -> tuple[int, int]:
    """Fix up to `max_count` constants while the others compensate. Return (count, first index)."""
    count, covariance = workspace.constant_count, workspace.covariance
    loss, rounded_count, first = tree.loss, 0, -1
    while rounded_count < max_count:
        constant, rounded, distance = _find_best_rounding(workspace, tree, loss, rejected_mask)
        if constant < 0:
            break
        first, rounded_count = constant if first < 0 else first, rounded_count + 1
        node = workspace.program.nodes[workspace.constant_node[constant]]
        node.free = tree.nodes[node.source].free = False
        tree.nodes[node.source].value = rounded
        variance = covariance[constant, constant]
        if variance > 0:
            loss += distance * distance / variance
            for i in range(count):
                regression = covariance[constant, i] / variance
                workspace.step[i] += regression * distance
                for j in range(count * (i != constant)):
                    covariance[i, j] -= regression * covariance[constant, j]
    apply_step(workspace)
    for constant in range(count):
        node = workspace.program.nodes[workspace.constant_node[constant]]
        if node.free:
            tree.nodes[node.source].value = workspace.trial.constants[constant]
    return rounded_count, first


@routine
def round_constants(workspace: Workspace, sample: Floats, tree: Tree) -> None:
    """Round the constants of a tree that was just fitted. Every change is verified by a new fit."""
    trial, options = workspace.trial_tree, workspace.options.rounding
    _fix_redundant_scales(workspace, sample, tree)
    tree.complexity = compute_complexity(workspace, tree)
    max_count, rejected_mask, failure_count = MAX_CONSTANTS, 0, 0
    for _ in range(options.max_rounds):
        copy_tree(trial, tree)
        link_tree(workspace, trial)
        index_constants(workspace)
        if compute_loss(workspace, sample, True) == math.inf:
            break
        accept_trial(workspace)
        _invert_equations(workspace)
        rounded_count, first = _round_greedily(workspace, trial, max_count, rejected_mask)
        if not rounded_count:
            break
        normalize_tree(trial)
        saved = tree.complexity - compute_complexity(workspace, trial)
        max_loss = to_loss(
            workspace, to_deviance(workspace, tree.loss) + workspace.parsimony * saved
        )
        if saved > 0 and fit_tree(workspace, sample, trial, options.fit_steps, max_loss) < max_loss:
            _fix_redundant_scales(workspace, sample, trial)
            trial.complexity = compute_complexity(workspace, trial)
            copy_tree(tree, trial)
            rejected_mask = 0
        elif rounded_count > 1:
            max_count = 1
        else:
            rejected_mask, failure_count = rejected_mask | 1 << first, failure_count + 1
            if failure_count == options.max_failures:
                break
