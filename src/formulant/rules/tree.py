"""Rules with exceptions and alternatives: their evaluation and their text."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from formulant.arrays import Booleans, Integers
from formulant.formula.expression import Expression, make_call
from formulant.models.protocol import Predictions
from formulant.rules.conditions import Condition
from formulant.tables import Table
from formulant.tables.names import format_count

MISSING_VALUE_NOTE = 'A condition on a missing value is false unless it says "or missing".'


def format_coverage(covered_count: int, correct_count: int, row_count: int) -> str:
    coverage = f"{format_count(covered_count, 'row')}, {covered_count / row_count:.0%}"
    return f"covers {coverage}; precision {correct_count / covered_count:.0%}"


def build_rule_outputs(
    format_rules: Callable[[list[int]], list[str]], rule_indices: Integers
) -> Predictions:
    """Return the number and the text of the rule that applies to each row."""
    distinct_indices, inverse = np.unique(rule_indices, return_inverse=True)
    texts = np.array(format_rules(distinct_indices.tolist()), dtype=object)
    return {"rule_number": rule_indices + 1, "rule": texts[inverse]}


class Rule(msgspec.Struct, frozen=True, omit_defaults=True):
    """An m-of-n rule: it fires if at least `min_matches` of its `conditions` are true."""

    conditions: tuple[Condition, ...] = ()
    min_matches: int = msgspec.field(default=0, name="need")
    depth: int = 0
    """0 at the top level. A deeper rule is an exception to the last shallower rule before it."""

    def evaluate(self, table: Table) -> Booleans:
        match_counts = np.zeros(len(table), dtype=np.uint8)
        for condition in self.conditions:
            match_counts += condition.evaluate(table[condition.column])
        return match_counts >= self.min_matches

    def to_expression(self) -> Expression:
        match_count, *others = (condition.to_expression() for condition in self.conditions)
        for other in others:
            match_count = make_call("+", match_count, other)
        return make_call(">=", match_count, self.min_matches) if others else match_count

    def __str__(self) -> str:
        parts = [str(condition) for condition in self.conditions]
        if self.min_matches == len(parts):
            return " AND ".join(parts)
        if self.min_matches == 1:
            return " OR ".join(parts)
        return f"at least {self.min_matches} of ({', '.join(parts)})"


class RuleTree(msgspec.Struct, frozen=True):
    """Rules in preorder. The last is the default rule (ELSE), which has no conditions.

    Among siblings, the first rule that fires applies, unless one of its exceptions does.
    """

    rules: tuple[Rule, ...]

    @property
    def condition_count(self) -> int:
        return sum(len(rule.conditions) for rule in self.rules)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(condition.column for condition in self.iter_conditions()))

    def iter_conditions(self) -> Iterator[Condition]:
        return (condition for rule in self.rules for condition in rule.conditions)

    def find_rule_indices(self, table: Table) -> Integers:
        """Return the index of the rule that applies to each row."""
        rule_indices = np.zeros(len(table), dtype=np.int64)
        unmatched_masks = [np.ones(len(table), dtype=bool)]  # one mask for each depth
        for index, rule in enumerate(self.rules):
            fired = unmatched_masks[rule.depth] & rule.evaluate(table)
            unmatched_masks[rule.depth :] = [unmatched_masks[rule.depth] & ~fired, fired]
            rule_indices[fired] = index
        return rule_indices

    def split_rule(self, index: int, rule: Rule) -> tuple[RuleTree, int, int]:
        """Insert `rule` so that it takes some rows of the rule at `index`.

        Returns the new tree, the index of `rule` in it, and the new index of the split rule.
        """
        parent = self.rules[index]
        new_index, depth = index, 0
        if parent.conditions:
            later_indices = range(index + 1, len(self.rules))
            new_index = next(i for i in later_indices if self.rules[i].depth <= parent.depth)
            depth = parent.depth + 1
        new_rule = Rule(rule.conditions, rule.min_matches, depth)
        rules = (*self.rules[:new_index], new_rule, *self.rules[new_index:])
        return RuleTree(rules), new_index, index + (new_index == index)

    def to_expression(self, values: Sequence[Expression]) -> Expression:
        """Return an expression that selects `values[i]` where rule i applies."""
        alternatives: dict[int, Expression] = {0: values[-1]}  # the ELSE branch at each depth
        for index in reversed(range(len(self.rules) - 1)):
            rule = self.rules[index]
            if_fired = alternatives.pop(rule.depth + 1, values[index])
            otherwise = alternatives.get(rule.depth) or values[self._find_parent(index)]
            alternatives[rule.depth] = make_call("if", rule.to_expression(), if_fired, otherwise)
        return alternatives[0]

    def format_rules(self, outcomes: Sequence[str]) -> list[str]:
        """Return the text of each rule, given the text of each outcome."""
        lines = []
        for index, (rule, outcome) in enumerate(zip(self.rules, outcomes, strict=True)):
            is_first = index == 0 or self.rules[index - 1].depth < rule.depth
            if not rule.conditions:
                lines.append(f"{'ALWAYS' if is_first else 'ELSE'} {outcome}")
                continue
            keyword = "ELSE IF" if not is_first else "EXCEPT IF" if rule.depth else "IF"
            lines.append(f"{'    ' * rule.depth}{keyword} {rule} THEN {outcome}")
        return lines

    def format_tree(self, outcomes: Sequence[str], annotations: Sequence[str]) -> str:
        width = len(str(len(self.rules)))
        lines = [
            f"{number:>{width}}. {line}   [{annotation}]"
            for number, (line, annotation) in enumerate(
                zip(self.format_rules(outcomes), annotations, strict=True), start=1
            )
        ]
        return "\n".join(lines + [MISSING_VALUE_NOTE] * (self.condition_count > 0))

    def _find_parent(self, exception_index: int) -> int:
        depth = self.rules[exception_index].depth
        return max(index for index in range(exception_index) if self.rules[index].depth < depth)
