import csv
import gzip
import io
import random
import unicodedata
from datetime import date
from decimal import Decimal

import pytest
from support.sheets import read, xlsx

from project.errors import RunError
from project.files import table
from project.files.formats import delimited
from project.files.listing import file
from project.files.tidy import body

HEADER = "id,name,amount,day\n"
BODY = '1,José Peña,1234.50,2024-03-14\n2,"Müller, Zoë",19.99,2024-04-03\n3,Ann,-7.00,2024-12-25\n'
CLEAN = HEADER + BODY
SEMICOLONS = (
    "id;name;amount;day\n1;José Peña;1.234,50;14.03.2024\n"
    "2;Müller, Zoë;19,99;03.04.2024\n3;Ann;-7,00;25.12.2024\n"
)
ROWS = [
    (1, "José Peña", Decimal("1234.50"), date(2024, 3, 14)),
    (2, "Müller, Zoë", Decimal("19.99"), date(2024, 4, 3)),
    (3, "Ann", Decimal("-7"), date(2024, 12, 25)),
]
SPELLINGS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le")},
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "pipes": SEMICOLONS.replace(";", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces after separators": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "spaces after a quote": CLEAN.replace('",', '"  ,'),
    "separator after data rows": HEADER + BODY.replace("\n", ",\n"),
    "separator after the header": HEADER.replace("\n", ",\n") + BODY,
    "separator after all rows": CLEAN.replace("\n", ",\n"),
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "bare title": "Sales report\n" + CLEAN,
    "title with a comma": "Sales, March 2024\n\n" + CLEAN,
    "a title with more commas than the table": "Sales, March, 2024, draft, by Ann\n" + CLEAN,
    "export details": "Exported by:,Ann\nDate:,2024-05-01\n\n" + CLEAN,
    "export details with no gap": "Report,Sales,,\nMade,2024-05-01,,\nRows,3,of 3,\n" + CLEAN,
    "joined exports": ("\ufeff" + CLEAN.replace("\n3,", f"\n\ufeff{HEADER}3,")).encode(),
    "accounting": CLEAN.replace("1234.50", '"$1,234.50"').replace("-7.00", "$(7.00)"),
    "comments": "# made by a tool, v2\n" + CLEAN,
    "70 comments": "# a: b\n" * 70 + CLEAN,
    "empty rows": "\n" + HEADER + "\n   \n" + BODY + ",,,\n,,\n\n",
    "70 empty rows": "\n" * 30 + "Sales,,,\n" + ",,,\n" * 70 + CLEAN + ",,,\n" * 70,
    "a gap after each row": CLEAN.replace("\n", "\n\n"),
    "totals after a gap": CLEAN + "\nTotal,,1247.49,\n",
    "totals": CLEAN + "Total,,1247.49,\n",
    "totals label in another column": CLEAN + ",Grand total,1247.49,\n",
    "units": HEADER + ",,EUR,\n" + BODY,
    "dashes": HEADER + "--,----,-,---\n" + BODY,
    "group names": "Who,,Sale,When\n" + CLEAN,
    "repeated header": CLEAN.replace("3,Ann", HEADER + "3,Ann"),
    "header case": " ID ,Name,AMOUNT,Day\n" + BODY,
    "thousands": CLEAN.replace("1234.50", '"1,234.50"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, spelling):
    found = read(tmp_path, SPELLINGS[spelling])
    assert (found["names"], found["values"]) == (["id", "name", "amount", "day"], ROWS)


def test_gzip(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "a.CSV.gz")["values"] == ROWS


BROKEN = {
    "long row": ("id,item\n1,pen\n2,ink\n3,pad,blue\n", "line 4: has 3 fields"),
    "long first row": ("id,item\n1,pen,red\n2,ink\n3,pad\n", "line 2: has 3 fields"),
    "long row of words": ("code,item\na,pen\nb,ink,x,y,z\nc,pad\n", "line 3: has 5 fields"),
    "cut short": (CLEAN[:-20], "line 4: has 2 fields"),
    "cut short in the first row": ("id,item\n1", "line 2: has 1 field"),
    "comma that pushes an empty cell": ("id,sum,note\n1,5,\n2,1,200,\n", "line 3: has 4 fields"),
    "open quote": ('id,item\n1,pen\n2,"ink\n3,pad\n', "line 3: a quoted value"),
    "after a line break in a value": ('id,item\n1,"a\nb"\n2\n', "line 4: has 1 field"),
    "after empty lines": ("id,item\n\n\r" + "1,pen\n" * 10**5 + "2\n", "line 100004: has 1"),
    "late in a long file": ("id,item\n" + "1,pen\n" * 9000 + "2,a,b\n", "line 9002: has 3"),
    "a workbook": (xlsx(Sheet=[["a"]]), "is an Excel workbook"),
    "a login page": ("<!DOCTYPE html><html>", "is HTML"),
    "json": ('[{"a": 1}]', "is JSON"),
    "no header": ("1,pen,2.5\n2,ink,3.5\n", "line 1: cannot tell.*\n.*header_row"),
    "rows wider than the header": ("k,item\na,pen,x,y\nb,ink,x,y\n", "line 2: cannot tell"),
    "one column with a title or a gap": ("Staff\n\nname\nAnn\n", "line 1: cannot tell"),
    "zeroed": (bytes(99), "is zero bytes"),
    "names with commas": ("name\nSmith, Jo\nDoe, Al\n", "line 2: cannot tell"),
    "totals that do not add up": (CLEAN + "Total,,5,\n", r"line 5: .*totals.*\n.*\[-1\]"),
    "rounded totals": ("k,n\na,12\nb,34\nc,21\nTotal,68\n", "line 5: looks like a totals"),
    "totals on top": ("k,n\nTotal,3\na,1\nb,2\n", "line 2: looks like a totals"),
    "totals above an average": ("k,n\na,2\nb,4\nTotal,6\nAverage,3\n", "line 4: looks like a tot"),
    "subtotals": ("k,n\na,1\nb,2\nA Total,3\nc,4\nB Total,4\n", "line 4: looks like a totals"),
    "a label further right": ("k,x,n\na,p,2\nb,q,3\n,Total,5\nc,r,1\n", "line 4: looks like a"),
    "a footnote in the second column": (",k,x,n\n,a,p,2\n,b,q,3\n,Source: ERP,,\n", "footnote"),
    "years under groups": (
        "k,Sales,,Cost,\n,2023,2024,2023,2024\nN,1,2,3,4\nS,5,6,7,8\n",
        "line 2",
    ),
    "unlabelled totals": (CLEAN + ",,1247.49,\n", "line 5: looks like a totals row"),
    "subtotal": (CLEAN.replace("3,Ann", "Subtotal,,1254.49,\n3,Ann"), "line 4: looks like"),
    "footnote": (CLEAN + "Source: our own books,,,\n", "line 5: looks like a footnote"),
    "a block above": ("a,b,c\nAcme,120,Web\n\n\nk,x,n\na,p,2\nb,q,3\n", "line 5: .*second table"),
    "a block of words above": ("a,b\nx,y\n\n\nk,v\nc,d\ne,f\n", "line 5: .*second table"),
    "a long preamble": ("Log,,,\n" + "a: b,,,\n" * 69 + CLEAN, "line 71: .*second table"),
    "a table below": (CLEAN + "\nStock,,,\nitem,left,,\npen,3,,\n", "line 7: .*second table"),
    "notes in steps": (CLEAN + "Draft,,,\n,ask Al,,\n,,v2,\n", r"line 5: .*\n.*\[-3, -2, -1\]"),
    "a note further right": (CLEAN + ",Confidential,,\n", "line 5: looks like a footnote"),
    "notes after a gap": (CLEAN + "\nMade,2024-05-01,,\n", "line 6: looks like a footnote"),
    "totals and a note": (CLEAN + "Total,,1247.49,\n\nDraft,,,\n", r"line 7: .*\n.*\[-2, -1\]"),
    "second header": (HEADER + "Nr,Name,Betrag,Tag\n" + BODY, "line 2: looks like a row of units"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_or_ambiguous_file_is_named_with_its_line(tmp_path, case):
    text, message = BROKEN[case]
    with pytest.raises(RunError, match=f"^a.csv.* {message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "settings", "values"),
    [
        ("1,pen\n2,ink\n", {"header_row": 0}, [(1, "pen"), (2, "ink")]),
        ("x,y\nid,n\n1,a\n", {"header_row": 2}, [(1, "a")]),
        ("id,n\nNr,Name\n1,a\n(1 row)\n", {"skip_rows": [2, -1]}, [(1, "a")]),
        ("a,b,c\nx,y,1\nTotal,,1\n", {"skip_rows": []}, [("x", "y", 1), ("Total", None, 1)]),
        ("name\nSmith, Jo\n", {"delimiter": "tab"}, [("Smith, Jo",)]),
        ("n\nGröße\n".encode("cp850"), {"encoding": "cp850"}, [("Größe",)]),
    ],
)
def test_settings_settle_it(tmp_path, text, settings, values):
    assert read(tmp_path, text, **settings)["values"] == values


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("firm,sales\nShell,5\nBP,7\nTotal,3\n", ["firm", "sales"], 3),
        ("region,2023,2024\nNorth,1,2\nSouth,3,4\n", ["region", "_2023", "_2024"], 2),
        ("code,name\nA1,pen\n2,ink\n3,pad\n", ["code", "name"], 3),
        (",name,city\na,Ann,Rome\nb,Bob,Oslo\n", ["column_1", "name", "city"], 2),
        ("id,,\n1,2,3\n4,5,6\n", ["id", "column_2", "column_3"], 2),
        ("a,b\nx,y\n\nz,w\n", ["a", "b"], 2),
        ("id,x,y\n1,a,b\n2,c,d\n3,,\n", ["id", "x", "y"], 3),
        ("k,x,n\na,p,1\nb,q,2\n\nc,r,3\nd,,\n", ["k", "x", "n"], 4),
        ('k,x,y\na,"p\nq",r\nb,s,t\nc,"u\nv",w\nd,,\n', ["k", "x", "y"], 4),
        ("k,n\na,5\nb,-5\nGesamtergebnis,0\n", ["k", "n"], 2),
        ("Staff,,Secret\n,,\nname,city,team\nAl,Rome,A\nBo,Oslo,B\n", ["name", "city", "team"], 2),
        ('k\tx\tn\n1\t"Big pen\t2\n2\tink\t3\n3\tpipe 5"\t4\n', ["k", "x", "n"], 3),
        ('k\tx\n1\t"two\nlines"\n2\tink\n', ["k", "x"], 2),
        ('k;a, b\nAl;"Main 1, 2\nAustin, TX"\nBo;"Elm 5, 3\nDallas, TX"\n', ["k", "a_b"], 2),
        ("id,item\n1,pe\0n\n2,ink\n", ["id", "item"], 2),
        ("n,n,n_2,_file,_line\n1,2,3,4,5\n", ["n", "n_3", "n_2", "_file_2", "_line_2"], 1),
        (",Q1,,Q2,\nid,n,sum,n,sum\n1,2,3,4,5\n", ["id", "q1_n", "q1_sum", "q2_n", "q2_sum"], 1),
        ("Price $,Price €,名前\n1,2,3\n", ["price_dollar", "price_euro", "名前"], 1),
        ("# of items,name\n1,pen\n2,ink\n", ["_of_items", "name"], 2),
        ('a\tb\n"Big" Joe\t5" disk\n', ["a", "b"], 1),
    ],
)
def test_data_is_not_mistaken_for_furniture(tmp_path, text, names, count):
    found = read(tmp_path, text)
    assert (found["names"], len(found["rows"])) == (names, count)


@pytest.mark.parametrize(
    "text",
    [
        "mpg,make\nRX4,21.5,Mazda\nD710,22.8,Datsun\n",
        "mpg\tmake\nRX4\t21.5\tMazda\nD710\t22.8\tDatsun\n",
        '"mpg";"make"\n"RX4";21,5;"Mazda"\n"D710";22,8;"Datsun"\n',
        '"mpg" "make"\n"RX4" 21.5 "Mazda"\n"D710" 22.8 "Datsun"\n',
    ],
)
def test_the_row_names_of_r_become_a_first_column(tmp_path, text):
    found = read(tmp_path, text)
    assert found["names"] == ["column_1", "mpg", "make"]
    assert found["values"] == [
        ("RX4", Decimal("21.5"), "Mazda"),
        ("D710", Decimal("22.8"), "Datsun"),
    ]
    assert "`column_1`" in found["notes"][0]


def test_a_title_with_commas_is_not_taken_for_the_header(tmp_path):
    found = read(tmp_path, "Sample 22,saved Saturday, 11 February\nwave,pct\n400,1.5\n410,2\n")
    assert (found["names"], found["values"]) == (["wave", "pct"], [(400, Decimal("1.5")), (410, 2)])


@pytest.mark.parametrize("seed", range(20))
def test_no_header_loses_a_value(tmp_path, seed):
    rng = random.Random(seed)
    alike = ["", "Column1", "column_1", "Column 12", "column1_2", "a", "A", "a_2", "a2", "_file"]
    header = ["id", "Column1", "a", "b", "c", "d", "e", "f", "g", "h", "i", "", "Column1"]
    header = [*rng.choices(alike, k=14), "last"] if seed else header
    row = tuple(range(len(header)))
    found = read(tmp_path, f"{','.join(header)}\n{','.join(map(str, row))}\n", header_row=1)
    assert found["values"] == [row]


def test_an_unlabelled_total_under_many_rows_is_asked_about(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1000)
    monkeypatch.setattr(body, "BLOCK_BYTES", 1)
    with pytest.raises(RunError, match="line 1002: looks like a totals row"):
        read(tmp_path, "k,x,n\n" + "a,b,2\n" * 1000 + ",,2000\n")


@pytest.mark.slow
def test_limits_and_damaged_packing(tmp_path, monkeypatch):
    with pytest.raises(RunError, match=r"a\.csv\.gz.*cut short"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-12], "a.csv.gz")
    with pytest.raises(RunError, match="unpacks to more than the limit"):
        read(tmp_path, gzip.compress(b"a" * 2**20) * 200, "a.csv.gz")
    (tmp_path / "a.csv.gz").unlink()
    with pytest.raises(RunError, match="line 2: is longer than the limit"):
        read(tmp_path, "a\n" + "x" * (file.MAX_LINE + 1))
    with pytest.raises(RunError, match="line 2: has a value longer than the limit of 16 MB"):
        read(tmp_path, 'a\n"' + ("x" * 2**20 + "\n") * 17 + '"\n', delimiter=",")
    with pytest.raises(RunError, match="line 2: is not valid utf-8"):
        read(tmp_path, CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("seed", range(12))
def test_both_parsers_give_back_what_was_written(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = ["a", "é", " b", ",", ";", '"', "\t", "'", "\\", "#"] + ["\n", "\r\n"] * (seed % 2)
    rows = [
        (n, *(f"x{''.join(rng.choices(pieces, k=rng.randrange(3)))}y" for _ in range(2)))
        for n in range(150)
    ]
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\r\n"] if seed % 2 else ["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    )
    writer.writerows([("n", "left", "right"), *rows])
    monkeypatch.setattr(delimited, "BLOCK", rng.randrange(20, 400))
    monkeypatch.setattr(table, "KEPT_BYTES", rng.choice([0, 10**6]))
    monkeypatch.setattr(body, "BLOCK_BYTES", rng.choice([1, 10**6]))
    assert read(tmp_path, text.getvalue())["values"] == rows
    monkeypatch.setattr(delimited._Reader, "_regular", lambda *_: None)
    assert read(tmp_path, text.getvalue())["values"] == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_both_parsers_treat_an_odd_line_alike(tmp_path, monkeypatch, seed):
    def outcome(line):
        try:
            return read(tmp_path, f"id,x,y\n1,a,\n1,a,b\n{line}\n3,a,b\n4,x,n/a\n")
        except RunError as error:
            return str(error)

    rng, pieces = random.Random(seed), ["a", ",", ",", '"', '""', ',"', '",', " ", "\n", "\r"]
    lines = ["", " ", "2,a,,", '2,a,b,""', '2, "a,b",c', '2,"a" ,b', '2,"a"b,c', '2,a"b,c']
    lines += ["2," + "".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(80)]
    fast = {line: outcome(line) for line in lines}
    monkeypatch.setattr(delimited._Reader, "_regular", lambda *_: None)
    assert fast == {line: outcome(line) for line in lines}


def test_a_regular_file_never_needs_the_slow_parser(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 200)
    monkeypatch.delattr(delimited._Reader, "_irregular")
    assert read(tmp_path, (HEADER + BODY * 10).replace("\n", "\r\n"))["values"] == ROWS * 10
    broken = "id,text\n" + '1,"two\nlines"\n2,"a ""b""\r\n\rc"\n' * 30
    assert read(tmp_path, broken)["values"] == [(1, "two\nlines"), (2, 'a "b"\r\n\rc')] * 30
    assert "line 152: column 'id'" in read(tmp_path, broken + "n/a,x\n")["notes"][0]
