"""Scoring of genomes on bitsets, where one instruction processes hundreds of rows."""

from typing import Any, NamedTuple

from formulant.arrays import Floats, Integers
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
    MIN_MATCHES,
    OUTCOME,
    Genome,
    find_subtree_end,
)

# The fields of a row of `BitsetSample.groups`.
START, STOP, IS_ORDERED, COLUMN = range(4)


class BitsetSample(NamedTuple):
    """The training sample, one bit for each row. Class weights are expressed by repeating rows."""

    conditions: Bits  # for each condition, the rows where it is true
    classes: Bits  # for each class, its rows
    groups: Integers  # for each range of conditions that differ only in their value
    group_indices: Integers  # for each condition
    penalties: Floats  # for each condition, in errors: longer thresholds are harder to read
    m_of_n_penalty: float  # in errors, for a rule that is neither a plain AND nor a plain OR
    row_mask: Bits  # the bits that represent rows


class NodeMasks(NamedTuple):
    """The results of `score_genome` for each node."""

    fired: Bits
    correct: Bits  # the rows that the node's subtree would classify correctly if they reached it
    subtree_ends: Integers  # the alternative of a rule is at `subtree_ends[rule + 1]`


@routine
def count_intersection(first: Bits, second: Bits) -> int:
    counts = splat(0)
    for offset in range(0, first.size, BLOCK_WORDS):
        counts = counts + count_set_bits(load(first, offset) & load(second, offset))
    return int(reduce_sum(counts))


@routine
def evaluate_rule(
    conditions: Bits, rule: Genome, skipped_slot: int, offset: int
) -> tuple[Any, Any]:
    """Return the rows of a block where `rule` fires, and those where it lacks one true literal.

    The literal in `skipped_slot` is ignored. Each row has a bit-sliced three-bit counter,
    initialized to overflow at `MIN_MATCHES`.
    """
    start = 8 - rule[MIN_MATCHES]
    low, middle, high = splat(-(start & 1)), splat(-(start >> 1 & 1)), splat(-(start >> 2))
    fired = splat(0)
    for slot in range(rule[LITERAL_COUNT]):
        if slot != skipped_slot:
            literal = rule[LITERALS + slot]
            block = load(conditions, (literal >> 1) * conditions.shape[1] + offset)
            carry = block ^ splat(-(literal & 1))
            low, carry = low ^ carry, low & carry
            middle, carry = middle ^ carry, middle & carry
            high, fired = high ^ carry, fired | (high & carry)
    return fired, low & middle & high


@routine
def score_genome(sample: BitsetSample, genome: Genome, masks: NodeMasks) -> tuple[float, int]:
    """Fill `masks`, and return the loss (errors plus penalties) and the condition count."""
    word_count = sample.conditions.shape[1]
    loss = float(count_intersection(sample.row_mask, sample.row_mask))
    size = 0
    for node in range(find_subtree_end(genome, 0) - 1, -1, -1):
        rule, node_offset = genome[node], node * word_count
        if rule[LITERAL_COUNT] == 0:
            masks.subtree_ends[node] = node + 1
            for offset in range(0, word_count, BLOCK_WORDS):
                class_rows = load(sample.classes, rule[OUTCOME] * word_count + offset)
                store(masks.correct, node_offset + offset, class_rows)
            continue
        alternative = masks.subtree_ends[node + 1]
        masks.subtree_ends[node] = masks.subtree_ends[alternative]
        for offset in range(0, word_count, BLOCK_WORDS):
            fired = evaluate_rule(sample.conditions, rule, -1, offset)[0]
            if_fired = load(masks.correct, node_offset + word_count + offset)
            otherwise = load(masks.correct, alternative * word_count + offset)
            store(masks.fired, node_offset + offset, fired)
            store(masks.correct, node_offset + offset, (fired & if_fired) | (~fired & otherwise))
        size += rule[LITERAL_COUNT]
        for slot in range(rule[LITERAL_COUNT]):
            loss += sample.penalties[rule[LITERALS + slot] >> 1]
        if 1 < rule[MIN_MATCHES] < rule[LITERAL_COUNT]:
            loss += sample.m_of_n_penalty
    return loss - count_intersection(masks.correct[0], masks.correct[0]), size


@routine
def find_reached_rows(row_mask: Bits, masks: NodeMasks, node: int, reached: Bits) -> None:
    """Set `reached` to the rows that reach `node`."""
    for offset in range(0, reached.size, BLOCK_WORDS):
        rows, ancestor = load(row_mask, offset), 0
        while ancestor != node:
            fired = load(masks.fired, ancestor * reached.size + offset)
            alternative = masks.subtree_ends[ancestor + 1]
            rows = rows & (fired if node < alternative else ~fired)
            ancestor = ancestor + 1 if node < alternative else alternative
        store(reached, offset, rows)


@routine
def find_majority_class(classes: Bits, rows: Bits) -> int:
    majority, max_count = 0, -1
    for label in range(len(classes)):
        count = count_intersection(rows, classes[label])
        if count > max_count:
            majority, max_count = label, count
    return majority
