"""Values and derivatives of a tree, one block of rows at a time."""

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.jit.lanes import Lanes, load, prefetch, splat, store, where
from formulant.jit.reciprocals import compute_reciprocal
from formulant.symbolic.search.kernels import elementary
from formulant.symbolic.search.kernels.calls import backpropagate_call, evaluate_call
from formulant.symbolic.search.kernels.functions import (
    apply_function,
    compute_derivative,
    compute_power,
    needs_logarithm,
)
from formulant.symbolic.search.kernels.layout import (
    FIRST_DEFINED,
    GROUP,
    MAX_CONSTANTS,
    MAX_NODES,
    SLOT,
    SUM,
    TARGET,
    TERM,
    VARIABLE,
    WEIGHT,
    Tree,
    Workspace,
)
from formulant.symbolic.search.kernels.trees import INVALID, find_root, get_end

_BLOCKS_IN_CACHE = 200


@routine
def link_tree(workspace: Workspace, tree: Tree) -> bool:
    """Build `workspace.program` from the template and the roots of `tree`, and index its constants.

    A function used twice appears twice, with shared constants. Returns False on overflow.
    """
    template, program = workspace.template, workspace.program
    if tree.node_count == INVALID:
        return False
    count = 0
    for i in range(template.node_count):
        template_node = template.nodes[i]
        root = find_root(tree, template_node.index) if template_node.kind == SLOT else -1
        span = tree.nodes[root].span if template_node.kind == SLOT else 1
        if count + span + template.node_count - i > MAX_NODES:
            return False
        if template_node.kind != SLOT:
            program.nodes[count] = template_node
            if template_node.free:
                program.nodes[count].value = tree.nodes[template_node.source].value
                workspace.program_index[template_node.source] = count
        else:
            for j in range(count):
                if j + program.nodes[j].span > count:
                    program.nodes[j].span += span - 1
            for j in range(span):
                program.nodes[count + j] = tree.nodes[root + j]
                node = program.nodes[count + j]
                node.source, workspace.program_index[root + j] = root + j, count + j
                if node.kind == VARIABLE:
                    node.index += template_node.source
            program.nodes[count].value = template_node.value
        count += span
    program.node_count = count

    constant_count = 0
    # backwards, since `program_index` holds the last use
    for i in range(count - 1, -1, -1):
        node = program.nodes[i]
        if not node.free:
            workspace.constant_index[i] = -1
        elif workspace.program_index[node.source] != i:
            workspace.constant_index[i] = workspace.constant_index[
                workspace.program_index[node.source]
            ]
        elif constant_count == MAX_CONSTANTS:
            return False
        else:
            workspace.constant_index[i], workspace.constant_node[constant_count] = constant_count, i
            constant_count += 1
    workspace.constant_count = constant_count
    return True


@routine
def evaluate_forward(
    workspace: Workspace, program: Tree, sample: Floats, block: int, keep_all: bool
) -> None:
    """Write the output to `workspace.value[0]`. `keep_all` keeps the intermediate values too.

    Nodes are visited last to first, so the first child of a node is still in the registers.
    """
    nodes, first_column = program.nodes, block * sample.shape[1]
    needs_prefetch = len(sample) > _BLOCKS_IN_CACHE
    value = splat(0.0)
    for i in range(program.node_count - 1, -1, -1):
        node = nodes[i]
        stop = i + node.span
        child = i + 1 + nodes[i + 1].span if node.span > 1 else stop
        if node.kind == TERM:
            value = value * node.value if node.span > 1 else splat(node.value)
            while child < stop:
                value *= load(workspace.value, child)
                child += nodes[child].span
        else:
            if node.kind == VARIABLE:
                value = load(sample, first_column + node.index)
                if needs_prefetch:
                    prefetch(sample, first_column + sample.shape[1] + node.index)
            elif node.index >= FIRST_DEFINED:
                store(workspace.value, i + 1, value)
                value = evaluate_call(workspace, program, i)
            else:
                while child < stop:
                    value += load(workspace.value, child)
                    child += nodes[child].span
                if node.index != SUM:
                    if keep_all:
                        store(workspace.argument, i, value)
                    value = apply_function(node.index, value)
            if node.value != 1.0:
                if keep_all:
                    store(workspace.base, i, value)
                if node.value == -1.0:
                    value = compute_reciprocal(value)
                elif needs_logarithm(node.value):
                    value = elementary.log(value)
                    store(workspace.logarithm, i, value)
                    value = elementary.exp(value * node.value)
                else:
                    value = compute_power(value, node.value)
        if keep_all or i == 0 or nodes[i - 1].span == 1:
            store(workspace.value, i, value)
    if needs_prefetch:
        prefetch(sample, first_column + sample.shape[1] + TARGET)
        prefetch(sample, first_column + sample.shape[1] + WEIGHT)
    workspace.operation_count += program.node_count


@routine
def get_base(workspace: Workspace, i: int) -> Lanes:
    """Return factor `i` without its exponent, after `evaluate_forward`."""
    has_exponent = workspace.program.nodes[i].value != 1.0
    return load(workspace.base, i) if has_exponent else load(workspace.value, i)


@routine
def _add_to_jacobian(workspace: Workspace, column: int, values: Lanes, written_mask: int) -> int:
    """Overwrite a column at its first use, and return the mask of the columns written."""
    if written_mask >> column & 1:
        values += load(workspace.jacobian, column)
    store(workspace.jacobian, column, values)
    return written_mask | 1 << column


@routine
def evaluate_backward(workspace: Workspace, seed: Lanes, to_variables: bool) -> None:
    """Fill `workspace.jacobian` and `workspace.adjoint`, times `seed`, after `evaluate_forward`.

    A coefficient is differentiated with respect to its logarithm, so that its column has the scale
    of the output whatever the units of the inputs.
    """
    program = workspace.program
    nodes = program.nodes
    written_mask = 0  # a constant of a template may occur several times
    for i in range(program.node_count):
        node, constant = nodes[i], workspace.constant_index[i]
        if node.kind == TERM:
            derivative = load(workspace.adjoint, i) * load(workspace.value, i)
            if constant >= 0:
                written_mask = _add_to_jacobian(workspace, constant, derivative, written_mask)
            factor = i + 1
            while factor < i + node.span:
                if workspace.constant_index[factor] >= 0:
                    if needs_logarithm(nodes[factor].value):
                        logs = load(workspace.logarithm, factor)
                    else:
                        logs = elementary.log(abs(get_base(workspace, factor)))
                    logs, column = elementary.zero_nonfinite(logs), workspace.constant_index[factor]
                    logs *= derivative
                    written_mask = _add_to_jacobian(workspace, column, logs, written_mask)
                if to_variables or nodes[factor].kind == GROUP:
                    adjoint = load(workspace.adjoint, i) * node.value
                    other = i + 1
                    while other < i + node.span:
                        if other != factor:
                            adjoint *= load(workspace.value, other)
                        other += nodes[other].span
                    if nodes[factor].value != 1.0:
                        base, power = load(workspace.base, factor), load(workspace.value, factor)
                        inverse = power if nodes[factor].value == -1.0 else compute_reciprocal(base)
                        ratio = where(base == 0.0, 0.0, power * inverse)
                        adjoint *= ratio * nodes[factor].value
                    store(workspace.adjoint, factor, adjoint)
                factor += nodes[factor].span
        elif node.kind == GROUP and node.index >= FIRST_DEFINED:
            backpropagate_call(workspace, i, load(workspace.adjoint, i))
        elif node.kind == GROUP:
            adjoint = load(workspace.adjoint, i) if i else seed
            if node.index != SUM:
                adjoint *= compute_derivative(
                    node.index, load(workspace.argument, i), get_base(workspace, i)
                )
            term = i + 1
            while term < get_end(program, i):
                store(workspace.adjoint, term, adjoint)
                term += nodes[term].span
    workspace.operation_count += program.node_count
