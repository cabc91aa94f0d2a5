"""Settles `1.234` and `03/04/2024` from what other values prove, or asks."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from project.files.part import setting
from project.files.types import dates
from project.files.types.shapes import CURRENCY, NATIVE, marks, shape_of
from project.files.types.survey import MOMENTS, Survey

# For a column: the decimal marks (and their files' separators), date orders and currencies seen.
Proven = dict[str, list[str]]


def learn(survey: Survey, proven: Proven) -> set[str]:
    """Adds what the survey proves to `proven`, and returns those marks, orders and signs."""
    found = {"currency": re.findall(CURRENCY, "".join(survey.shapes("number")))}
    if survey.kinds == {"number"} and len(survey.marks) == 1:
        found["decimal"] = list(survey.marks)
        found["delimiter"] = [_delimiter(survey)]
        survey.part.marks |= survey.marks
    if survey.kinds <= MOMENTS and survey.orders and len(survey.open_orders) == 1:
        found["order"] = survey.open_orders
    for what, values in found.items():
        if values:
            proven[what] = list(dict.fromkeys([*proven.get(what, ()), *values]))
    return {value for values in found.values() for value in values}


def marks_of_percentages(values: pa.ChunkedArray) -> set[str]:
    """`41.10%` stays text, but shows its file's decimal mark like any number."""
    first = values[:200]
    if not pc.any(is_share := pc.ends_with(first, "%")).as_py():
        return set()
    found = {marks(shape_of(cell[:-1].strip())) for cell in first.filter(is_share).to_pylist()}
    return {min(fitting) for fitting in found if len(fitting) == 1}


def decimal_mark(survey: Survey, proven: Proven) -> str:
    if given := survey.part.file.settings.get("decimal"):
        return given
    # A file with another separator was saved under other settings.
    delimiter = _delimiter(survey)
    earlier = proven.get("decimal", [])
    is_alike = delimiter in proven.get("delimiter", [delimiter])
    for proved in survey.marks, survey.part.marks, earlier if is_alike else ():
        if len(proved) == 1:
            return min(proved)
    unclear = [s for s in survey.shapes("number") if re.search("[.,]", s) and NATIVE not in s]
    # Nobody writes pounds or dollars with three places after a comma.
    commas = [shape for shape in unclear if "," in shape and not re.match(r"[-(]?[$£¥₹]", shape)]
    is_usual = not commas and delimiter != ";" and earlier != [","]
    if not unclear or is_usual or not survey.marks:
        return "."
    raise survey.error(
        survey.examples[unclear[0]],
        "which could be a fraction or thousands",
        f"Set the table's decimal mark: {setting('decimal', '.')} or {setting('decimal', ',')}.",
    )


def date_order(survey: Survey, proven: Proven) -> str:
    if survey.date_format and len(given := dates.order_of(survey.date_format)) == 3:
        return given
    known, orders = proven.get("order", []), survey.open_orders
    if len(known) == 1 and known[0] in (orders or known):
        return known[0]
    if len(orders) < 2 or not survey.two_ways:
        return (orders or ["dmy"])[0]
    mark = re.sub(r"\d", "", survey.two_ways.value)[0]
    year = "%Y" if re.search(r"\d{4}", survey.two_ways.value[:10]) else "%y"
    codes = {"d": "%d", "m": "%m", "y": year}
    offers = (setting("date_format", mark.join(codes[c] for c in order)) for order in orders)
    first = "the day, the month or the year" if "ymd" in orders else "the day or the month"
    raise survey.error(
        survey.two_ways,
        f"and no value in it shows whether {first} comes first",
        f"Set the table's {' or '.join(offers)}.",
    )


def _delimiter(survey: Survey) -> str:
    return str(survey.part.dialect.get("delimiter"))
