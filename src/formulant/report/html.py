"""Reports as HTML: a self-contained file, and fragments for the workbench and notebooks."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import msgspec
from markupsafe import Markup

from formulant.formula.printing import to_text
from formulant.models.protocol import Result
from formulant.models.text import format_readable
from formulant.report.base import Report
from formulant.report.blocks import Block, Graphics, Paragraph, Section, TableBlock
from formulant.report.text import Spell
from formulant.report.typeset import typeset_equation

if TYPE_CHECKING:
    import plotly.graph_objects as go

ASSETS = {
    "plotly.js": Path(str(files("plotly") / "package_data" / "plotly.min.js")),
    **{path.name: path for path in (Path(__file__).parent / "static").iterdir()},
}
# Nothing may be fetched. Plotly sets styles and saves pictures; models are imported from blobs.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; base-uri 'none'; style-src 'self' 'unsafe-inline'; img-src data: blob:"
)
# With Plotly's 5 MB, this keeps a report under 10 MB however long its front is.
_MAX_VIEW_CHARACTERS = 3_500_000


@dataclass(frozen=True)
class HtmlRenderer:
    report: Report[Any]
    provenance: Mapping[str, str] = field(default_factory=dict)
    spell: Spell = str

    def render_file(self) -> str:
        """Render one file that works offline, with every model of the front in it."""
        scripts = [_read_asset(name) for name in ("plotly.js", "page.js", "what-if.js")]
        digests = (b64encode(sha256(script.encode()).digest()).decode() for script in scripts)
        script_sources = " ".join(f"'sha256-{digest}'" for digest in digests)
        body = self.render_body()
        return render_template(
            "report.html",
            title=self.report.title,
            body=body,
            others=list(self._render_other_views(_MAX_VIEW_CHARACTERS - len(body))),
            styles=[_read_asset(name) for name in ("base.css", "blocks.css", "print.css")],
            scripts=scripts,
            policy=f"{CONTENT_SECURITY_POLICY}; script-src blob: {script_sources}",
        )

    def render_body(self, *, is_live: bool = False) -> Markup:
        """A run that `is_live` shows no details, and its front cannot be picked from."""
        result = self.report.result
        return render_template(
            "body.html",
            answer=_expand_blocks(self.report.build_answer(result), self.spell),
            front=self.report.front,
            details=[] if is_live else self._build_details(result),
            provenance={} if is_live else self.provenance,
            live=is_live,
        )

    def render_view(self, result: Result, details: list[Section] | None = None) -> Markup:
        """Render what replaces the answer and the details when another model is picked."""
        return render_template(
            "view.html",
            answer=_expand_blocks(self.report.build_answer(result), self.spell),
            details=self._build_details(result) if details is None else details,
        )

    def _render_other_views(self, remaining_characters: int) -> Iterator[tuple[int, Markup]]:
        if (front := self.report.front) is None:
            return
        for size in sorted(front.sizes, key=lambda size: abs(size - front.chosen))[1:]:
            result = self.report.result.pick(size)
            view = self.render_view(result) if remaining_characters > 0 else Markup()
            remaining_characters -= len(view)
            if remaining_characters <= 0:
                hint = self.spell(f"For its figures, write the report again with `pick={size}`.")
                view = self.render_view(result, [Section("Details", [Paragraph(hint, "aside")])])
            yield size, view

    def _build_details(self, result: Result) -> list[Section]:
        sections = self.report.build_details(result)
        expanded = (
            Section(section.title, _expand_blocks(section.blocks, self.spell))
            for section in sections
        )
        return [section for section in expanded if section.blocks]


def render_card(report: Report[Any]) -> str:
    """Render the answer alone, with no script, for a notebook."""
    answer = [block for block in report.build_answer(report.result) if type(block) is not Graphics]
    return render_template("card.html", answer=answer, style=_read_asset("blocks.css"))


def render_blocks(blocks: Iterable[Block], spell: Spell = str) -> Markup:
    return render_template("fragment.html", blocks=_expand_blocks(blocks, spell))


def render_template(template: str, package: str = "formulant.report", /, **values: Any) -> Markup:
    return Markup(_create_environment(package).get_template(template).render(values))


def _expand_blocks(blocks: Iterable[Block], spell: Spell) -> list[Block]:
    """Build the graphics, and spell the options."""
    expanded: list[Block] = []
    for block in blocks:
        match block:
            case Graphics(build):
                expanded += _expand_blocks(build(), spell)
            case Paragraph():
                expanded.append(replace(block, text=spell(block.text)))
            case TableBlock():
                expanded.append(replace(block, caption=spell(block.caption)))
            case _:
                expanded.append(block)
    return expanded


def _split_figure(figure: go.Figure) -> dict[str, Any]:
    """Move the title and the subtitle from the figure to its caption, where they can wrap."""
    plot = msgspec.json.decode(figure.to_json())
    heading = plot["layout"].pop("title")
    title, note = (html.unescape(part["text"]) for part in (heading, heading["subtitle"]))
    return {"title": title, "note": note, "height": plot["layout"].pop("height", 0), "plot": plot}


def _insert_break_points(code: str) -> Markup:
    """Allow a line break after `*` or `/`, which keeps names and numbers intact."""
    return Markup("<wbr>").join(re.split(r"(?<=[*/])", code))


def _dump_json(value: object, **_: object) -> str:
    return msgspec.json.encode(value).decode()


@cache
def _read_asset(name: str) -> Markup:
    return Markup(ASSETS[name].read_text(encoding="utf-8"))


@cache
def _create_environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "breakable": _insert_break_points,
        "figure": format_readable,
        "plot": _split_figure,
        "text": to_text,
    }
    environment.globals["typeset_equation"] = typeset_equation
    # `tojson` then escapes `<`, so that no data can end the script element that holds it.
    environment.policies["json.dumps_function"] = _dump_json
    return environment
