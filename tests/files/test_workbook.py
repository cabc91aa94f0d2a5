import re
from datetime import date, datetime
from decimal import Decimal
from io import BytesIO
from zipfile import ZipFile

import pytest
import xlwt
from support.sheets import fill, read, xlsx

from project.errors import RunError
from project.files import describe

ORDERS = [["id", "amount"], [1, 2.5]]


def test_title_errors_and_types(tmp_path):
    rows = [
        ["Sales report"],
        [],
        [None, "code", "ratio", "day", "at", "paid"],
        [None, "00101", 0.1 + 0.2, date(2024, 3, 4), datetime(2024, 6, 1, 23, 30), True],
        [None, 7, "#DIV/0!", date(2024, 3, 5), datetime(2024, 6, 2), False],
        [None, 1.5, "=1+1", None, None, True],
    ]
    found = read(tmp_path, xlsx(Q1=rows), "a.xlsx")
    assert found["values"] == [
        ("00101", Decimal("0.3"), date(2024, 3, 4), datetime(2024, 6, 1, 23, 30), True),
        ("7", None, date(2024, 3, 5), datetime(2024, 6, 2), False),
        ("1.5", None, None, None, True),
    ]
    [note] = found["notes"]
    assert "a.xlsx, sheet 'Q1', row 5: column 'ratio' has '#DIV/0!', '#UNCALCULATED!'" in note


def test_real_numbers_beside_text_with_a_decimal_comma(tmp_path):
    found = read(tmp_path, xlsx(A=[["id", "x"], [1, 1.234], [2, "1.234,5"], [3, -1e-5]]), "a.xlsx")
    assert [x for _, x in found["values"]] == [*map(Decimal, ["1.234", "1234.5", "-0.00001"])]


def test_zeros_of_a_number_format_and_merged_labels(tmp_path):
    def edit(sheet):
        sheet["B2"].number_format = "00000"
        sheet["B4"].number_format = r"00000\-0000;@"
        sheet.merge_cells("A2:A3")

    book = xlsx(edit, A=[["region", "zip"], ["East", 501], [None, 10115], ["West", 5011234]])
    found = read(tmp_path, book, "a.xlsx")["values"]
    assert found == [("East", "00501"), ("East", "10115"), ("West", "00501-1234")]


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Old")
    for r, row in enumerate([["Report"], ["code", "amount"], ["00101", 2.5], ["7"]]):
        for c, value in enumerate(row):
            sheet.write(r, c, value)
    sheet.row(3).set_cell_error(1, "#DIV/0!")
    book.save(saved := BytesIO())
    found = read(tmp_path, saved.getvalue(), "a.xls")
    assert found["values"] == [("00101", Decimal("2.5")), ("7", None)]
    assert "#DIV/0!" in found["notes"][0]


def test_a_header_far_down_and_blocks_around_the_table(tmp_path):
    assert read(tmp_path, xlsx(A=[[]] * 69 + ORDERS), "a.xlsx")["values"] == [(1, 2.5)]
    table = [["name", "city", "team"], ["Al", "Rome", "A"], ["Bo", "Oslo", "B"]]
    book = xlsx(A=[["Seller", "Payout", "Channel"], ["Acme", "weekly", "web"], [], [], *table])
    with pytest.raises(RunError, match=r"row 5: .*second table\n.*`header_row: 5`"):
        read(tmp_path, book, "a.xlsx")
    assert read(tmp_path, book, "a.xlsx", header_row=5)["values"] == list(map(tuple, table[1:]))
    book = xlsx(A=[*table, [], ["Draft"], [None, "ask Al"], [None, None, None, "v2"]])
    with pytest.raises(RunError, match=r"row 5: looks like a footnote.*\n.*\[-3, -2, -1\]"):
        read(tmp_path, book, "a.xlsx")
    assert len(read(tmp_path, book, "a.xlsx", skip_rows=[-3, -2, -1])["rows"]) == 2


SHOWN = [
    (1, "h:mm", "00:00:00"),
    (1.25, "h:mm AM/PM", "06:00:00"),
    (0.99999999, "h:mm:ss", "00:00:00"),
    (-0.0625, "h:mm", "-1:30:00"),
    (-0.0625, "[h]:mm", "-1:30:00"),
    (1.5, "[h]:mm", "36:00:00"),
    (1.25 / 86400, "[h]:mm:ss.00", "0:00:01.250000"),
    (1.01 / 86400, "mm:ss.00", "00:00:01.010000"),
    (45000.333333, "yyyy-mm-dd h:mm:ss", "2023-03-15 08:00:00"),
    (45000 + 0.25 / 86400, "yyyy-mm-dd h:mm:ss", "2023-03-15 00:00:00.250000"),
    (45000.5, "h:mm", "2023-03-15 12:00:00"),
    (1, "d-mmm-yy", "1900-01-01"),
    (59, "yyyy-mm-dd", "1900-02-28"),
    (61, "yyyy-mm-dd", "1900-03-01"),
    (-1, "yyyy-mm-dd", "1899-12-29"),
    (0, "yyyy-mm-dd", "#NODATE!"),
    (60, "yyyy-mm-dd", "#NODATE!"),
]
SHOWN_1904 = [(1, "h:mm", "00:00:00"), (0, "yyyy-mm-dd", "1904-01-01"), (1, "d/m/y", "1904-01-02")]


@pytest.mark.parametrize("extension", ["xlsx", "xls"])
@pytest.mark.parametrize("cases", [SHOWN, SHOWN_1904], ids=["1900", "1904"])
def test_moments_are_what_excel_shows(tmp_path, extension, cases):
    def edit(sheet):
        sheet.parent.epoch = datetime(1904, 1, 1) if old.dates_1904 else sheet.parent.epoch
        for n, (days, code, _) in enumerate(cases, 1):
            sheet.cell(1, n, days).number_format = code

    old, saved = xlwt.Workbook(), BytesIO()
    old.dates_1904, sheet = cases is SHOWN_1904, old.add_sheet("A")
    for n, (days, code, _) in enumerate(cases):
        sheet.write(0, n, days, xlwt.easyxf(num_format_str=code))
    old.save(saved)
    content = saved.getvalue() if extension == "xls" else xlsx(edit, A=[])
    texts = {f"column_{n + 1}": {"data_type": "text"} for n in range(len(cases))}
    found = read(tmp_path, content, f"a.{extension}", header_row=0, columns=texts)
    assert found["values"] == [tuple(shown for *_, shown in cases)]


def rewritten(content, rename=str, old=b"^$", new=b""):
    with ZipFile(BytesIO(content)) as source, ZipFile(saved := BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(rename(name), re.sub(old, new, source.read(name)))
    return saved.getvalue()


def test_workbooks_as_programs_write_them(tmp_path):
    def edit(sheet):
        sheet["A2"].number_format = "00000"

    book = xlsx(edit, A=[["zip", "day"], [501, date(2024, 3, 4)]])
    strict = (
        rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006",
        rb"purl.oclc.org/ooxml/\1",
    )
    for name, content in {
        "other times": re.sub(rb"(?s)(PK\x03\x04.{6})..", rb"\1\0\0", book),
        "backslashes": rewritten(book, lambda name: name.replace("/", "\\")),
        "leading slashes": rewritten(book, lambda name: f"/{name}"),
        "no xl folder": rewritten(book, lambda name: name.removeprefix("xl/"), b"xl/"),
        "no cell addresses": rewritten(book, old=rb' r="\w+"'),
        "an odd font": rewritten(book, old=b'family val="2"', new=b'family val="34"'),
        "strict": rewritten(book, str, *strict),
    }.items():
        found = read(tmp_path, content, "a.xlsx")
        assert (found["values"], found["notes"]) == ([("00501", date(2024, 3, 4))], []), name


def test_choosing_sheets(tmp_path):
    book = xlsx(Notes=[["Read me"]], Jan=ORDERS, Feb=[["Amount", "ID"], [4, 2]], Empty=[])
    with pytest.raises(RunError, match=r"several tables: 'Jan', 'Feb'\n.*`sheet: "):
        read(tmp_path, book, "a.xlsx")
    with pytest.raises(RunError, match="no sheet 'Jann'\nDid you mean 'Jan'"):
        read(tmp_path, book, "a.xlsx", sheet="Jann")
    assert read(tmp_path, xlsx(**{"2024": ORDERS}), "a.xlsx", sheet=2024)["values"] == [(1, 2.5)]
    assert read(tmp_path, book, "a.xlsx", sheet="jan")["values"] == [(1, 2.5)]
    for sheets in (["Jan", "Feb"], "*"):
        rows = read(tmp_path, book, "a.xlsx", sheet=sheets)["rows"]
        assert [(row["id"], row["_sheet"]) for row in rows] == [(1, "Jan"), (2, "Feb")]
    assert len(read(tmp_path, xlsx(Notes=[["Read me"]], Jan=ORDERS), "a.xlsx")["rows"]) == 1


def test_without_tables_each_sheet_is_one(tmp_path):
    files = {"Shop.xlsx": xlsx(A=ORDERS, B=ORDERS), "one.xlsx": xlsx(A=ORDERS), "~$one.xlsx": "x"}
    found = describe(fill(tmp_path, files))
    assert [table["table"] for table in found] == ["one", "shop_a", "shop_b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (xlsx(A=ORDERS)[:900], "cannot be read as Excel"),
        (b"id,amount\n1,2\n", "is not an Excel workbook"),
        (b"<html><table>", "is HTML"),
        (xlsx(lambda sheet: sheet.cell(1_000_000, 16_000, "x"), A=ORDERS), "more than the limit"),
    ],
    ids=["cut short", "csv", "html", "stray cell"],
)
def test_a_broken_workbook_is_named(tmp_path, content, message):
    with pytest.raises(RunError, match=f"^a.xlsx.*{message}"):
        read(tmp_path, content, "a.xlsx")


def test_a_password_is_named(tmp_path):
    """An encrypted workbook is a compound file with a stream named EncryptedPackage."""
    xlwt.CompoundDoc.XlsDoc().save(saved := BytesIO(), bytes(4096))
    old, new = ("Workbook\0".ljust(17, "\0"), "EncryptedPackage\0")
    content = saved.getvalue().replace(old.encode("utf-16-le"), new.encode("utf-16-le"))
    with pytest.raises(RunError, match=r"a\.xlsx: is protected by a password"):
        read(tmp_path, content, "a.xlsx")
