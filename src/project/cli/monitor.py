"""`project history`, `status` and `report`."""

from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click

from project.cli.app import app
from project.cli.common import load_project, options
from project.cli.output import print_fitted, print_json, print_result, print_rows, progress
from project.outcome import Outcome

# What `history` leaves out on a narrow terminal, in this order.
SPARED = ("rejected", "seconds", "run", "loaded")


@app.command()
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, help="How many runs (20).")
def history(limit: int) -> None:
    """Show past runs, newest first. --json has every detail."""
    runs = load_project().monitor.runs(limit)
    if options().as_json:
        print_json([asdict(run) for run in runs])
    else:
        print_fitted([{"run": run.id, **_row(step)} for run in runs for step in run.steps], SPARED)


@app.command()
def status() -> None:
    """Exit 1 if a step's last run failed or a dataset is stale."""
    checks = load_project().monitor.status()
    rows = [asdict(check) for check in checks]
    if not options().as_json:
        for row in rows:
            row.update(last_run=_local(row["last_run"]), detail=_first_line(row["detail"]))
    print_rows(rows)
    click.get_current_context().exit(int(any(check.is_problem for check in checks)))


@app.command()
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write (report.html in the profile's data folder).",
)
def report(output: Path | None) -> None:
    """Write one HTML page: lineage, runs, schemas, tests and rejects."""
    with progress():
        path = load_project().monitor.report(output)
    print_result(str(path), {"path": str(path)})


def _row(step: Outcome) -> dict[str, object]:
    tables = step.tables.values()
    passed = [node for node in step.nodes if node.status in ("success", "pass")]
    remarks = [f"{len(passed)} of {len(step.nodes)} models and tests ok"] if step.nodes else []
    remarks += [f"schema changes: {len(step.schema_changes)}"] if step.schema_changes else []
    return {
        "started": _local(step.started_at),
        "step": f"{step.kind} {step.name}",
        "status": step.status,
        "seconds": round(step.seconds, 1),
        "loaded": sum(table.loaded for table in tables) if tables else None,
        "rejected": sum(table.rejected for table in tables) if tables else None,
        "detail": _first_line(step.error or "; ".join(step.notes + remarks)),
    }


def _local(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
