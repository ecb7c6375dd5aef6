"""The rows of a table: the grid, the scatter plot, and excluding rows in either."""

from contextlib import suppress

import numpy as np
from starlette.responses import Response

from formulant.arrays import Booleans
from formulant.config.common import ReadConfig
from formulant.config.parsers import parse_names
from formulant.errors import InputError
from formulant.tables import Table
from formulant.tables.conditions import RowCondition
from formulant.tables.row_ranges import format_row_ranges, match_row_ranges
from formulant.workbench.forms import Form, get_integer, get_value, parse_read_config
from formulant.workbench.grid import build_page
from formulant.workbench.site import Site, encode_response

# A longer list of rows would not fit a command line, so a condition describes the box.
_MAX_RANGE_COUNT = 300


class DataRoutes:
    """All rows are shown. Those that the form leaves out are marked."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def get_rows(self, form: Form, name: str) -> Response:
        table = self._read_table(form, name)
        marks = _mark_rows(table, form)
        left_out_count = int(np.count_nonzero(marks["excluded"] | marks["filtered"]))
        return encode_response(**build_page(table, form, marks), left_out_count=left_out_count)

    def get_scatter_plot(self, form: Form, name: str) -> Response:
        from formulant.workbench.scatter import Axis, build_scatter_plot  # Plotly is slow to load

        table = self._read_table(form, name)
        x, y = (Axis.from_column(table, get_value(form, axis)) for axis in "xy")
        marks = _mark_rows(table, form)
        is_left_out = marks["excluded"] | marks["filtered"]
        return encode_response(**build_scatter_plot(table, x, y, is_left_out))

    def exclude_rows(self, form: Form, name: str) -> Response:
        """Return new texts of the filter fields: with `row` toggled, or with a box excluded."""
        from formulant.workbench.scatter import Axis

        table = self._read_table(form, name)
        try:
            is_excluded = match_row_ranges(parse_read_config(form).exclude_rows, table.row_numbers)
        except InputError as error:
            return self._site.reject_form(error, ReadConfig, form)
        if "row" in form:
            is_excluded ^= table.row_numbers == get_integer(form, "row")
            return _encode_exclusions(table, is_excluded)
        axes = {key: Axis.from_column(table, get_value(form, key)) for key in "xy"}
        is_inside = np.ones(len(table), bool)
        for key, axis in axes.items():
            is_inside &= axis.match_range((get_value(form, f"{key}0"), get_value(form, f"{key}1")))
        if np.count_nonzero(np.diff(is_inside)) <= 2 * _MAX_RANGE_COUNT:
            return _encode_exclusions(table, is_excluded | is_inside)
        outside = " or ".join(axis.format_outside_condition(is_inside) for axis in axes.values())
        where = get_value(form, "where")
        return encode_response(fields={"where": f"({where}) and ({outside})" if where else outside})

    def _read_table(self, form: Form, name: str) -> Table:
        return self._site.workspace.read_table(name, parse_read_config(form, is_filtered=False))


def _encode_exclusions(table: Table, is_excluded: Booleans) -> Response:
    ranges = format_row_ranges(table.row_numbers[is_excluded])
    return encode_response(fields={"exclude-rows": ",".join(ranges)})


def _mark_rows(table: Table, form: Form) -> dict[str, Booleans]:
    """Mask the rows that `exclude_rows` lists, and those that fail `where`."""
    excluded = filtered = np.zeros(len(table), bool)
    # A half-typed field marks nothing. The form's validation reports it.
    with suppress(ValueError):
        excluded = match_row_ranges(parse_names(get_value(form, "exclude-rows")), table.row_numbers)
    if where := get_value(form, "where"):
        with suppress(InputError):
            filtered = ~RowCondition(where, table.names).compute_mask(table)
    return {"excluded": excluded, "filtered": filtered}
