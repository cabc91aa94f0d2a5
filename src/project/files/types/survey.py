"""What the whole of one column in one file holds: the evidence for its type."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from project.errors import RunError
from project.files.part import Part, setting
from project.files.types import dates, numbers
from project.files.types.shapes import NATIVE, half_width, kind, marked_shapes_of, marks
from project.rows.checks.validation import HIDDEN

MOMENTS = frozenset({"date", "timestamp", "instant", "time"})
# With this many shapes of text, or this many values, a column is text and is read no further.
FREE_TEXT, PLAINLY_TEXT = 30, 5000


@dataclass
class Example:
    line: int
    value: str


def first(mask: pa.Array, values: pa.Array, lines: pa.Array) -> Example:
    at = pc.index(mask, True).as_py()
    return Example(lines[at].as_py(), values[at].as_py())


def only(values: pa.Array, shaped: pa.Array, shapes: Collection[str]) -> pa.Array:
    return pc.if_else(pc.is_in(shaped, pa.array(shapes, pa.string())), values, None)


class Survey:
    def __init__(
        self,
        part: Part,
        name: str,
        date_format: str | None,
        may_be_text: bool,
        in_path: bool = False,
    ) -> None:
        self._is_json = part.file.format == "JSON" and not in_path
        self.part, self.name = part, name
        self.date_format, self._may_be_text = date_format, may_be_text
        self.examples: dict[str, Example] = {}  # By shape.
        self.counts: Counter[str] = Counter()  # By kind.
        self.is_free_text = False
        self.fits_format = date_format is not None
        self.measured = {".": (0, 0), ",": (0, 0)}
        self.refuted: dict[str, Example] = {}  # For a date order, a value that it cannot read.
        self.two_ways: Example | None = None  # A date that depends on the order.
        self.orders: list[str] = []
        self.last_parsed: dict[str, tuple[pa.Array, pa.Array]] = {}

    def show(self, example: Example) -> str:
        """Where fields are hidden, an odd value may be one of them in the wrong column."""
        settings = self.part.file.settings
        if settings.get("hash") or settings.get("drop"):
            return HIDDEN
        return repr(example.value.removesuffix(NATIVE)[:60])

    def error(self, example: Example, cause: str, hint: str) -> RunError:
        return self.part.error(
            f"column '{self.name}' has {self.show(example)}, {cause}", hint, example.line
        )

    def note(self, example: Example, text: str) -> None:
        self.part.note(f"column '{self.name}' {text}", example.line)

    def declared_as(self, data_type: str) -> str:
        """For a message: the setting that gives the column this type."""
        return setting("columns", {self.name: {"data_type": data_type}})

    def shapes(self, *kinds: str) -> list[str]:
        return [shape for shape in self.examples if kind(shape) in kinds]

    @property
    def kinds(self) -> set[str]:
        if self.fits_format and self.counts.keys() - {"missing"}:
            spelling = str(self.date_format)
            timed = "timestamp" if re.search("%-?[HIT]", spelling) else "date"
            return {"instant" if re.search("%[zZ]", spelling) else timed}
        return self.counts.keys() - {"missing"}

    @property
    def marks(self) -> frozenset[str]:
        """The decimal marks under which all its numbers can be read."""
        return frozenset(".,").intersection(*map(marks, self.shapes("number")))

    def add(self, values: pa.Array, lines: pa.Array) -> None:
        is_text = self._may_be_text and self.counts["text"] + self.counts["code"] > PLAINLY_TEXT
        if values.null_count == len(values) or (
            (is_text or self.is_free_text) and not self.fits_format
        ):
            return
        shaped = marked_shapes_of(values := half_width(values))
        shapes = self._count(values, shaped, lines)
        if self.fits_format:
            present = only(values, shaped, [s for s in shapes if kind(s) != "missing"])
            parsed = dates.strptime(present, str(self.date_format))
            self.fits_format = parsed.null_count == present.null_count
        if self._is_json and self.kinds and not self.kinds & MOMENTS:
            self.counts["text"], self.is_free_text = 1, self._may_be_text  # "12" is text there.
        if self.is_free_text:
            return
        for mark, known in self.measured.items():
            if large := [s for s in shapes if mark in marks(s) and numbers.needs_values(s)]:
                found = numbers.measure(only(values, shaped, large).drop_null(), mark)
                self.measured[mark] = max(known[0], found[0]), max(known[1], found[1])
        if moments := [shape for shape in shapes if kind(shape) in MOMENTS]:
            values = values if moments == shapes else only(values, shaped, moments)
            self._try_orders(values, moments, lines)

    def _count(self, values: pa.Array, shaped: pa.Array, lines: pa.Array) -> list[str]:
        found, counts = pc.value_counts(shaped).flatten()
        shapes, texts = [], len(self.shapes("text"))
        for shape, count in zip(found.to_pylist(), counts.to_pylist(), strict=True):
            if shape is None:
                continue
            shapes.append(shape)
            self.counts[kind(shape)] += count
            if shape not in self.examples:
                texts += kind(shape) == "text"
                if kind(shape) != "text" or texts < FREE_TEXT:
                    at = pc.index(shaped, shape).as_py()
                    self.examples[shape] = Example(lines[at].as_py(), values[at].as_py())
                elif self._may_be_text and not self.fits_format:
                    self.is_free_text = True
                    break
        return shapes

    def _try_orders(self, values: pa.Array, shapes: list[str], lines: pa.Array) -> None:
        self.orders = self.orders or dates.orders(values, shapes)
        readings: list[pa.Array] = []
        for order in ("dmy", "mdy", "ymd") if len(self.orders) > 2 else ("dmy", "mdy"):
            if order in self.refuted:
                continue
            if not readings or self.orders:
                readings.append(dates.parse(values, shapes, order))
                self.last_parsed[order] = values, readings[-1]
            if readings[-1].null_count > values.null_count:
                unread = pc.and_(values.is_valid(), readings[-1].is_null())
                self.refuted[order] = first(unread, values, lines)
        for other in readings[1:]:
            if not self.two_ways and (differs := pc.not_equal(readings[0], other)).true_count:
                self.two_ways = first(differs, values, lines)

    def moments(self, values: pa.Array, shapes: list[str], order: str) -> pa.Array:
        """As `dates.parse`. On a guess, a block is cast just after it was surveyed."""
        if not (order in self.last_parsed and self.last_parsed[order][0].equals(values)):
            return dates.parse(values, shapes, order)
        return self.last_parsed[order][1]

    @property
    def open_orders(self) -> list[str]:
        """The date orders that can read every value."""
        return [order for order in self.orders or ["dmy"] if order not in self.refuted]
