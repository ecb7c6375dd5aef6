"""Levenberg-Marquardt on a tree's free constants, with the outermost ones solved exactly."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.jit.lanes import accumulate_sums, load, reduce_sum, splat, store, where
from formulant.jit.simd import SIMD_WIDTH
from formulant.symbolic.search.kernels.evaluation import (
    evaluate_backward,
    evaluate_forward,
    get_base,
    link_tree,
)
from formulant.symbolic.search.kernels.layout import GROUP, SQUARED, TERM, VARIABLE, Tree, Workspace
from formulant.symbolic.search.kernels.linear_algebra import (
    FROZEN,
    MIN_DAMPING,
    factorize_gram,
    solve_factorized,
)
from formulant.symbolic.search.kernels.losses import compute_residuals
from formulant.symbolic.search.kernels.trees import find_parent, get_end

_MAX_RETRIES = 3  # after cancellation, or after a power was undefined
_CANCELLATION_RATIO = 1e-4
_FLOOR_FRACTION = 1e-2  # a loss this far below `workspace.loss_floor` is not worth another step


@routine
def compute_loss(workspace: Workspace, sample: Floats, with_jacobian: bool) -> float:
    """Return the program's loss, which is infinite if it is undefined on a row.

    `with_jacobian` also writes the normal equations to `workspace.trial`.
    """
    width = workspace.constant_count + 1 if with_jacobian else 0
    for pair in range(width * (width + 1) // 2):
        for lane in range(SIMD_WIDTH):
            workspace.partial_sums[pair, lane] = 0.0
    loss = 0.0
    for block in range(len(sample)):
        evaluate_forward(workspace, workspace.program, sample, block, with_jacobian)
        losses, multiplier, residual = compute_residuals(workspace, sample, block)
        loss += reduce_sum(losses)
        if not loss < math.inf:
            return math.inf
        if with_jacobian:
            store(workspace.jacobian, width - 1, residual)
            evaluate_backward(workspace, multiplier, False)
            pair = 0
            for i in range(width):
                column = load(workspace.jacobian, i)
                for j in range(i + 1):
                    accumulate_sums(
                        workspace.partial_sums, pair, column * load(workspace.jacobian, j)
                    )
                    pair += 1
            workspace.operation_count += pair // 3
    pair = 0
    for i in range(width):
        for j in range(i + 1):
            entry = 0.0
            for lane in range(SIMD_WIDTH):
                entry += workspace.partial_sums[pair, lane]
            if not abs(entry) < math.inf:
                return math.inf
            workspace.trial.gram[i, j] = workspace.trial.gram[j, i] = entry
            pair += 1
    workspace.operation_count += pair
    return loss


@routine
def index_constants(workspace: Workspace) -> None:
    """Find each exponent's coefficient, and the linear coefficient that scales each constant."""
    program = workspace.program
    is_linear = workspace.template.node_count == 1 and workspace.loss_kind == SQUARED
    outermost = 1
    for i in range(1, program.node_count):
        if i == get_end(program, outermost):
            outermost = i
        constant = workspace.constant_index[i]
        if constant >= 0:
            is_exponent = program.nodes[i].kind != TERM
            workspace.coefficient_index[constant] = (
                workspace.constant_index[find_parent(program, i)] if is_exponent else -1
            )
            workspace.linear_owner[constant] = (
                workspace.constant_index[outermost] if is_linear else -1
            )
            workspace.trial.constants[constant] = program.nodes[i].value


@routine
def _set_constants(workspace: Workspace, constants: Floats) -> None:
    for i in range(workspace.program.node_count):
        if workspace.constant_index[i] >= 0:
            workspace.program.nodes[i].value = constants[workspace.constant_index[i]]


@routine
def _project_linear(workspace: Workspace, sample: Floats) -> float:
    """Optimize the linear constants (variable projection), and return the loss at the trial point.

    Scaling a term scales the derivatives of all its constants, so no second pass is needed.
    """
    count, gram, step = workspace.constant_count, workspace.trial.gram, workspace.step
    loss = math.inf
    for _ in range(_MAX_RETRIES):
        _set_constants(workspace, workspace.trial.constants)
        initial_loss = compute_loss(workspace, sample, True)
        if initial_loss == math.inf:
            return initial_loss
        for i in range(count):
            workspace.damping[i] = MIN_DAMPING if workspace.linear_owner[i] == i else FROZEN
        factorize_gram(workspace, gram, count)
        loss = max(initial_loss - solve_factorized(workspace, gram[count], count), 0.0)
        for i in range(count):
            for j in range(count):
                gram[count, i] -= gram[i, j] * step[j]
        for i in range(count):
            if workspace.linear_owner[i] == i:
                step[i] = 1 + step[i] if step[i] != -1 else 1e-16
                workspace.trial.constants[i] *= step[i]
        for i in range(count):
            owner = workspace.linear_owner[i]
            if owner >= 0:
                gram[count, i] *= step[owner]
                for j in range(count):
                    gram[i, j] *= step[owner]
                    gram[j, i] *= step[owner]
        # otherwise cancellation has destroyed the precision of `loss`
        if loss > _CANCELLATION_RATIO * initial_loss or initial_loss <= workspace.loss_floor:
            break
    return loss


@routine
def accept_trial(workspace: Workspace) -> None:
    """Accept the trial point, centering each exponent on the mean logarithm of its base.

    Otherwise a base far from 1 couples its exponent to its coefficient in a narrow, curved valley.
    """
    count, gram = workspace.constant_count, workspace.accepted.gram
    for i in range(count + 1):
        for j in range(count):
            gram[i, j] = workspace.trial.gram[i, j]
    for i in range(count):
        workspace.accepted.constants[i] = workspace.trial.constants[i]
        coefficient = workspace.coefficient_index[i]
        workspace.center[i] = 0.0
        if coefficient >= 0 and gram[coefficient, coefficient] > 0:
            center = workspace.center[i] = gram[i, coefficient] / gram[coefficient, coefficient]
            for j in range(count):
                gram[i, j] -= center * gram[coefficient, j]
            for j in range(count + 1):
                gram[j, i] -= center * gram[j, coefficient]


@routine
def _propose_step(workspace: Workspace, damping: float) -> float:
    """Set the trial constants by one damped step, and return the expected decrease in loss."""
    count, gram = workspace.constant_count, workspace.accepted.gram
    for i in range(count):
        workspace.damping[i] = MIN_DAMPING if workspace.linear_owner[i] == i else damping
    factorize_gram(workspace, gram, count)
    expected_gain = solve_factorized(workspace, gram[count], count)
    apply_step(workspace)
    return expected_gain


@routine
def apply_step(workspace: Workspace) -> None:
    """Set the trial constants to the accepted ones moved by `workspace.step`."""
    count, constants = workspace.constant_count, workspace.trial.constants
    for i in range(count):
        old, step = workspace.accepted.constants[i], workspace.step[i]
        is_coefficient = workspace.program.nodes[workspace.constant_node[i]].kind == TERM
        constants[i] = old + step * old if is_coefficient else old + step
    for i in range(count):
        if workspace.center[i] != 0:
            constants[workspace.coefficient_index[i]] *= math.exp(
                -workspace.center[i] * workspace.step[i]
            )


@routine
def _round_negative_base_exponents(workspace: Workspace, tree: Tree) -> bool:
    """Fix integer exponents for bases that are negative on some row, after `evaluate_forward`."""
    changed = False
    for constant in range(workspace.constant_count):
        i = workspace.constant_node[constant]
        node = tree.nodes[workspace.program.nodes[i].source]
        is_exponent = node.kind == GROUP or node.kind == VARIABLE
        if is_exponent and reduce_sum(where(get_base(workspace, i) < 0.0, 1.0, splat(0.0))) > 0:
            node.value, node.free, changed = float(math.floor(node.value + 0.5)), False, True
    return changed


@routine
def fit_tree(
    workspace: Workspace, sample: Floats, tree: Tree, max_steps: int, max_loss: float
) -> float:
    """Fit the constants of `tree` in place, and store and return its loss.

    The loss is infinite if the fit cannot be expected to reach `max_loss`.
    """
    tree.loss = loss = math.inf
    for _ in range(_MAX_RETRIES):
        if not link_tree(workspace, tree):
            return math.inf
        index_constants(workspace)
        loss = _project_linear(workspace, sample)
        if loss < math.inf or not _round_negative_base_exponents(workspace, tree):
            break
    if loss == math.inf:
        return loss
    accept_trial(workspace)

    options = workspace.options.optimizer
    damping, failure_count = options.initial_damping, 0
    for step in range(max_steps):
        expected_gain = _propose_step(workspace, damping)
        is_converged = expected_gain < options.min_gain * loss * workspace.parsimony
        if is_converged and damping <= options.converged_damping:
            break
        is_hopeless = (
            step >= options.min_steps and loss - options.lookahead_steps * expected_gain > max_loss
        )
        if loss <= _FLOOR_FRACTION * workspace.loss_floor or is_hopeless:
            break
        trial = _project_linear(workspace, sample)
        if trial < loss:
            accept_trial(workspace)
            is_good = loss - trial > options.good_gain_ratio * expected_gain
            decrease = options.fast_decrease if is_good else options.slow_decrease
            damping, loss, failure_count = max(damping / decrease, MIN_DAMPING), trial, 0
        else:
            retry_damping = options.retry_damping * options.retry_growth**failure_count
            damping = max(damping * options.increase, retry_damping)
            failure_count = failure_count + 1
            if failure_count == options.max_failures or is_converged:
                break
    if loss > max_loss:
        return math.inf
    _set_constants(workspace, workspace.accepted.constants)
    for constant in range(workspace.constant_count):
        node = workspace.program.nodes[workspace.constant_node[constant]]
        tree.nodes[node.source].value = node.value
    tree.loss = loss = compute_loss(workspace, sample, False)
    return loss
