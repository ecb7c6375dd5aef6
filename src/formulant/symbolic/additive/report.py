"""The blocks that describe an additive formula."""

from collections.abc import Iterator

from formulant.formula.expression import (
    Column,
    Expression,
    Unknown,
    get_column_names,
    make_call,
    substitute,
)
from formulant.models.text import Cell
from formulant.report.blocks import Block, Equation, Paragraph, TableBlock
from formulant.report.summaries import summarize_names
from formulant.symbolic.additive.terms import format_lines, get_sums
from formulant.symbolic.classification_model import BinaryFormula, ClassificationFormula
from formulant.symbolic.model import FormulaModel
from formulant.symbolic.result import FitResult, FrontEntry
from formulant.tables.names import format_count

_MAX_LISTED_SIZE = 24
_SHRINKAGE_TEXT = (
    "It is a sum of small terms, whose coefficients were fitted together and shrunk. It describes"
    " these rows, and is no law to extrapolate."
)


def summarize_entry(entry: FrontEntry) -> str:
    """Return the number of terms and their columns, or a short formula itself."""
    assert entry.shrinkage
    if entry.size <= _MAX_LISTED_SIZE:
        return f"{'; '.join(entry.right_sides)}   (additive)"
    names = dict.fromkeys(name for right in entry.expressions for name in get_column_names(right))
    terms = format_count(len(entry.shrinkage.terms), "term")
    return f"additive: {terms} in {summarize_names(list(names))}"


def build_equations(model: FormulaModel) -> Iterator[Block]:
    """Show each sum with a term on each line."""
    sums, total = get_sums(model.right_sides), Column("f")
    if len(model.labels) > 2:
        for label, right in zip(model.labels, sums, strict=True):
            yield _build_sum_equation(Unknown("f", (Column(label),)), right)
    elif isinstance(model, BinaryFormula):
        yield Equation(model.left, make_call(model.spec.link or "logistic", total))
        yield _build_sum_equation(total, model.margin)
    elif sums[0] != (right := model.right_sides[0]):
        yield Equation(model.relation.left, substitute(right, {sums[0]: total}))
        yield _build_sum_equation(total, sums[0])
    else:
        yield _build_sum_equation(model.relation.left, sums[0])
    if isinstance(model, ClassificationFormula):
        yield Paragraph(model.describe_output(), "aside")
    yield Paragraph(_SHRINKAGE_TEXT, "aside")


def build_term_table(result: FitResult) -> TableBlock:
    """List the terms, the most important first."""
    has_classes = len(result.spec.labels) > 2
    rows: list[list[Cell]] = [
        [
            *[term["label"]] * has_classes,
            float(f"{term['importance']:.3g}"),
            term["coefficient"],
            float(f"{term['standard_error']:.2g}"),
            term["term"],
        ]
        for term in sorted(result.terms, key=lambda term: -term["importance"])
    ]
    header = [*["class"] * has_classes, "importance", "coefficient", "standard error", "term"]
    caption = (
        "The importance of a term is its standard deviation over the fitted rows, with its"
        " coefficient. Standard errors allow for the shrinkage, but not for the choice of terms."
    )
    return TableBlock(header, rows, caption, ends_in_code=True)


def _build_sum_equation(left: Expression, right: Expression) -> Equation:
    return Equation(left, right, format_lines(right))
