"""Each setting that a message offers is taken from the message, set, and gives the right rows."""

import re
from datetime import date
from decimal import Decimal

import pytest
import yaml
from support.sheets import fill, read, xlsx

from project.errors import RunError
from project.extract.settings import FILES_ONLY
from project.files import describe
from project.files.formats import delimited
from project.files.tidy import body

HEADER, TWO = "id,item,n\n", "1,pen,5\n2,ink,7\n"
ROWS = [(1, "pen", 5), (2, "ink", 7)]
SHEET = [["id", "item", "n"], *ROWS]
AS_TEXT = [("1", "pen", 5), ("2", "ink", 7)]
PEOPLE = [("Al", "Rome"), ("Bo", "Oslo")]
LISTS = '{"a": [{"n": 1}], "b": [{"n": 2}]}'


def days(*numbers):
    return [(n, date(*day)) for n, day in enumerate(numbers, 1)]


def totalled(lines):
    """A case whose lines with a star are not data."""
    cells = [line.split(",") for line in lines.split("|")]
    data = [(key, int(n)) for key, n in cells if not key.startswith("*")]
    every = [(key.lstrip("*"), int(n)) for key, n in cells]
    text = "k,n\n" + "".join(f"{key},{n}\n" for key, n in every)
    return text, [("skip_rows", data), ("skip_rows", every)]


def dated(*cells):
    return "id,day\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells, 1))


# The file, and for each setting that its message offers, in order, the key and the rows that it
# gives. A third item has the settings that were there before.
CASES = {
    "Western Excel": ("id,town\n1,Köln\n".encode("cp1252"), [("encoding", [(1, "Köln")])]),
    "short rows": (
        "id,answer,approve,reject\n1,x\n2,y,true\n3,z,true,false\n",
        [
            ("null_padding", [(1, "x", None, None), (2, "y", True, None), (3, "z", True, False)]),
            ("skip_rows", [(3, "z", True, False)]),
        ],
    ),
    "one short row": (
        "id,answer,approve,reject\n1,x\n",
        [("null_padding", [(1, "x")]), ("skip_rows", [])],
    ),
    "too many short rows to list": (
        HEADER + TWO + "3,pad\n" * 60,
        [("null_padding", ROWS + [(3, "pad", None)] * 60)],
    ),
    "a long row": (HEADER + "1,pen,5\n9,a,b,c\n2,ink,7\n", [("skip_rows", ROWS)]),
    "a long row beside skipped ones": (
        HEADER + "x,y,z\n1,pen,5\n9,a,b,c\n2,ink,7\nend,,\n",
        [("skip_rows", ROWS)],
        {"skip_rows": [2, -1]},
    ),
    "one column with a comma": (
        "name\nAl\nBo\nCy\nSmith, Jo\nDi\nEd\n",
        [
            ("delimiter", [("Al",), ("Bo",), ("Cy",), ("Smith, Jo",), ("Di",), ("Ed",)]),
            ("skip_rows", [("Al",), ("Bo",), ("Cy",), ("Di",), ("Ed",)]),
        ],
    ),
    "backslashes": (
        'id,item\n1,"a \\"big\\" box"\n2,C:\\temp\n3,"C:\\\\dir\\\\"\n4,"5\\""\n',
        [("escape", [(1, 'a "big" box'), (2, "C:\\temp"), (3, "C:\\dir\\"), (4, '5"')])],
    ),
    "backslashes among tabs": (
        'id\titem\n1\t"a \\"big\\" box"\n',
        [("escape", [(1, 'a "big" box')])],
    ),
    "a backslash before a comma": (
        'id,item\n1,pen\n2,"5\\", red"\n',
        [("escape", [(1, "pen"), (2, '5", red')]), ("skip_rows", [(1, "pen")])],
    ),
    "a source line": (
        "wave,pct\n400,1\n410,2\nSource: own survey\n",
        [
            ("skip_rows", [(400, 1), (410, 2)]),
            ("skip_rows", [("400", 1), ("410", 2), ("Source: own survey", None)]),
        ],
    ),
    "a source line under words": (
        "name,town\nAl,Rome\nBo,Oslo\nSource: us\nNot for sale\n",
        [
            ("skip_rows", PEOPLE),
            ("skip_rows", [*PEOPLE, ("Source: us", None), ("Not for sale", None)]),
        ],
    ),
    "a source line with commas": (
        "name,town\nAl,Rome\nBo,Oslo\nSource: Al, Bo, Cy\n",
        [("skip_rows", PEOPLE)],
    ),
    "a footnote": (
        HEADER + TWO + "Our own books,,\n",
        [("skip_rows", ROWS), ("skip_rows", [*AS_TEXT, ("Our own books", None, None)])],
    ),
    "units, a total and a footnote": (
        HEADER + ",,EUR\n" + TWO + "Total,,12\n\nSource: us\n",
        [("skip_rows", ROWS), ("skip_rows", [*AS_TEXT, ("Source: us", None, None)])],
    ),
    "a second header and a total": (
        HEADER + "Nr,Ware,Menge\n" + TWO * 3 + "Total,,36\n",
        [
            ("skip_rows", ROWS * 3),
            ("header_row", ROWS * 3),
            ("skip_rows", [("Nr", "Ware", "Menge"), *[("1", "pen", "5"), ("2", "ink", "7")] * 3]),
        ],
    ),
    "subtotals": totalled("a,1|*A Total,1|b,2|c,4|*B Total,6|*Grand Total,7"),
    "a firm named Total, and a total": totalled("BP,10|Total,3|Shell,20|*Sum,30"),
    "a total and an average": totalled("a,2|b,4|*Total,6|*Average,3"),
    **{
        f"a second table in a {kind}": (
            content,
            [
                ("header_row", [("pad", 3), ("tape", 4)]),
                ("skip_rows", ROWS),
                (
                    "skip_rows",
                    [*AS_TEXT, ("item", "left", None), ("pad", "3", None), ("tape", "4", None)],
                ),
            ],
        )
        for kind, content in {
            "file": HEADER + TWO + "Total,,12\n\nitem,left\npad,3\ntape,4\n",
            "sheet": xlsx(A=[*SHEET, [], ["item", "left"], ["pad", 3], ["tape", 4]]),
        }.items()
    },
    "no header": (TWO, [("header_row", ROWS), ("header_row", ROWS[1:])]),
    "a title and no header": (
        "Stock\n\n" + TWO,
        [("header_row", ROWS), ("header_row", ROWS[1:])],
    ),
    "a title above words": (
        "Staff\nname,town,team\nAl,Rome,A\n",
        [
            ("header_row", [("Al", "Rome", "A")]),
            ("delimiter", [("name,town,team",), ("Al,Rome,A",)]),
        ],
    ),
    "a wide title above words": (
        "Staff, March, draft\nname,town\nAl,Rome\nBo,Oslo\n",
        [
            ("header_row", [("Al", "Rome"), ("Bo", "Oslo")]),
            ("null_padding", [("name", "town"), *PEOPLE]),
            ("skip_rows", []),
        ],
    ),
    "a title, row names or commas": (
        "name\nSmith, Jo\nDoe, Al\n",
        [
            ("header_row", [("Doe", "Al")]),
            ("header_row", [("Smith", "Jo"), ("Doe", "Al")]),
            ("delimiter", [("Smith, Jo",), ("Doe, Al",)]),
        ],
    ),
    "row names that repeat": (
        "x,y\na,1,2\na,3,4\n",
        [("header_row", [("a", 1, 2), ("a", 3, 4)])],
    ),
    "an empty header row": ("Stock\n\n" + HEADER + TWO, [("header_row", ROWS)], {"header_row": 2}),
    "thousands": (
        "id;n\n1;1.234\n",
        [("decimal", [(1, Decimal("1.234"))]), ("decimal", [(1, 1234)])],
    ),
    "day or month": (
        dated("03/04/2024"),
        [("date_format", days((2024, 4, 3))), ("date_format", days((2024, 3, 4)))],
    ),
    **{
        f"day or year, with {mark}": (
            dated(*(f"24{mark}03{mark}{day}" for day in ("01", "02", "28"))),
            [
                ("date_format", days((2001, 3, 24), (2002, 3, 24), (2028, 3, 24))),
                ("date_format", days((2024, 3, 1), (2024, 3, 2), (2024, 3, 28))),
            ],
        )
        for mark in "-/."
    },
    "dates in both orders": (
        dated("13/04/2024", "04/13/2024"),
        [("columns", [(1, "13/04/2024"), (2, "04/13/2024")])],
    ),
    "a date against its format": (
        dated("04/13/2024"),
        [("columns", [(1, "04/13/2024")])],
        {"date_format": "%d/%m/%Y"},
    ),
    "a hidden column twice": ("id,pin,pin\n1,2,3\n", [("drop", [(1,)])], {"drop": ["pin"]}),
    "several sheets": (xlsx(Jan=SHEET, Feb=SHEET[:2]), [("sheet", ROWS)]),
    "several lists": (LISTS, [("records", [(1,)])]),
    "a wrong path": (
        '{"data": {"items": [{"n": 1}]}}',
        [("records", [(1,)])],
        {"records": "data.item"},
    ),
    "a path to no list": ('{"n": 1, "rows": [{"n": 2}]}', [("records", [(2,)])], {"records": "n"}),
}


def offers(message):
    """Each as a mapping. Settings that are joined by `and` are one offer."""
    found = re.findall(r"`(\w+: [^`]+)`(?: and `(\w+: [^`]+)`)?", message)
    return [yaml.safe_load("\n".join(settings)) for settings in found]


def name_for(content):
    return {"PK": "a.xlsx", '{"': "a.json"}.get(
        content[:2].decode() if isinstance(content, bytes) else content[:2], "a.csv"
    )


@pytest.mark.parametrize("case", CASES)
def test_following_an_error(tmp_path, case):
    content, expected, before = (*CASES[case], {})[:3]
    with pytest.raises(RunError) as raised:
        read(tmp_path, content, name_for(content), **before)
    offered = offers(raised.value.hint)
    assert [next(iter(offer)) for offer in offered] == [key for key, _ in expected], offered
    for offer, (_, rows) in zip(offered, expected, strict=True):
        found = read(tmp_path, content, name_for(content), **before | offer)["values"]
        assert found == rows, offer


def test_every_reading_option_has_a_case():
    followed = {key for _, expected, *_ in CASES.values() for key, _ in expected}
    assert set(FILES_ONLY) - followed == {"glob"}  # Which takes a load: see the last test.


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('{"order": 7, "lines": [{"n": 1}, {"n": 2}]}', [(1,), (2,)]),
        ("id,Due date\n1,45365\n", [(1, date(2024, 3, 14))]),
        ("id,note\n1,\n", [(1, None)]),
    ],
)
def test_following_a_note(tmp_path, content, rows):
    [offer] = offers(read(tmp_path, content, name_for(content))["notes"][0])
    assert read(tmp_path, content, name_for(content), **offer)["values"] == rows


def test_one_skip_rows_settles_a_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1000)
    monkeypatch.setattr(body, "BLOCK_BYTES", 1)
    text = HEADER + (TWO * 200 + "Subtotal,,2400\n") * 3 + "9,a,b,c\n" + TWO + "Source: own books\n"
    with pytest.raises(RunError, match="line 402: looks like a totals row") as raised:
        read(tmp_path, text)
    assert read(tmp_path, text, **offers(raised.value.hint)[0])["values"] == ROWS * 601


def test_an_option_of_the_source_holds_unless_the_table_has_its_own(tmp_path):
    files = {"a.csv": "1;2\n", "b.csv": "x;y\n3;4\n", "c.txt": "5;6\n"}
    path = fill(tmp_path, files | {"d.xlsx": xlsx(A=[[7, 8]], B=[[9, 10]])})

    def firsts(tables, **options):
        found = describe(path, tables, header_row=0, **options)
        return {t["table"]: [next(iter(row.values())) for row in t["rows"]] for t in found}

    tables = {"a": {}, "b": {"header_row": 1}, "none": {}}
    assert firsts(tables, sheet="B") == {"a": [1], "b": [3], "none": []}
    assert firsts(None, glob=["*.txt", "*.xlsx"], sheet="B") == {"c": [5], "d": [9]}


@pytest.mark.slow
@pytest.mark.usefixtures("databases_stay_open")
@pytest.mark.parametrize("on_source", [True, False])
def test_following_the_errors_of_a_run_in_dlt_yml(make_project, on_source):
    text = (
        'id,item,day\n1,"a \\"größere\\" box",24-03-01\n2,pen\n3,ink,24-03-28\nSource: own books\n'
    )
    project = make_project("", {"inbox/prices.csv": text.encode("cp1252")})
    added = {}
    for key in ["glob", "encoding", "escape", "null_padding", "skip_rows", "date_format", None]:
        settings = "".join(f"{line}, " for line in added.values())
        source = (
            f"{settings}tables: {{price: }}" if on_source else f"tables: {{price: {{{settings}}}}}"
        )
        project.write(
            "dlt.yml",
            f"""
            sources:
              shop: {{type: files, path: inbox, {source}}}
            pipelines:
              shop: {{source: shop, destination: duckdb, dataset_name: raw}}
            """,
        )
        done = project.cli("run")
        assert done.exit_code == (1 if key else 0), done.output
        if key:
            added[key] = re.findall(rf"`({key}: [^`]+)`", done.output)[-(key == "date_format")]
    assert project.rows("raw", "select item, day from price order by id") == [
        ('a "größere" box', date(2024, 3, 1)),
        ("pen", None),
        ("ink", date(2024, 3, 28)),
    ]
    assert len(project.ok("source", "shop", "check", "--json").json[0]["rows"]) == 3
