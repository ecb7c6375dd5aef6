"""The stored parameters of a formula, with their uncertainty."""

from collections import defaultdict

import msgspec

from formulant.formula.expression import Expression, Number, merge_signs, substitute_parameters
from formulant.formula.lookups import make_lookup
from formulant.formula.parsing import parse_template


class ParameterEstimate(msgspec.Struct, frozen=True, gc=False):
    """The estimate of a parameter or of a derived quantity.

    Attributes
    ----------
    name : str
    group : str or None
        The label of the group under `by`. None without groups, and for a shared parameter.
    value : float or None
        None only for a derived quantity that is undefined at the fitted parameters.
    standard_error : float or None
        The classical standard error. None if the data do not determine the quantity.
    lower, upper : float or None
        The limits of the confidence interval. None on a side where the data set no limit.
    """

    name: str
    group: str | None
    value: float | None
    standard_error: float | None = None
    lower: float | None = None
    upper: float | None = None


class Parametrization(msgspec.Struct, frozen=True, omit_defaults=True):
    """A right side as a function of its parameters."""

    template: str
    """The right side without its link, with parameters in place of the fitted numbers."""
    names: tuple[str, ...]
    population: tuple[float, ...]
    """The value of each name. Under `by`, that which applies to a new group."""
    by: str | None = None
    shared: tuple[str, ...] = ()
    estimates: tuple[ParameterEstimate, ...] = ()
    """Not of the constants inside the functions that a search found, unless they are by group."""
    derived: tuple[ParameterEstimate, ...] = ()
    level: float = 0.95
    aic: float | None = None
    warnings: tuple[str, ...] = ()
    """On convergence, active bounds and identifiability."""

    @property
    def expression(self) -> Expression:
        return parse_template(self.template, self.names)

    def get_values(self) -> dict[str, Expression]:
        """Return each parameter as a number, or as a lookup of its group."""
        groups: dict[str, dict[str, float]] = defaultdict(dict)
        for item in self.estimates:
            if item.group is not None and item.value is not None:
                groups[item.name][item.group] = item.value
        return {
            name: make_lookup(self.by, groups[name], groups[name].values(), value)
            if self.by and name in groups
            else Number(value, name)
            for name, value in zip(self.names, self.population, strict=True)
        }

    def bind_values(self) -> Expression:
        """Return the right side, in which each number knows the parameter that it stands for."""
        return merge_signs(substitute_parameters(self.expression, self.get_values()))
