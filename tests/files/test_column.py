import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from support.sheets import read

from project.errors import RunError
from project.files import describe
from project.files.formats import delimited


def column(folder, cells, delimiter=",", **settings):
    text = f"id{delimiter}x\n" + "".join(f'{n}{delimiter}"{c}"\n' for n, c in enumerate(cells))
    found = read(folder, text, header_row=1, skip_rows=[], **settings)
    return found["columns"].get("x"), [row.get("x") for row in found["rows"]], found["notes"]


def exact(*numbers):
    return [Decimal(number) for number in numbers]


@pytest.mark.parametrize(
    ("cells", "data_type", "values"),
    [
        (["0", "-3", "9007199254740993", ""], "bigint", [0, -3, 9007199254740993, None]),
        (["9223372036854775807"], "bigint", [2**63 - 1]),
        (["9223372036854775808", "1"], "decimal", [2**63, 1]),
        (["123456789012345678901234"], "decimal", [123456789012345678901234]),
        (["0.1", "2", ".5", "+1.5"], "decimal", exact("0.1", "2", "0.5", "1.5")),
        (["0.123456789012"], "decimal", exact("0.123456789012")),
        (["1,234.50", "1,200"], "decimal", exact("1234.5", "1200")),
        (["1.234,50", "1.200"], "decimal", exact("1234.5", "1200")),
        (["1\xa0234,5", "0,125"], "decimal", exact("1234.5", "0.125")),
        (["1'234.5", "12,34,567.5"], "decimal", exact("1234.5", "1234567.5")),
        (["1,234,567", "1,000"], "bigint", [1234567, 1000]),
        (["１２．５", "－３"], "decimal", exact("12.5", "-3")),
        (["１丁目", "２"], "text", ["１丁目", "２"]),
        (["0000-01-01"], "text", ["0000-01-01"]),
        (["9999-12-31T23:59-05:00"], "text", ["9999-12-31T23:59-05:00"]),
        (["-0,125"], "decimal", exact("-0.125")),
        (["1.234"], "decimal", exact("1.234")),
        (["(5.25)", "3.5-", "−2", "(1)"], "decimal", exact("-5.25", "-3.5", "-2", "-1")),
        (["$1,234.50", "-$0.50", "$-2"], "decimal", exact("1234.5", "-0.5", "-2")),
        (["12,50 €", "3 €"], "decimal", exact("12.5", "3")),
        (["1.2345E+03", "1e-05"], "decimal", exact("1234.5", "0.00001")),
        (["1e+300", "1.5"], "double", [1e300, 1.5]),
        (["1e-300"], "double", [1e-300]),
        (["1", "n/a", "#DIV/0!", "NULL"], "bigint", [1, None, None, None]),
        (["TRUE", "false", ""], "bool", [True, False, None]),
        (["2024-03-04", "2024/3/5"], "date", [date(2024, 3, 4), date(2024, 3, 5)]),
        (["03/04/2024", "13/04/2024"], "date", [date(2024, 4, 3), date(2024, 4, 13)]),
        (["03/04/2024", "4/13/24"], "date", [date(2024, 3, 4), date(2024, 4, 13)]),
        (["04.03.24", "25.03.24"], "date", [date(2024, 3, 4), date(2024, 3, 25)]),
        (["14/03/24", "15/03/24"], "date", [date(2024, 3, 14), date(2024, 3, 15)]),
        (["01/01/2024"], "date", [date(2024, 1, 1)]),
        (["4 Mar 2024", "04-MAR-24", "March 4, 2024"], "date", [date(2024, 3, 4)] * 3),
        (["2024-06-01 23:30"], "timestamp", [datetime(2024, 6, 1, 23, 30)]),
        (["6/13/2024 1:05:09 PM"], "timestamp", [datetime(2024, 6, 13, 13, 5, 9)]),
        (["13.06.2024 01:05:09.25"], "timestamp", [datetime(2024, 6, 13, 1, 5, 9, 250000)]),
        (["2024-06-01 00:00:00.1234567"], "timestamp", [datetime(2024, 6, 1, 0, 0, 0, 123456)]),
        (
            ["2024-06-01T12:00:00+02:00", "2024-06-01T10:00Z", "2024-06-01 10:00:00 UTC"],
            "timestamp",
            [datetime(2024, 6, 1, 10, tzinfo=UTC)] * 3,
        ),
        (["23:30:00"], "time", [time(23, 30)]),
        (["", ""], None, [None, None]),
    ],
)
def test_values(tmp_path, cells, data_type, values):
    assert column(tmp_path, cells)[:2] == (data_type, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "10115"],
        ["NA"],
        ["NA", "DE", "null"],
        ["+4930123456", "4930123457"],
        ["12E3", "5"],
        ["1" * 39],
        ["1.2.3", "1.10.24"],
        ["192.168.100.200"],
        ["12-34-56", "77-88-99"],
        ["yes", "no"],
        ["12:30", "100:00:00"],
    ],
)
def test_identifiers_stay_as_typed(tmp_path, cells):
    assert column(tmp_path, cells)[:2] == ("text", cells)


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        (["1", "2", "about 3"], "about 3"),
        (["5 kg", "6 kg"], "5 kg"),
        (["$5", "€6"], "€6"),
        (["1.5", "2,5"], "2,5"),
        (["2024-02-28", "2024-02-30"], "2024-02-30"),
        (["2024-06-01 10:00", "2024-06-01 11:00", "2024-06-01 10:00Z"], "2024-06-01 10:00Z"),
    ],
)
def test_a_value_that_makes_a_column_text_is_named(tmp_path, cells, odd):
    data_type, values, [note] = column(tmp_path, cells)
    assert (data_type, values) == ("text", cells)
    assert f"line {cells.index(odd) + 2}: column 'x' is loaded as text because of '{odd}'" in note


@pytest.mark.slow
@pytest.mark.parametrize(("last", "value"), [("2.6", Decimal("2.6")), ("00501", "00501")])
def test_the_last_row_of_a_long_file_decides(tmp_path, monkeypatch, last, value):
    monkeypatch.setattr(delimited, "BLOCK", 50_000)
    assert column(tmp_path, ["7"] * 30_000 + [last], ",")[1][-2:] == [type(value)("7"), value]


@pytest.mark.parametrize(
    ("cell", "delimiter", "settings", "value"),
    [
        ("03/04/2024", ",", {"date_format": "%d/%m/%Y"}, date(2024, 4, 3)),
        ("03/04/2024", ",", {"date_format": "MM/DD/YYYY"}, date(2024, 3, 4)),
        ("04.03.24", ",", {"date_format": {"X": "%d.%m.%y"}}, date(2024, 3, 4)),
        ("24-03-04", ",", {"date_format": "%y-%m-%d"}, date(2024, 3, 4)),
        ("03/04/2024 10:00", ",", {"date_format": "%d/%m/%Y"}, datetime(2024, 4, 3, 10)),
        ("1,234", ",", {"decimal": "."}, 1234),
        ("1.234", ";", {"decimal": ","}, 1234),
        ("1,234", ";", {"decimal": ","}, Decimal("1.234")),
    ],
)
def test_an_ambiguous_value_asks_for_the_key_that_settles_it(
    tmp_path, cell, delimiter, settings, value
):
    with pytest.raises(RunError, match=f"a.csv, line 2: column 'x' has '{cell}'") as raised:
        column(tmp_path, [cell], delimiter)
    assert f"`{min(settings)}: " in raised.value.hint
    assert column(tmp_path, [cell], delimiter, **settings)[1] == [value]


def test_dates_that_contradict_each_other_or_the_setting(tmp_path):
    with pytest.raises(RunError, match=r"line 3: .*'04/13/2024', and '13/04/2024' on line 2"):
        column(tmp_path, ["13/04/2024", "04/13/2024"])
    with pytest.raises(RunError, match="line 2: column 'x' has '04/13/2024'"):
        column(tmp_path, ["04/13/2024"], date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("cells", "settings", "values"),
    [
        (["1.50", "2"], {"columns": {"x": {"data_type": "text"}}}, ["1.50", "2"]),
        (["007", "12.0"], {"columns": {"x": {"data_type": "bigint"}}}, [7, 12]),
        (["1,5"], {"columns": {"x": {"data_type": "double"}}}, [1.5]),
        (["Yes", "0"], {"columns": {"x": {"data_type": "bool"}}}, [True, False]),
        (["20240304"], {"date_format": {"x": "%Y%m%d"}}, [date(2024, 3, 4)]),
        (["45365"], {"columns": {"x": {"data_type": "date"}}}, [date(2024, 3, 14)]),
    ],
)
def test_settings_override_the_rules(tmp_path, cells, settings, values):
    assert column(tmp_path, cells, **settings)[1] == values


def test_other_columns_and_files_settle_what_one_leaves_open(tmp_path):
    files = {
        "1.csv": "Day;Qty;Unit Price\n03/04/2024;1.200;2,5\n",
        "2.csv": "UNITPRICE,qty,day\n2.5,3,13/04/2024\n",
    }
    first, second = read(tmp_path, files)["rows"]
    assert (first["day"], first["qty"]) == (date(2024, 4, 3), 1200)
    assert first["unit_price"] == second["unit_price"] == Decimal("2.5")


def test_day_numbers_are_pointed_out(tmp_path):
    assert '"data_type": "date"' in read(tmp_path, "id,Due date\n1,45365\n")["notes"][0]


def test_a_hidden_column_is_never_quoted(tmp_path):
    found = read(tmp_path, "id,born,pin\n1,03/04/1980,77\n", hash=["Born"], drop=["pin"])
    assert found["values"] == [(1, "(hashed)")]
    with pytest.raises(RunError, match="second column 'pin'"):
        read(tmp_path, "id,pin,pin\n1,2,3\n", drop=["pin"])


@pytest.mark.parametrize("seed", range(10))
def test_numbers_survive_any_spelling(tmp_path, seed):
    rng = random.Random(seed)
    group, mark = rng.choice([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")])
    values = [Decimal(rng.randrange(-(10**n), 10**n)).scaleb(-2) for n in range(1, 20)]
    cells = [f"{value:,}".translate({ord(","): group, ord("."): mark}) for value in values]
    assert column(tmp_path, cells, rng.choice(",;\t"))[1] == values


def test_a_decimal_comma_holds_only_for_files_with_the_same_separator(tmp_path):
    (tmp_path / "t1.csv").write_text("id;v\n1;2,6\n", encoding="utf-8")
    (tmp_path / "t2.csv").write_text("id;v\n2;1.234\n", encoding="utf-8")
    assert describe(str(tmp_path), {"t": {}})[0]["rows"][1]["v"] == 1234
    (tmp_path / "t2.csv").write_text("id,v\n2,1.234\n", encoding="utf-8")
    with pytest.raises(RunError, match="a fraction or thousands"):
        describe(str(tmp_path), {"t": {}})


def test_a_percentage_or_a_dollar_sign_settles_a_comma(tmp_path):
    for text, value in [
        ('pay,share\n"$61,250 ",41.10%\n', 61250),
        ('pay,share\n"$61,250",none\n', 61250),
        ('pay,share\n"61,250",41.10%\n', 61250),
        ("pay;share\n61.250 €;41,10 %\n", 61250),
        ("pay;share\n61,250;41,1%\n", Decimal("61.25")),
    ]:
        for columns in {}, {"share": {"data_type": "text"}}:
            assert read(tmp_path, text, columns=columns)["values"][0][0] == value


@pytest.mark.parametrize("code", ["007", "-07"])
def test_one_leading_zero_among_many_numbers_is_seen(tmp_path, code):
    found = read(tmp_path, "k,n\n" + "a,12\n" * 2000 + f"a,{code}\n" + "a,\n" * 3)
    assert found["values"][1999:2002] == [("a", "12"), ("a", code), ("a", None)]
