"""A reader for each format, and the choice among a file's sheets or lists."""

from fnmatch import fnmatchcase

from project.errors import suggest
from project.files.formats import delimited, documents, parquet, workbook
from project.files.listing.file import File
from project.files.listing.selection import as_names, bare
from project.files.part import Part, setting

READERS = {"CSV": delimited, "Excel": workbook, "JSON": documents, "Parquet": parquet}


def all_parts(file: File) -> list[Part]:
    """Of a workbook with a `sheet`, only those that it names."""
    parts = READERS[file.format].parts(file) if file.size else []
    if parts and (wanted := _wanted_sheets(file)):
        return list({p.name: p for sheet in wanted for p in _sheets(file, parts, sheet)}.values())
    return parts


def parts_for(table: str, file: File) -> list[Part]:
    """The sheets or the list that a named table takes from a file."""
    parts = all_parts(file)
    if _wanted_sheets(file):
        return parts
    named = [part for part in parts if bare(part.name or "") == bare(table)]
    chosen = named or [part for part in parts if part.is_main] or parts
    if len(chosen) > 1:
        names = ", ".join(f"'{part.name}'" for part in chosen)
        key = "sheet" if file.format == "Excel" else "records"
        hint = f"Set the table's {setting(key, chosen[0].name)}, or another of them."
        more = ' A list, or "*", takes several.' if key == "sheet" else ""
        raise file.error(f"holds several tables: {names}", hint + more)
    return chosen


def _wanted_sheets(file: File) -> list[str]:
    return as_names(file.settings.get("sheet")) if file.format == "Excel" else []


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
