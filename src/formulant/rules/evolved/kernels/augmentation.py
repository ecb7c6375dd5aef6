"""Construction of the augmented sample: noisy bitsets, and a random forest that labels them."""

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Floats, Integers
from formulant.jit.bit_blocks import (
    BLOCK_WORDS,
    Bits,
    count_trailing_zeros,
    load,
    splat,
    store,
)
from formulant.jit.compiler import kernel, routine
from formulant.rules.evolved.kernels.mutation import draw_integer, select_literal
from formulant.rules.evolved.kernels.scoring import BitsetSample, count_intersection

MISSING_CODE = 255

_MAX_SPLIT_ATTEMPTS = 6  # for one node; each attempt scans twice as many groups


@kernel
def encode_codes(
    codes: NDArray[np.uint8],
    source_rows: Integers,
    class_ranges: Integers,
    swap_rate: float,
    jitter: float,
    max_code: int,
    uniforms: Floats,
    bitsets: Bits,
) -> None:
    """Set bit i of `bitsets[code]` if sample row i, drawn from `source_rows[i]`, has that code.

    Sample rows beyond `len(codes)` are copies. With probability `swap_rate`, a copy takes its code
    from a random row in `class_ranges[i]`; the code then shifts by up to `jitter`, within 0 to
    `max_code`.
    """
    for index in range(len(source_rows)):
        row = source_rows[index]
        is_copy = index >= len(codes)
        if is_copy and uniforms[index] < swap_rate:
            start, stop = class_ranges[index, 0], class_ranges[index, 1]
            row = start + int(uniforms[index] / swap_rate * (stop - start))
        code = codes[row]
        if is_copy and jitter and code != MISSING_CODE:
            # The low-order bits of the uniform variate supply two more draws.
            random_bits = int(uniforms[index] * 2.0**40)
            shift = ((random_bits & 1023) - (random_bits >> 10 & 1023)) / 1024
            code = max(0, min(max_code, int(code + 0.5 + jitter * shift)))
        bitsets[code, index >> 6] |= np.uint64(1) << np.uint64(index & 63)


@routine
def add_votes(rows: Bits, label: int, votes: Floats) -> None:
    for word in range(rows.size):
        remaining = rows[word]
        while remaining:
            votes[64 * word + count_trailing_zeros(remaining), label] += 1
            remaining &= remaining - np.uint64(1)


@kernel
def add_forest_votes(
    sample: BitsetSample,
    original_mask: Bits,
    tree_count: int,
    scan_count: int,
    seed: int,
    stack: Bits,
    votes: Floats,
) -> None:
    """Grow random trees on the original rows, and add their votes to `votes[row, class]`.

    `stack` has room for the nodes of one root-to-leaf path, and three temporary bitsets.
    """
    np.random.seed(seed)
    size = original_mask.size
    originals, positives, negatives = stack[-1, :size], stack[-2, :size], stack[-3, :size]
    for _ in range(tree_count):
        for offset in range(0, stack.shape[1], BLOCK_WORDS):
            store(stack, offset, splat(-1))
        top = attempts = 0
        while top >= 0:
            node_rows = stack[top]
            for offset in range(0, size, BLOCK_WORDS):
                store(originals, offset, load(node_rows, offset) & load(original_mask, offset))
            row_count = count_intersection(originals, originals)
            # The class of a random row labels the leaf, or is split from the other classes.
            rank, label = draw_integer(row_count), -1
            while rank >= 0:
                label += 1
                class_size = count_intersection(originals, sample.classes[label])
                rank -= class_size
            if class_size == row_count or attempts == _MAX_SPLIT_ATTEMPTS or top == len(stack) - 4:
                add_votes(node_rows, label, votes)
                top, attempts = top - 1, 0
                continue
            for offset in range(0, size, BLOCK_WORDS):
                block = load(originals, offset)
                store(positives, offset, block & load(sample.classes[label], offset))
                store(negatives, offset, block ^ load(positives, offset))
            negative_weight = class_size / (row_count - class_size)
            literal = select_literal(
                sample, positives, negatives, negative_weight, scan_count << attempts
            )
            condition_rows = sample.conditions[literal >> 1]
            true_count = count_intersection(originals, condition_rows)
            attempts += 1
            if 0 < true_count < row_count:
                # Push the smaller side last, which bounds the depth of the stack.
                negation = splat(-1 if 2 * true_count > row_count else 0)
                for offset in range(0, node_rows.size, BLOCK_WORDS):
                    smaller = load(node_rows, offset) & (load(condition_rows, offset) ^ negation)
                    store(stack[top + 1], offset, smaller)
                    store(node_rows, offset, load(node_rows, offset) ^ smaller)
                top, attempts = top + 1, 0
