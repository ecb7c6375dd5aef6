"""The HTML report of a stored run."""

from collections.abc import Mapping
from typing import Any

from formulant.models.protocol import Result
from formulant.models.selection import drop_cell_notes
from formulant.registry import get_kind
from formulant.report.html import HtmlRenderer
from formulant.report.text import Spell
from formulant.runs import Manifest, RunDirectory
from formulant.tables.names import format_count


def make_html_renderer(
    directory: RunDirectory, result: Result, spell: Spell = str, *, include_data: bool = True
) -> HtmlRenderer:
    manifest = directory.manifest
    result = result if include_data else drop_cell_notes(result)
    report = get_kind(manifest.kind).get_report_type()(result, directory, include_data)
    return HtmlRenderer(report, _describe_provenance(manifest), spell)


def _describe_provenance(manifest: Manifest) -> dict[str, str]:
    provenance = manifest.provenance
    settings = format_settings(provenance.settings)
    return {
        "Data": provenance.data or "given from Python",
        "SHA-256": provenance.sha256 or "not recorded",
        "Settings": "\n".join(map(": ".join, settings.items())) or "the defaults",
        "Seed": "not recorded" if provenance.seed is None else str(provenance.seed),
        "Created": manifest.created.replace("T", " ").replace("+00:00", " UTC"),
        "Version": f"Formulant {manifest.version}",
    }


def format_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Return the text of each option that was set, except the seed."""
    texts: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            texts |= format_settings(value, f"{prefix}{name}.")
        elif name == "ignore" and value:  # even the name of an ignored column stays out
            texts[name] = format_count(len(value), "column")
        elif name != "seed" and value not in (None, []):
            items = value if isinstance(value, list) else [value]
            texts[prefix + name] = ", ".join(map(str, items))
    return texts
