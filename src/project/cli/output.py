"""Results go to stdout, as text or as one JSON document; progress goes to stderr."""

import io
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from decimal import Decimal
from typing import TYPE_CHECKING, TextIO

import click

from project.api.export.text import json_text, plain
from project.cli.common import options
from project.masking import mask

if TYPE_CHECKING:
    from rich.status import Status

CONTROL_CHARACTERS = {code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160)]}
NARROWEST_LAST = 20


def echo(text: str = "") -> None:
    click.echo(text, file=options().stdout)


def print_json(document: object) -> None:
    echo(json_text(document, indent=2))


def print_result(text: str, document: object) -> None:
    """A sentence for people, or `document` under --json."""
    if options().as_json:
        print_json(document)
    else:
        echo(text)


def print_document(document: object) -> None:
    """Nested data, as YAML or JSON."""
    import simplejson
    import yaml

    data = simplejson.loads(simplejson.dumps(document, default=plain))
    print_result(yaml.safe_dump(data, sort_keys=False, allow_unicode=True).rstrip(), document)


def print_rows(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    """A table, or a list of objects."""
    if options().as_json:
        print_json(rows)
    elif names := columns or list(dict.fromkeys(name for row in rows for name in row)):
        print_table(names, [[row.get(name) for name in names] for row in rows])
    else:
        click.echo("None.", err=True)


def print_table(names: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Columns side by side or, where the terminal is too narrow for that, a block for each row."""
    lines = table_lines(names, rows)
    if rows and options().stdout.isatty() and len(lines[1]) > shutil.get_terminal_size().columns:
        width = max(map(len, names))
        rows = list(zip(*map(_without_shared_zeros, zip(*rows, strict=True)), strict=True))
        lines = []
        for row in rows:
            lines += [f"{_text(n):{width}}  {_text(v)}" for n, v in zip(names, row, strict=True)]
            lines.append("")
    echo("\n".join(lines).rstrip())


def print_fitted(rows: Sequence[Mapping[str, object]], spared: Sequence[str]) -> None:
    """On a narrow terminal `spared` columns go, and a long last cell goes under its row."""
    from rich.cells import cell_len

    if not rows or not (options().stdout.isatty() or "COLUMNS" in os.environ):
        return print_rows(rows)
    width = shutil.get_terminal_size().columns
    for count in range(len(spared) + 1):
        names = [name for name in rows[0] if name not in spared[:count]]
        lines = table_lines(names, [[row[name] for name in names] for row in rows])
        if min(len(lines[1]), lines[1].rindex(" ") + NARROWEST_LAST) <= width:
            break
    fitted = [lines[0], lines[1][:width]]
    for line, row in zip(lines[2:], rows, strict=True):
        last = _text(row[names[-1]]).strip() if cell_len(line) > width else ""
        fitted.append(line.removesuffix(last).rstrip())
        fitted += textwrap.wrap(last, width, initial_indent="     ", subsequent_indent="     ")
    return echo("\n".join(fitted))


def _text(value: object) -> str:
    return "" if value is None else str(value).translate(CONTROL_CHARACTERS)


def table_lines(names: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    from rich.cells import cell_len

    columns = []
    for name, *values in zip(names, *rows, strict=True):
        cells = [_text(name), *map(_text, _without_shared_zeros(values))]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        gaps = [" " * (width - cell_len(text)) for text in cells]
        is_number = all(value is None or hasattr(value, "imag") for value in values)
        columns.append([g + c if is_number else c + g for c, g in zip(cells, gaps, strict=True)])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def _without_shared_zeros(values: Sequence[object]) -> list[object]:
    """Decimals are stored with many places: 1.500000000 and 2.250000000 show as 1.50 and 2.25."""
    decimals = [f"{value:f}" for value in values if isinstance(value, Decimal)]
    places = max((len(text.partition(".")[2].rstrip("0")) for text in decimals), default=0)
    return [f"{value:.{places}f}" if isinstance(value, Decimal) else value for value in values]


class Masked(io.TextIOWrapper):
    """A stream that cuts secrets from whatever a library or a user's source prints."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(io.BytesIO(), encoding="utf-8")
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(mask(text))
        return len(text)

    def flush(self) -> None:
        if not self.stream.closed:
            self.stream.flush()


class Progress(logging.Handler):
    """Shows INFO records on the status line, if there is one, and prints the others."""

    status: "Status | None" = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno != logging.INFO:
            sys.stderr.write(f"{self.format(record)}\n")
        elif self.status:
            from rich.text import Text

            self.status.update(Text(record.getMessage()))


@contextmanager
def progress() -> Iterator[None]:
    """While work runs: a status line on a terminal, and stray prints masked and on stderr."""
    log, handler = logging.getLogger("project"), Progress()
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console

            handler.status = stack.enter_context(Console(file=sys.stderr).status("starting"))
        stderr = Masked(sys.stderr)
        stack.enter_context(redirect_stdout(stderr))
        stack.enter_context(redirect_stderr(stderr))
        log.setLevel(logging.DEBUG if options().debug else logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        yield
