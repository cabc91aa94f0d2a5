"""A reader for each format, and the choice among a file's sheets or lists."""

from fnmatch import fnmatchcase

from project.errors import suggest
from project.files.formats import delimited, documents, parquet, workbook
from project.files.listing.file import File
from project.files.listing.selection import as_names, bare
from project.files.part import Part

READERS = {"CSV": delimited, "Excel": workbook, "JSON": documents, "Parquet": parquet}


def all_parts(file: File) -> list[Part]:
    return READERS[file.format].parts(file) if file.size else []


def parts_for(table: str, file: File) -> list[Part]:
    """The sheets or the list that a named table takes from a file."""
    parts = all_parts(file)
    if parts and file.format == "Excel" and (wanted := as_names(file.settings.get("sheet"))):
        return list({p.name: p for sheet in wanted for p in _sheets(file, parts, sheet)}.values())
    named = [part for part in parts if bare(part.name or "") == bare(table)]
    chosen = named or [part for part in parts if part.is_main] or parts
    if len(chosen) > 1:
        names = ", ".join(f"'{part.name}'" for part in chosen)
        key = '`sheet` to one, a list or "*"' if file.format == "Excel" else "`records` to one"
        raise file.error(f"holds several tables: {names}", f"Set the table's {key}.")
    return chosen


def _sheets(file: File, parts: list[Part], pattern: str) -> list[Part]:
    names = [str(part.name) for part in parts]
    wanted = pattern.strip().casefold()
    found = [
        part
        for part, name in zip(parts, names, strict=True)
        if name.strip().casefold() == wanted
        or (part.is_main and fnmatchcase(name.casefold(), wanted))
    ]
    if not found:
        raise file.error(f"has no sheet '{pattern}'", suggest(pattern, names) or "")
    return found
