"""`project dataset NAME …`."""

from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import click

from project.cli.common import confirm, entity_name, load_project, options, yes_option
from project.cli.nouns import dataset
from project.cli.output import (
    print_document,
    print_json,
    print_result,
    print_rows,
    print_table,
)

if TYPE_CHECKING:
    from project.api.dataset import Dataset, Relation
    from project.run.drop import Dropped

format_option = click.option(
    "--format", "style", type=click.Choice(["table", "json", "csv"]), help="Default: table."
)
csv_option = click.option("--csv", "style", flag_value="csv", help="Short for --format csv.")
raw_option = click.option(
    "--raw", is_flag=True, help="In CSV, put no ' before text that looks like a formula."
)


def named() -> "Dataset":
    return load_project().dataset(entity_name())


def print_relation(relation: "Relation", style: str | None, raw: bool) -> None:
    from project.api.export.delimited import write_csv
    from project.backends.readers.base import python_rows

    if style == "csv" and not options().as_json:
        with relation.streamed() as batches:
            write_csv(options().stdout.write, batches, raw)
    elif style == "json" or options().as_json:
        print_json(relation.rows())
    else:
        table = relation.arrow()
        print_table(table.column_names, python_rows(table))


@dataset.command()
@click.argument("sql")
@click.option("--at", help="A snapshot, or a time (UTC unless it says otherwise).")
@format_option
@csv_option
@raw_option
def query(sql: str, at: str | None, style: str | None, raw: bool) -> None:
    """Run SQL that reads. Bare table names mean this dataset."""
    print_relation(named().query(sql, at), style, raw)


@dataset.command()
@click.argument("table")
@click.option("--limit", "-n", default=10, show_default=True, type=click.IntRange(0), help="Rows.")
@format_option
@csv_option
@raw_option
def head(table: str, limit: int, style: str | None, raw: bool) -> None:
    """Show a table's first rows."""
    print_relation(named().table(table, limit), style, raw)


@dataset.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("tables", nargs=-1)
@click.option("--query", "sql", help="Export this query's result.")
@raw_option
def export(file: Path, tables: tuple[str, ...], sql: str | None, raw: bool) -> None:
    """Write an .xlsx file (a sheet a table), or one table as .csv or .parquet."""
    counts = named().export(file, *tables, query=sql, raw=raw)
    listed = ", ".join(f"{name} ({rows:,})" for name, rows in counts.items())
    print_result(f"Wrote {file}, with the rows of {listed}.", {"path": str(file), "rows": counts})


@dataset.command()
def connect() -> None:
    """Show how to open the dataset from DuckDB, a notebook or a BI tool."""
    found = named().connect()
    # All but the SQL is a comment, so that the whole text can be pasted or piped.
    needs = f", with {' and '.join(found['variables'])} set" if found.get("variables") else ""
    intro = [f"In DuckDB{needs}. {found['note']}"] if "duckdb_sql" in found else []
    settings = [f"  {key}: {value}" for key, value in found["settings"].items()]
    rest = ["", "In a notebook:", indent(found["python"], "  "), f"In a BI tool ({found['type']}):"]
    before, after = (
        "".join(f"-- {line}".rstrip() + "\n" for line in "\n".join(part).strip("\n").splitlines())
        for part in (intro, rest + settings)
    )
    print_result((before + found.get("duckdb_sql", "") + after).rstrip(), found)


@dataset.command("row-counts")
def row_counts() -> None:
    """Count the rows of every table."""
    counts = named().row_counts()
    print_rows([{"table_name": name, "row_count": count} for name, count in counts.items()])


@dataset.command()
def info() -> None:
    """Show where the dataset is, and its tables and columns."""
    found = named()
    tables = found.columns()
    place = {"destination": found.destination, "location": found.backend.location}
    print_document({"dataset": found.name, **place, "tables": tables})


@dataset.command()
@click.option("--table", help="Only the rows meant for this table.")
@click.option("--limit", "-n", type=click.IntRange(0), help="At most this many rows.")
def rejected(table: str | None, limit: int | None) -> None:
    """Show the rows that loads turned away, and why."""
    print_rows(named().rejected(table, limit))


@dataset.command()
@yes_option
def drop(yes: bool) -> None:
    """Remove the tables that the project made there, and the cursors of its pipelines."""
    found = named()
    if not yes:
        listed = _listed(found.drop(dry_run=True), "go", "lose the project's rows")
        question = f"Drop dataset '{found.name}' from destination '{found.destination}'?"
        confirm("\n".join([*listed, question]), yes)
    dropped = found.drop()
    listed = _listed(dropped, "went", "lost the project's rows")
    done = "\n".join([f"Dropped dataset '{found.name}'.", *listed])
    print_result(done, {"dropped": found.name, **vars(dropped)})


def _listed(dropped: "Dropped", goes: str, is_shared: str) -> list[str]:
    lines = [f"These {goes}: {', '.join(dropped.tables) or 'no tables'}"]
    if dropped.shared:
        lines.append(f"These are shared, and {is_shared}: {', '.join(dropped.shared)}")
    if dropped.kept:
        lines.append(f"These stay, since the project did not make them: {', '.join(dropped.kept)}")
    return lines
