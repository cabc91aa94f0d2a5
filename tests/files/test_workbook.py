from datetime import date, datetime
from decimal import Decimal
from io import BytesIO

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


def test_choosing_sheets(tmp_path):
    book = xlsx(Notes=[["Read me"]], Jan=ORDERS, Feb=[["Amount", "ID"], [4, 2]], Empty=[])
    with pytest.raises(RunError, match=r"several tables: 'Jan', 'Feb'\n.*`sheet`"):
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
