"""Decoding of a genome into a rule set, which is simplified and counted on all training rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import mul
from typing import NamedTuple, TypeGuard

import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Floats, Integers
from formulant.rules.conditions import Condition
from formulant.rules.evolved.kernels.genome import (
    LITERAL_COUNT,
    LITERALS,
    MIN_MATCHES,
    OUTCOME,
    Genome,
)
from formulant.rules.evolved.model import RuleSet
from formulant.rules.tree import Rule, RuleTree
from formulant.tables import Table


class Leaf(NamedTuple):
    outcome: int
    counts: tuple[int, ...]


class Branch(NamedTuple):
    literals: list[int]
    min_matches: int
    fired: Leaf | Branch
    otherwise: Leaf | Branch

    def swap_branches(self) -> Branch:
        negated = [literal ^ 1 for literal in self.literals]
        return Branch(negated, len(negated) - self.min_matches + 1, self.otherwise, self.fired)


class GenomeDecoder:
    """Converts genomes to rule sets. A row set is a Python integer with one bit for each row."""

    def __init__(
        self,
        table: Table,
        classes: Integers,
        labels: Sequence[str],
        weights: Floats,
        get_condition: Callable[[int], Condition],
    ) -> None:
        self._labels, self._weights = tuple(labels), tuple(weights.tolist())
        self._class_rows = [_to_row_set(classes == label) for label in range(len(labels))]
        self._all_rows = (1 << len(table)) - 1
        self._get_condition = cache(get_condition)

        @cache
        def find_rows(condition: Condition) -> int:
            return _to_row_set(condition.evaluate(table[condition.column]))

        self._find_rows = find_rows

    def decode(self, genome: Genome) -> RuleSet:
        root = self._read_subtree(iter(genome.tolist()), self._all_rows)
        rules, leaves = zip(*self._flatten_subtree(root, depth=0), strict=True)
        outcomes, counts = zip(*leaves, strict=True)
        tree = RuleTree(tuple(self._drop_unused_or_missing(rules)))
        return RuleSet(tree, self._labels, outcomes, counts, self._weights)

    def _read_subtree(self, nodes: Iterator[list[int]], rows: int) -> Leaf | Branch:
        """Read the next subtree from `nodes`, dropping the rules that affect none of `rows`."""
        node = next(nodes)
        if node[LITERAL_COUNT] == 0:
            return self._make_leaf(rows, node[OUTCOME])
        literals = sorted(node[LITERALS : LITERALS + node[LITERAL_COUNT]])
        fired = _select_m_of_n(node[MIN_MATCHES], map(self._find_literal_rows, literals), rows)
        if_fired = self._read_subtree(nodes, fired)
        otherwise = self._read_subtree(nodes, rows ^ fired)
        if fired in (0, rows):
            return if_fired if fired else otherwise
        if isinstance(if_fired, Leaf) and _is_leaf_with_outcome(otherwise, if_fired.outcome):
            return self._make_leaf(rows, if_fired.outcome)
        return _merge_nested_branches(Branch(literals, node[MIN_MATCHES], if_fired, otherwise))

    def _find_literal_rows(self, literal: int) -> int:
        rows = self._find_rows(self._get_condition(literal & ~1))
        return rows ^ self._all_rows if literal % 2 else rows

    def _drop_unused_or_missing(self, rules: Sequence[Rule]) -> Iterator[Rule]:
        """Yield `rules` with `or_missing` cleared wherever it affects no training row."""
        if not any(condition.or_missing for rule in rules for condition in rule.conditions):
            yield from rules
            return
        unmatched_rows = [self._all_rows]  # one row set for each depth
        for rule in rules:
            rows, conditions = unmatched_rows[rule.depth], list(rule.conditions)
            fired = _select_m_of_n(rule.min_matches, map(self._find_rows, conditions), rows)
            for index, condition in enumerate(rule.conditions):
                if condition.or_missing:
                    conditions[index] = structs.replace(condition, or_missing=False)
                    row_sets = map(self._find_rows, conditions)
                    if _select_m_of_n(rule.min_matches, row_sets, rows) != fired:
                        conditions[index] = condition
            unmatched_rows[rule.depth :] = [rows ^ fired, fired]
            yield Rule(tuple(conditions), rule.min_matches, rule.depth)

    def _make_leaf(self, rows: int, evolved_outcome: int) -> Leaf:
        counts = tuple([(rows & class_rows).bit_count() for class_rows in self._class_rows])
        weighted = list(map(mul, counts, self._weights, strict=True))
        max_weight = max(weighted)
        # Balanced weights tie on the whole table; prefer the unweighted majority there.
        preferred = counts.index(max(counts)) if rows == self._all_rows else evolved_outcome
        is_best = weighted[preferred] >= max_weight * (1 - 1e-9)
        return Leaf(preferred if is_best else weighted.index(max_weight), counts)

    def _flatten_subtree(self, node: Leaf | Branch, depth: int) -> list[tuple[Rule, Leaf]]:
        """List the rules of a subtree, ELSE last. The smaller or rarer side is the THEN."""
        if isinstance(node, Leaf):
            return [(Rule(depth=depth), node)]
        branch = min(node, node.swap_branches(), key=lambda side: self._measure_subtree(side.fired))
        *exceptions, (_, leaf) = self._flatten_subtree(branch.fired, depth + 1)
        rule = Rule(tuple(map(self._get_condition, branch.literals)), branch.min_matches, depth)
        return [(rule, leaf), *exceptions, *self._flatten_subtree(branch.otherwise, depth)]

    def _measure_subtree(self, node: Leaf | Branch) -> tuple[int, int, int]:
        """Return a sort key: the leaf count, then for a single leaf the size of its class."""
        if isinstance(node, Leaf):
            return 1, self._class_rows[node.outcome].bit_count(), -node.outcome
        leaf_count, pending = 0, [node]
        while pending:
            branches = [side for side in pending.pop()[2:] if isinstance(side, Branch)]
            leaf_count, pending = leaf_count + 2 - len(branches), pending + branches
        return leaf_count, 0, 0


def _select_m_of_n(min_matches: int, row_sets: Iterable[int], rows: int) -> int:
    """Return the subset of `rows` that is in at least `min_matches` of `row_sets`."""
    rows_by_matches = [rows] + [0] * min_matches
    for row_set in row_sets:
        for match_count in range(min_matches, 0, -1):
            rows_by_matches[match_count] |= rows_by_matches[match_count - 1] & row_set
    return rows_by_matches[min_matches]


def _merge_nested_branches(branch: Branch) -> Branch:
    """Rewrite "if a then (if b then X else Y) else Y" as "if a and b then X else Y"."""
    for outer in (branch, branch.swap_branches()):
        if isinstance(outer.fired, Leaf) or isinstance(outer.otherwise, Branch):
            continue
        for inner in (outer.fired, outer.fired.swap_branches()):
            literals = outer.literals + inner.literals
            rest = inner.otherwise
            is_conjunction = outer.min_matches + inner.min_matches == len(literals)
            if is_conjunction and _is_leaf_with_outcome(rest, outer.otherwise.outcome):
                counts = tuple(map(sum, zip(rest.counts, outer.otherwise.counts, strict=True)))
                otherwise = Leaf(rest.outcome, counts)
                return Branch(sorted(literals), len(literals), inner.fired, otherwise)
    return branch


def _is_leaf_with_outcome(node: Leaf | Branch, outcome: int) -> TypeGuard[Leaf]:
    return isinstance(node, Leaf) and node.outcome == outcome


def _to_row_set(mask: Booleans) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
