import numpy as np
import pytest

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables import read_chunks, read_table

ROWS = ["north,1.5,1200", "south,-2.25,3400", "north,3,5600", "east,0.125,7800"]
BODY = "\n".join(ROWS) + "\n"
CLEAN = "site,T (°C),flow\n" + BODY
EXPECTED = {
    "site": ["north", "south", "north", "east"],
    "T (°C)": [1.5, -2.25, 3, 0.125],
    "flow": [1200, 3400, 5600, 7800],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": 'site  "T (°C)" flow\n' + BODY.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("200", ".200").replace("400", ".400"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "separator hint": "sep=;\n" + EUROPEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Lake survey, spring\n\n" + CLEAN,
    "padded title": "Lake survey,,\n,,\n" + CLEAN,
    "metadata": "Probe,XR7,\nDate,2024-01-31,\n" + CLEAN,
    "wide metadata": "Probe,XR7,old\nDate,2024-01-31,noon\n\n" + CLEAN,
    "comments": "# one, two\n" + CLEAN.replace("east", "# late\neast"),
    "commented header": "# " + CLEAN,
    "group names": "Place,Values,\n" + CLEAN,
    "units": CLEAN.replace("flow\n", "flow\n,°C,L/s\n"),
    "totals": CLEAN + "Total,2.375,18000\n",
    "empty rows": CLEAN.replace("south", "\n  \n,,\nsouth") + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("00\n", "00,\n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",1.5", ', "1.5"'),
    "letter case": CLEAN.replace("north,3", "NORTH ,3"),
    "typographic minus": CLEAN.replace("-", "−"),
    "accounting parentheses": CLEAN.replace("-2.25", "(2.25)"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_reads_like_the_clean_file(read_columns, variant):
    assert read_columns(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", {"x0": [1, 3], "x1": [2, 4]}),
        ("# t y\n1 2\n3 4\n", {"t": [1, 3], "y": [2, 4]}),
        ("y\n1,5\n2,25\n", {"y": [1.5, 2.25]}),
        ("wind speed\n1\n2\n", {"wind speed": [1, 2]}),
        ("name\nvan Dyck\nde Witt\n", {"name": ["van Dyck", "de Witt"]}),
        ("a;b\n1,234;2\n5,678;3\n", {"a": [1.234, 5.678], "b": [2, 3]}),
        ("x,x,\n1,2,3\n", {"x": [1], "x_2": [2], "unnamed_3": [3]}),
        (",a\nr,u\ns,v\n", {"unnamed_1": ["r", "s"], "a": ["u", "v"]}),
        ("# Sales,,\nname,2020,2021\na,1,2\n", {"name": ["a"], "2020": [1], "2021": [2]}),
        ("name,2020,2021\na,1,2\n", {"name": ["a"], "2020": [1], "2021": [2]}),
        ('a,b\n"x\ny",1\n5" nail,2\n', {"a": ["x y", '5" nail'], "b": [1, 2]}),
        (
            "a,b\nlow,1\nhigh,9\nlow,2\naverage,7\n",
            {"a": ["low", "high", "low", "average"], "b": [1, 9, 2, 7]},
        ),
    ],
)
def test_small_file_layouts(read_columns, text, expected):
    assert read_columns(text) == expected


DATA = np.round(np.random.default_rng(0).uniform(1, 9, (12, 3)), 2)
# Each case has the lines above the data, the separator and the expected names.
PREAMBLES = {
    "key-value pairs": ("Device,Cary\nUser,Kim\nBand,2 nm\nnm,Abs", ",", ["nm", "Abs"]),
    "one key-value pair": ("Device,Cary\nt,V", ",", ["t", "V"]),
    "numeric metadata": ("Scans,4\nGain,10\nt,signal", ",", ["t", "signal"]),
    "metadata and units": ("Device;Cary\nUser;Kim\nt;U\ns;mV", ";", ["t", "U"]),
    "metadata of the table's width": ("Device,Cary,old\nUser,Kim,lab\nu,v,w", ",", list("uvw")),
    "long metadata": ("".join(f"Key{i}: on\n" for i in range(18)) + "u\tv", "\t", ["u", "v"]),
    "sections": ("[Header]\nName,run\n\n[Data]\nu,v", ",", ["u", "v"]),
    "logger": (
        '"TOA5","Mast","CR6","77"\n"u","v","w"\n"m/s","m/s",""\n"Avg","Max","Std"',
        ",",
        list("uvw"),
    ),
    "unknown unit": ("depth,catch\nm,fish per net", ",", ["depth", "catch"]),
    "dimensionless unit": ("u,v,w\nm,1,kg", ",", list("uvw")),
    "name like a missing value": ("Na,Cl\nmg/L,mg/L", ",", ["Na", "Cl"]),
    "ruler": ("u v\n----- -----", " ", ["u", "v"]),
    "commented names and units": ("#GST PRES ATMP\n#m/s hPa degC", " ", ["GST", "PRES", "ATMP"]),
    "commented title and names": ("# second run\n# u v\n# ----", " ", ["u", "v"]),
    "aligned names": ("% Model: a.mph\n% r     p (Pa) @ t=0", "     ", ["r", "p (Pa) @ t=0"]),
    "names with units": ("# t [s] U [mV]", " ", ["t [s]", "U [mV]"]),
    "percent comments": ("% Model,a.mph\n% Nodes,12\n% r,z,p (Pa)", ",", ["r", "z", "p (Pa)"]),
    "slash comments": ("// exported\n// u,v", ",", ["u", "v"]),
    "names with a percent sign": ("%N,%C", ",", ["%N", "%C"]),
    "number sign as a name": ("#,u", ",", ["#", "u"]),
    "numeric names": ("Spectra\n\nt,400,410", ",", ["t", "400", "410"]),
}


@pytest.mark.parametrize("case", PREAMBLES)
def test_header_is_found_in_the_preamble(read_columns, case):
    preamble, separator, names = PREAMBLES[case]
    data = DATA[:, : len(names)]
    lines = [preamble, *(separator.join(map(str, row)) for row in data)]
    assert read_columns("\n".join(lines)) == dict(zip(names, data.T.tolist(), strict=True))


@pytest.mark.parametrize("metadata", ["User,Kim\nBand,2 nm", "User,Kim\nScans,4\nMode,fast"])
def test_metadata_above_a_label_column(read_columns, metadata):
    columns = read_columns(f"{metadata}\nsample,mass\nP,1\nQ,2\nR,3\nS,4\nU,5\n")
    assert columns == {"sample": list("PQRSU"), "mass": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize(
    "text",
    [
        "site,x\nA,lost\nA,1\nB,2\nB,3\n",
        "site,x\nA,1\nB,lost\nC,2\nD,3\nE,4\n",
        "site,x\nA,\nB,lost\nC,2\nD,3\nE,4\n",
        "site,x\nA,lost\nB,lost\nC,2\nD,3\nE,4\n",
        "site,x,y\nA,NA,NA\nB,1,2\nC,2,3\nD,3,4\n",
        "site,x\nA,1\nsite,x\nC,2\nD,3\nE,4\n",
        "x\nlost\n1\n2\n3\n4\n",
    ],
)
def test_rows_with_text_in_a_numeric_column_are_data(read_columns, text):
    header, *lines = text.splitlines()
    columns = read_columns(text)
    assert list(columns) == header.split(",")
    assert len(columns["x"]) == len(lines)


def test_first_row_with_a_recurring_label_is_data(read_columns):
    assert read_columns("a,1.5\nb,2\na,3\n") == {"x0": ["a", "b", "a"], "x1": [1.5, 2, 3]}


@pytest.mark.parametrize(
    "text",
    [
        '"u" "kind"\n"7" 1.5 "a b"\n"9" 2 "c"\n',
        '"u","kind"\n"7",1.5,"a b"\n"9",2,"c"\n',
        "u\tkind\n7\t1.5\ta b\n9\t2\tc\n",
    ],
)
def test_row_names_without_a_header_cell(read_columns, text):
    assert read_columns(text) == {"unnamed_1": [7, 9], "u": [1.5, 2], "kind": ["a b", "c"]}


def test_unquoted_decimal_commas_are_not_row_names(read_columns):
    with pytest.raises(InputError, match="Line 2 has 3 cells"):
        read_columns("x,y\n1,2,5\n2,3,25\n")


def test_header_row_overrides_the_detection(read_columns):
    assert read_columns("u,v\n\n10,20\n1,2\n", header_row=3) == {"10": [1], "20": [2]}
    assert read_columns("a; b; c\n" * 2_000 + "# u,v\n1,2\n", header_row=2_001) == {
        "u": [1],
        "v": [2],
    }
    for header_row in (2, 9):
        with pytest.raises(InputError, match="`header_row` must be"):
            read_columns("u,v\n\n1,2\n", header_row=header_row)


@pytest.mark.parametrize("separator", ",; ")
def test_commented_rows_are_skipped_in_a_numeric_column(write_file, separator):
    text = "x,y\n#0,9\n1,2\n#N/A,3\n#5,9\n# 6,9\n#DIV/0!,4\n7,5\n8,6\n9,7\n"
    path = write_file(text.replace(",", separator))
    table = read_table(path)
    assert table["y"].tolist() == [2, 3, 4, 5, 6, 7]
    assert "Skipped 3 comment lines." in table.notes
    (chunk,) = read_chunks(path, table.build_schema(["y"]), config=ReadConfig())
    assert chunk["y"].tolist() == table["y"].tolist()


@pytest.mark.parametrize("labels", [["#1", "#2", "#3"], ["#f00", "red", "# 2", "blue"]])
def test_number_sign_starts_a_label_in_a_text_column(read_columns, labels):
    text = "key,y\n" + "".join(f"{label},1\n" for label in labels)
    assert read_columns(text)["key"] == labels
    assert read_columns(text.replace(",y", "").replace(",1", ""))["key"] == labels
