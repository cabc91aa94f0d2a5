import duckdb

from project.transform.comparison import _text


def test_an_examples_decimals_lose_their_spare_zeros_and_nothing_else_does():
    shown = {
        "12.5::decimal(38, 9)": "12.50",
        "100::decimal(38, 9)": "100.00",
        "1.2034::decimal(38, 9)": "1.2034",
        "100::decimal(9, 0)": "100",
        "'1.5000'": "1.5000",
        "null::decimal": None,
    }
    assert duckdb.sql(f"select {', '.join(map(_text, shown))}").fetchall() == [(*shown.values(),)]
