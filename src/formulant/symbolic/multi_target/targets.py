"""The options of each target of a run with several."""

from contextlib import suppress
from dataclasses import replace

from formulant.errors import InputError
from formulant.execution.budget import make_budget
from formulant.formula.names import match_names
from formulant.formula.parser import Parser
from formulant.formula.parsing import parse_definitions, split_definitions
from formulant.formula.printing import to_bare_text, to_text
from formulant.formula.relation import Relation
from formulant.symbolic.config import RelationConfig
from formulant.tables import Table
from formulant.tables.inputs import find_leaking_columns

_MAX_TARGET_COUNT = 100


def has_several_targets(table: Table, config: RelationConfig) -> bool:
    """Whether a comma follows the first expression. Other mistakes are reported later."""
    if "," in config.relation and not match_names(config.relation, table.names):
        with suppress(InputError):
            parser = _create_parser(table, config)
            parser.parse_expression()
            return parser.accept_symbol(",")
    return False


def split_config[Config: RelationConfig](table: Table, config: Config) -> dict[str, Config]:
    """Return each target's config, with its part of the budget and no other target as an input."""
    parser = _create_parser(table, config)
    lefts = [parser.parse_expression()]
    while parser.accept_symbol(","):
        lefts.append(parser.parse_expression())
    if len(lefts) > _MAX_TARGET_COUNT:
        raise InputError(f"A run takes at most {_MAX_TARGET_COUNT} targets, got {len(lefts)}.")
    # The right side is parsed with each target, since it may name parameters and lags.
    right = config.relation[parser.position :]
    relations = [Relation.parse(to_text(left), table.names) for left in lefts]
    leaking = [find_leaking_columns(relation, ()) for relation in relations]
    budget = make_budget(config.time, config.work).split(len(lefts))
    configs = {}
    for relation, target_columns in zip(relations, leaking, strict=True):
        if (name := _get_output_name(relation)) in configs:
            raise InputError(f"The targets must differ, but {name!r} occurs twice.")
        # A right side names the inputs itself.
        others = [] if right.startswith("=") else sorted(set().union(*leaking) - target_columns)
        configs[name] = replace(
            config,
            relation=f"{to_bare_text(relation.left)} {right}".strip(),
            ignore=(*config.ignore, *others),
            time=budget.seconds,
            work=budget.work,
        )
    return configs


def _create_parser(table: Table, config: RelationConfig) -> Parser:
    known = parse_definitions(config.define)
    text, definitions = split_definitions(config.relation, table.names, known)
    return Parser(text, table.names, definitions=definitions)


def _get_output_name(relation: Relation) -> str:
    """Return what the model predicts: the column, if the left side can be solved for it."""
    is_solvable = relation.solve(relation.left) is not None
    return relation.target if is_solvable else to_bare_text(relation.left)
