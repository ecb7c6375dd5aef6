import pytest

from formulant.runs.commands import quote_for_cmd


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\runs\a.run", r"C:\runs\a.run"),
        ("y=a*x^2", '"y=a*x^2"'),
        ("x>1&z<2", '"x>1&z<2"'),
        ("", '""'),
        ('site == "A&B"', '"site == ""A&B"""'),
        ("my runs\\", '"my runs\\\\"'),
        ("a %PATH%", '"a "^%PATH^%'),
    ],
)
def test_operators_of_cmd_are_quoted(argument, expected):
    assert quote_for_cmd(argument) == expected
