"""Makes files for the files source, and reads them without a load."""

from io import BytesIO

import openpyxl

from project.files import describe


def xlsx(edit=None, **sheets):
    """A workbook's bytes. `edit` gets the first sheet."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book.worksheets[0])
    book.save(saved := BytesIO())
    return saved.getvalue()


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder)


def read(folder, content, name="a.csv", **settings):
    """One table of `content`, or of a dict of files, as `describe` gives it."""
    path = fill(folder, content if isinstance(content, dict) else {name: content})
    [table] = describe(path, {"t": {"glob": "*", **settings}}, limit=10**6)
    table["values"] = [tuple(v for k, v in row.items() if k != "_file") for row in table["rows"]]
    table["names"] = [name for name in table["columns"] if name != "_file"]
    return table
