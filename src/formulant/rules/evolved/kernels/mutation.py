"""Mutation operators. Those that need a new literal select it greedily from a random subset."""

from typing import NamedTuple

import numpy as np

from formulant.jit.bit_blocks import (
    BLOCK_WORDS,
    Bits,
    count_set_bits,
    load,
    reduce_sum,
    splat,
    store,
)
from formulant.jit.compiler import routine
from formulant.rules.evolved.kernels.genome import (
    LITERAL_COUNT,
    LITERALS,
    MAX_LITERALS,
    MIN_MATCHES,
    OUTCOME,
    STEP_SIZE,
    Genome,
    delete_rule,
    drop_literal,
    flip_rule,
    insert_rule,
    swap_with_alternative,
)
from formulant.rules.evolved.kernels.scoring import (
    COLUMN,
    IS_ORDERED,
    START,
    STOP,
    BitsetSample,
    NodeMasks,
    count_intersection,
    evaluate_rule,
    find_majority_class,
    find_reached_rows,
)

_GROUPS_SCANNED = 24
_THRESHOLDS_SCANNED = 4  # in each ordered group

MUTATION_COUNT = 9
ADD_RULE, RELABEL, DELETE, ADD_LITERAL, DROP_LITERAL, REPLACE, SHIFT, FLIP, SWAP = range(
    MUTATION_COUNT
)


class Workspace(NamedTuple):
    reached: Bits
    positives: Bits  # rows that are correct only if the selected literal is true
    negatives: Bits  # rows that are correct only if it is false


@routine
def draw_integer(stop: int) -> int:
    return int(np.random.random() * stop)


@routine
def select_literal(
    sample: BitsetSample, positives: Bits, negatives: Bits, negative_weight: float, scan_count: int
) -> int:
    """Return the literal that best separates `positives` from `negatives`.

    Only `scan_count` condition groups are scanned, and a subsample of the thresholds in each.
    """
    positive_count = count_intersection(positives, positives)
    total_gain = positive_count - negative_weight * count_intersection(negatives, negatives)
    best_literal, best_score = 0, -np.inf
    group_count, word_count = len(sample.groups), sample.conditions.shape[1]
    # Two draws serve the whole scan: the first group, and the phase of the thresholds in a group.
    position, phase = np.random.random() * group_count, np.random.random()
    stride = 1 + max(0.0, group_count / 2 - 1) * phase if scan_count < group_count else 1.0
    for _ in range(min(group_count, scan_count)):
        position += stride
        if position >= group_count:
            position -= group_count
        group = sample.groups[int(position)]
        condition_count = group[STOP] - group[START]
        step = 1 + (condition_count - 1) // _THRESHOLDS_SCANNED if group[IS_ORDERED] else 1
        phase = phase + 0.618 if phase < 0.382 else phase - 0.382
        condition = group[START] + int(phase * step)
        while condition < group[STOP]:
            true_positives = false_positives = splat(0)
            for offset in range(0, positives.size, BLOCK_WORDS):
                condition_rows = load(sample.conditions, condition * word_count + offset)
                true_positives = true_positives + count_set_bits(
                    condition_rows & load(positives, offset)
                )
                false_positives = false_positives + count_set_bits(
                    condition_rows & load(negatives, offset)
                )
            # Pack both counts into one horizontal sum, which is the slowest instruction.
            counts = reduce_sum(true_positives + (false_positives << splat(32)))
            gain = (counts & 0xFFFFFFFF) - negative_weight * (counts >> 32)
            score = max(gain, total_gain - gain) - sample.penalties[condition]
            if score > best_score:
                best_literal, best_score = 2 * condition + (total_gain - gain > gain), score
            condition += step
    return best_literal


@routine
def replace_literal(
    sample: BitsetSample,
    rule: Genome,
    slot: int,
    correct_if_fired: Bits,
    correct_otherwise: Bits,
    workspace: Workspace,
    balancing: float,
) -> None:
    """Select the literal in `slot` on the rows whose correctness it decides.

    A `balancing` near 1 gives positives and negatives equal total weight, which selects a general
    literal for later literals to specialize.
    """
    reached, positives, negatives = workspace
    for offset in range(0, reached.size, BLOCK_WORDS):
        pivotal = load(reached, offset) & evaluate_rule(sample.conditions, rule, slot, offset)[1]
        if_fired, otherwise = load(correct_if_fired, offset), load(correct_otherwise, offset)
        store(positives, offset, pivotal & if_fired & ~otherwise)
        store(negatives, offset, pivotal & otherwise & ~if_fired)
    negative_weight = 1.0
    if balancing:
        negative_weight = (
            (count_intersection(positives, positives) + 1)
            / (count_intersection(negatives, negatives) + 1)
        ) ** balancing
    rule[LITERALS + slot] = select_literal(
        sample, positives, negatives, negative_weight, _GROUPS_SCANNED
    )


@routine
def draw_misclassified_class(sample: BitsetSample, correct: Bits, workspace: Workspace) -> int:
    """Draw a class in proportion to its misclassified reached rows, or -1 if there are none."""
    for offset in range(0, correct.size, BLOCK_WORDS):
        store(workspace.positives, offset, load(workspace.reached, offset) & ~load(correct, offset))
    rank = draw_integer(count_intersection(workspace.positives, workspace.positives))
    for label in range(len(sample.classes)):
        rank -= count_intersection(workspace.positives, sample.classes[label])
        if rank < 0:
            return label
    return -1


@routine
def shift_threshold(sample: BitsetSample, rule: Genome, slot: int) -> bool:
    """Shift a threshold by up to the rule's self-adaptive step. Returns False if out of range."""
    step_size = rule[STEP_SIZE] * 2 if draw_integer(2) else rule[STEP_SIZE] // 2
    rule[STEP_SIZE] = min(64, max(1, step_size))
    condition = rule[LITERALS + slot] >> 1
    shift = (1 + draw_integer(rule[STEP_SIZE])) * (1 - 2 * draw_integer(2))
    rule[LITERALS + slot] += 2 * shift
    group = sample.groups[sample.group_indices[condition]]
    return bool(group[START] <= condition + shift < group[STOP])


@routine
def has_redundant_literal(sample: BitsetSample, rule: Genome) -> bool:
    """Return whether `rule` has one condition twice, or two bounds on one side of a column."""
    for slot in range(rule[LITERAL_COUNT]):
        literal = rule[LITERALS + slot]
        group = sample.groups[sample.group_indices[literal >> 1]]
        for other in rule[LITERALS : LITERALS + slot]:
            other_group = sample.groups[sample.group_indices[other >> 1]]
            if group[COLUMN] != other_group[COLUMN]:
                continue
            is_same_value = (literal >> 1) - group[START] == (other >> 1) - other_group[START]
            if (literal ^ other) & 1 == 0 if group[IS_ORDERED] else is_same_value:
                return True
    return False


@routine
def mutate_genome(
    sample: BitsetSample,
    parent: Genome,
    masks: NodeMasks,
    kind: int,
    child: Genome,
    workspace: Workspace,
) -> bool:
    """Mutate `child`, a copy of the scored `parent`. Returns False if `kind` does not apply."""
    node_count = masks.subtree_ends[0]
    if node_count == 1 and kind > RELABEL:
        return False
    node = draw_integer(node_count)
    while kind != ADD_RULE and (parent[node, LITERAL_COUNT] == 0) != (kind == RELABEL):
        node = draw_integer(node_count)
    rule, random_bit = child[node], draw_integer(2) == 1
    slot = draw_integer(rule[LITERAL_COUNT])

    if kind == DELETE:
        delete_rule(parent, node, random_bit, child)
    elif kind == FLIP:
        flip_rule(parent, node, child)
    elif kind == SWAP:
        return swap_with_alternative(parent, node, child)
    elif kind == SHIFT:
        return shift_threshold(sample, rule, slot)
    elif kind == DROP_LITERAL:
        if rule[LITERAL_COUNT] == 1:
            return False
        drop_literal(child, node, slot, random_bit)
    else:
        find_reached_rows(sample.row_mask, masks, node, workspace.reached)
        if kind == RELABEL:
            rule[OUTCOME] = find_majority_class(sample.classes, workspace.reached)
            return bool(rule[OUTCOME] != parent[node, OUTCOME])
        if kind == ADD_RULE:
            # In a fired subtree the new rule is an exception; elsewhere it is an alternative.
            outcome = draw_misclassified_class(sample, masks.correct[node], workspace)
            if outcome < 0:
                return False
            insert_rule(parent, node, outcome, child)
            correct_if_fired, correct_otherwise = sample.classes[outcome], masks.correct[node]
            additions = 1 + draw_integer(2 + draw_integer(4))
        else:
            correct_if_fired = masks.correct[node + 1]
            correct_otherwise = masks.correct[masks.subtree_ends[node + 1]]
            additions = 0 if kind == REPLACE else 1 + (draw_integer(3) == 0)
        if rule[LITERAL_COUNT] + additions > MAX_LITERALS:
            return False
        for remaining in range(additions - 1, -1, -1):
            rule[LITERAL_COUNT] += 1
            rule[MIN_MATCHES] += kind == ADD_RULE or random_bit
            random_bit = not random_bit
            balancing = np.random.random() ** 0.5 if remaining else 0.0
            new_slot = rule[LITERAL_COUNT] - 1
            replace_literal(
                sample, rule, new_slot, correct_if_fired, correct_otherwise, workspace, balancing
            )
        if additions != 1:
            replace_literal(sample, rule, slot, correct_if_fired, correct_otherwise, workspace, 0.0)
        return not has_redundant_literal(sample, rule)
    return True
