import pytest

from formulant import Formula
from formulant.errors import InputError
from formulant.symbolic.units import infer_unit, parse_unit

UNITS = {"x": parse_unit("km"), "t": parse_unit("h"), "m": parse_unit("g")}


@pytest.mark.parametrize(
    ("formula", "unit"),
    [
        ("m*D(x, t, 2)", "N"),
        ("m*(x/t)^2/2", "J"),
        ("sqrt(x) + 1", "m^(1/2)"),
        ("1/delay(t, 1)", "Hz"),
        ("m/fill(x, 3)^3", "µg/L"),
        ("x/t/t", "m/s²"),
        ("log(x)*(t > 1)", "%"),
        ("x/x", "pH"),
    ],
)
def test_inferred_unit_matches_pint(formula, unit):
    assert (
        infer_unit(Formula.parse(formula).expression, UNITS).tolist() == parse_unit(unit).tolist()
    )


def test_unknown_unit_is_none_and_mismatch_raises():
    assert infer_unit(Formula.parse("x*other").expression, UNITS) is None
    with pytest.raises(InputError, match="differ in their units"):
        infer_unit(Formula.parse("x + t").expression, UNITS)


@pytest.mark.parametrize("text", ["9^9^9^9", "m^9^9^9", "(m^9)^9", "m/", "((", "m" * 500, "3 m"])
def test_invalid_unit_is_rejected(text):
    with pytest.raises(InputError, match="is not a unit"):
        parse_unit(text)
