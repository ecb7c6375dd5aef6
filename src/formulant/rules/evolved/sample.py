"""The training sample of the evolutionary search, as one bitset for each candidate condition.

Rows are drawn in proportion to their class weights, and a large table is subsampled. A small table
is augmented with noisy copies of its rows, which a random forest labels. Augmentation is cheap,
since one vector instruction processes hundreds of rows, and it favors rules with a wide margin over
rules that overfit.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.jit.bit_blocks import BLOCK_BITS, Bits
from formulant.jit.simd import allocate_aligned_zeros
from formulant.rules.conditions import (
    MAX_THRESHOLDS,
    NEGATED_COMPARISONS,
    Comparison,
    Condition,
    compute_thresholds,
)
from formulant.rules.evolved.kernels.augmentation import (
    MISSING_CODE,
    add_forest_votes,
    encode_codes,
)
from formulant.rules.evolved.kernels.scoring import BitsetSample
from formulant.rules.evolved.options import EvolutionOptions
from formulant.tables import Table, Values, factorize

# Penalties for conditions that are harder to read, in misclassified rows.
_DIGIT_PENALTY = 0.1
_MISSING_TEST_PENALTY = 0.1

BitsetEncoder = Callable[[Integers, int], Bits]
"""Maps the code of each row and the threshold count (0 for labels) to a bitset for each code."""

_MAX_SAMPLE_SIZE = 32768
_MAX_CONDITION_BITS = 2**30  # in total, so a very wide table gets fewer thresholds
_MIN_THRESHOLDS = 32
_MAX_NOISY_ROWS = 2000  # the effective size at which the noise in copies reaches zero

# The fractions of a copy's cells that are taken from other rows of its class.
_LABEL_SWAP_RATE = 0.3
_NUMBER_SWAP_RATE = 0.25
_TREE_COUNT = 80
_SOURCE_CLASS_VOTE = 0.25  # for the class of the copied row; the forest's votes sum to 1


@dataclass(frozen=True)
class ConditionGroup:
    """Conditions that differ only in their value, each with the bitset of its matching rows."""

    column: str
    comparison: Comparison
    values: Values
    bitsets: Bits
    penalties: Floats
    has_missing: bool
    or_missing: bool = False

    def get_condition(self, value_index: int, negated: bool) -> Condition:
        comparison = NEGATED_COMPARISONS[self.comparison] if negated else self.comparison
        value = self.values[value_index]
        if self.comparison == "is missing":
            return Condition(self.column, comparison, value)
        if comparison == "!=" and len(self.values) == 2:
            comparison, value = "==", self.values[1 - value_index]
        value = value if isinstance(value, str) else float(f"{value:.15g}")
        or_missing = self.has_missing and self.or_missing != negated
        return Condition(self.column, comparison, value, or_missing)


def build_condition_groups(
    name: str, values: Values, encode: BitsetEncoder, max_values: int
) -> Iterator[ConditionGroup]:
    """Yield the candidate conditions on one column.

    Missing values can go to either side of a comparison, and have a condition of their own.
    """
    is_text = values.dtype == object
    comparison: Comparison
    if is_text:
        candidates, codes = _encode_frequent_labels(values, max_values)
        code_bitsets = encode(codes, 0)
        comparison, bitsets = "==", code_bitsets[: 1 if len(candidates) == 2 else len(candidates)]
        penalties = np.zeros(len(bitsets))
    else:
        missing = np.isnan(values)
        candidates, precision_levels = compute_thresholds(values[~missing], max_values)
        codes = np.where(missing, MISSING_CODE, candidates.searchsorted(values))
        code_bitsets = encode(codes, len(candidates))
        comparison = ">"
        bitsets = np.bitwise_or.accumulate(code_bitsets[len(candidates) : 0 : -1])[::-1]
        penalties = _DIGIT_PENALTY * np.maximum(precision_levels - 2, 0).clip(max=6)
    missing_bitset = code_bitsets[MISSING_CODE:]
    has_missing = bool(missing_bitset.any())
    if len(candidates) > is_text:
        group = ConditionGroup(name, comparison, candidates, bitsets, penalties, has_missing)
        yield group
        if has_missing:
            yield replace(group, bitsets=bitsets | missing_bitset, or_missing=True)
    if has_missing:
        placeholder = np.array(["" if is_text else None], dtype=object)
        penalty = np.full(1, _MISSING_TEST_PENALTY)
        yield ConditionGroup(name, "is missing", placeholder, missing_bitset, penalty, has_missing)


def _encode_frequent_labels(values: Values, max_labels: int) -> tuple[Values, Integers]:
    """Return the `max_labels` most frequent labels and the codes. All other labels share a code."""
    labels, codes = factorize(values)
    if len(labels) <= max_labels:
        return labels, codes & MISSING_CODE
    kept = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:max_labels]
    new_codes = np.append(np.full(len(labels), len(kept)), MISSING_CODE)
    new_codes[kept] = np.arange(len(kept))
    return labels[kept], new_codes[codes]


class AugmentedSample:
    """The drawn rows, each once and unchanged, followed by their noisy copies."""

    def __init__(
        self,
        table: Table,
        classes: Integers,
        weights: Floats,
        options: EvolutionOptions,
        rng: np.random.Generator,
    ) -> None:
        drawn_rows, repeats = _draw_rows(classes, weights, options.min_sample_size, rng)
        self._options = options
        self.original_count = count = len(drawn_rows)
        self.original_mask = _pack_bits(np.arange(_round_up_to_blocks(count)) < count)
        """The bitset of the unchanged rows."""
        self._weights, self._rng = weights, rng
        self._source_rows = np.append(np.arange(count), np.repeat(np.arange(count), repeats - 1))
        self._classes = classes[drawn_rows][self._source_rows]
        starts = np.searchsorted(classes[drawn_rows], np.arange(len(weights) + 1))
        self._class_ranges = np.column_stack([starts[self._classes], starts[self._classes + 1]])

        self.size = len(self._source_rows)
        self.effective_size = self.size**2 / float(repeats @ repeats)
        """Kish's effective sample size."""
        self.class_sizes = np.bincount(self._classes, minlength=len(weights))
        self.noise_level = min(1.0, max(0.0, 1.25 * (1 - self.effective_size / _MAX_NOISY_ROWS)))
        self._uniforms = rng.random(4 * self.size)
        values_in_budget = _MAX_CONDITION_BITS // (self.size * max(len(table.names), 1))
        max_values = min(max(values_in_budget, _MIN_THRESHOLDS), MAX_THRESHOLDS)
        self.groups = [
            group
            for name, values in table.columns.items()
            for group in build_condition_groups(
                name, values[drawn_rows], self._encode_column, max_values
            )
        ]
        self._group_starts = np.cumsum([0, *(len(group.bitsets) for group in self.groups)])

    def build_bitsets(self) -> BitsetSample:
        groups, bits_per_row = self.groups, self.size / self.effective_size
        is_ordered = [group.comparison == ">" for group in groups]
        columns: dict[str, int] = {}
        column_indices = [columns.setdefault(group.column, len(columns)) for group in groups]
        conditions = allocate_aligned_zeros(np.uint64, self._group_starts[-1], self.size // 64)
        sample = BitsetSample(
            conditions=np.concatenate([group.bitsets for group in groups], out=conditions),
            classes=self._encode_classes(self._classes),
            groups=np.column_stack(
                [self._group_starts[:-1], self._group_starts[1:], is_ordered, column_indices]
            ),
            group_indices=np.repeat(np.arange(len(groups)), np.diff(self._group_starts)),
            penalties=bits_per_row * np.concatenate([group.penalties for group in groups]),
            m_of_n_penalty=bits_per_row * self._options.m_of_n_penalty,
            row_mask=_pack_bits(np.ones(self.size, dtype=bool)),
        )
        if not self.noise_level:
            return sample
        return sample._replace(classes=self._encode_classes(self._label_by_forest(sample)))

    def select_original_rows(self, sample: BitsetSample) -> BitsetSample:
        """Return `sample` without the noisy copies."""
        mask, rows_per_bit = self.original_mask, self.effective_size / self.size
        return sample._replace(
            conditions=sample.conditions[:, : len(mask)] & mask,
            classes=sample.classes[:, : len(mask)] & mask,
            penalties=sample.penalties * rows_per_bit,
            m_of_n_penalty=self._options.m_of_n_penalty,
            row_mask=mask,
        )

    def get_condition(self, literal: int) -> Condition:
        group = int(self._group_starts.searchsorted(literal // 2, side="right")) - 1
        value_index = literal // 2 - self._group_starts[group]
        return self.groups[group].get_condition(value_index, negated=literal % 2 == 1)

    def _encode_column(self, codes: Integers, threshold_count: int) -> Bits:
        bitsets = np.zeros((MISSING_CODE + 1, self.size // 64), dtype=np.uint64)
        # A random offset into one array of draws is much cheaper than new draws for each column.
        uniforms = self._uniforms[int(self._rng.random() * 3 * self.size) :]
        swap_rate = self.noise_level * (_NUMBER_SWAP_RATE if threshold_count else _LABEL_SWAP_RATE)
        jitter = self.noise_level * self._options.jitter * threshold_count
        sources = codes.astype(np.uint8), self._source_rows, self._class_ranges
        encode_codes(*sources, swap_rate, jitter, threshold_count, uniforms, bitsets)
        return bitsets

    def _label_by_forest(self, sample: BitsetSample) -> Integers:
        """Return the class of each sample row: observed for an original, and voted for a copy."""
        votes = np.zeros((self.size, len(self._weights)))
        stack = np.zeros((self.size.bit_length() + 4, self.size // 64), dtype=np.uint64)
        scan_count = int(len(self.groups) ** 0.5) + 1
        seed = int(self._rng.integers(2**31))
        add_forest_votes(sample, self.original_mask, _TREE_COUNT, scan_count, seed, stack, votes)
        votes *= self._weights**self._options.vote_weight_exponent
        votes[np.arange(self.size), self._classes] += _SOURCE_CLASS_VOTE * votes.sum(axis=1)
        copy_classes = votes[self.original_count :].argmax(axis=1)
        return np.append(self._classes[: self.original_count], copy_classes)

    def _encode_classes(self, classes: Integers) -> Bits:
        return _pack_bits(classes == np.arange(len(self._weights))[:, None])


def _draw_rows(
    classes: Integers, weights: Floats, min_size: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Return row indices sorted by class, and repeat counts proportional to their weights."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order].astype(np.int16), kind="stable")]
    row_weights = weights[classes[order]]
    cumulative_weights = np.cumsum(row_weights / row_weights[row_weights > 0].min())
    size = int(np.clip(_round_up_to_blocks(cumulative_weights[-1]), min_size, _MAX_SAMPLE_SIZE))
    cumulative_repeats = np.rint(cumulative_weights * size / cumulative_weights[-1])
    repeats = np.diff(cumulative_repeats, prepend=0).astype(np.int64)
    return order[repeats > 0], repeats[repeats > 0]


def _round_up_to_blocks(bits: float) -> int:
    return math.ceil(bits / BLOCK_BITS) * BLOCK_BITS


def _pack_bits(masks: Booleans) -> Bits:
    return np.packbits(masks, axis=-1, bitorder="little").view(np.uint64)
