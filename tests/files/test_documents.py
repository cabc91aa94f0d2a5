import gzip
from datetime import date, datetime
from decimal import Decimal

import pytest
from support.sheets import fill, read

from project.errors import RunError
from project.files import describe
from project.files.formats import documents

ONE, TWO = '{"n": 1, "name": "Zoë"}', '{"n": 2, "name": "José"}'
ARRAY, LINES = f"[{ONE},\n{TWO}]", f"{ONE}\n\n{TWO}\n"


def nested(depth):
    return '{"a": ' * depth + '"[{"' + "}" * depth


def test_limits_leave_the_largest_value_and_the_deepest_record(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_VALUE", 1000)
    for text in f"[{nested(100)}]", f'{{"data": [{nested(100)}]}}', f'[{{"a": "{"x" * 1000}"}}]':
        assert read(tmp_path, text, "a.json")["names"] == ["a"]
    with pytest.raises(RunError, match="line 2: has a value longer than the limit"):
        read(tmp_path, f'[\n{{"a": "{"x" * 1001}"}}]', "a.json")


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.json", ARRAY, {}),
        ("a.json", ARRAY.encode("utf-8-sig"), {}),
        ("a.json", ARRAY.encode("utf-16"), {}),
        ("a.json", LINES, {}),
        ("a.jsonl", LINES, {}),
        ("a.ndjson.gz", gzip.compress(LINES.encode()), {}),
        ("a.json", f'{{"status": "ok", "errors": [], "data": {{"items": {ARRAY}}}}}', {}),
        ("a.json", f'{{"shop": 1, "a": {{"b": {ARRAY}}}}}', {"records": "a.b"}),
    ],
    ids=range(8),
)
def test_forms(tmp_path, name, content, settings):
    assert read(tmp_path, content, name, **settings)["values"] == [(1, "Zoë"), (2, "José")]


def test_values(tmp_path):
    text = """[{"sum": 0.10, "big": 123456789012345678901234, "zip": "10115",
                "day": "13/04/2024", "at": "2024-06-01T23:30:00", "nan": NaN}]"""
    moment = datetime(2024, 6, 1, 23, 30)
    assert read(tmp_path, text, "a.json")["values"] == [
        (Decimal("0.10"), 123456789012345678901234, "10115", date(2024, 4, 13), moment, None)
    ]


def test_a_number_that_no_float_holds_stays_exact(tmp_path):
    numbers = ["1234567890123456789012345.5", "0.00000000001234567890123456789"]
    found = read(tmp_path, "".join(f'{{"a": {n}}}\n' for n in numbers), "a.jsonl")
    assert found["values"] == [(Decimal(n),) for n in numbers]


def test_text_that_only_looks_like_an_open_number_is_left_alone(tmp_path):
    assert read(tmp_path, '[{"a": "1,234"}]', "a.json")["values"] == [("1,234",)]


def test_half_an_emoji_is_passed_on(tmp_path):
    assert read(tmp_path, '[{"a": "\\ud83d"}]', "a.json")["values"] == [("\ud83d",)]


def test_a_record_is_not_taken_for_a_wrapper(tmp_path):
    found = read(tmp_path, f'{{"order": 7, "lines": {ARRAY}}}', "a.json")
    assert found["rows"][0]["order"] == 7
    assert "`records: lines`" in found["notes"][0]


def test_several_lists(tmp_path):
    path = fill(tmp_path, {"db.json": f'{{"films": {ARRAY}, "people": [{ONE}]}}'})
    assert {t["table"]: len(t["rows"]) for t in describe(path)} == {"db_films": 2, "db_people": 1}
    assert len(describe(path, {"people": {"glob": "db.json"}})[0]["rows"]) == 1
    with pytest.raises(RunError, match=r"several tables.*\n.*`records: films`"):
        describe(path, {"other": {"glob": "db.json"}})


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.json", ARRAY[:-1], {}, "line 2: .*cut short"),
        ("a.jsonl", f"{ONE}\n{TWO[:9]}\n{ONE}", {}, "line 2: is not valid JSON"),
        ("a.json", "id,name\n1,a\n", {}, "line 1: is not valid JSON"),
        ("a.json", '[{"a": 1, "a": 2}]', {}, "the key 'a' twice"),
        ("a.json", '{"error": "busy"}', {"records": "data"}, "has no 'data'"),
        ("a.json", "[\n" + "[" * 100_000, {}, "line 2: is nested deeper than the limit of 100"),
        ("a.jsonl", f"{ONE}\n{nested(101)}", {}, "line 2: is nested deeper"),
        ("a.json", f'[{ONE},\n{{"a": {"9" * 5000}}}]', {}, "line 2: has a number past"),
        ("a.json", '[{"a": 1e300},\n{"a": 1e400}]', {}, "line 2: has a number past"),
        ("a.parquet", "id,name\n1,a\n", {}, "cannot be read as Parquet"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named(tmp_path, name, content, settings, message):
    with pytest.raises(RunError, match=f"^{name}.*{message}"):
        read(tmp_path, content, name, **settings)
