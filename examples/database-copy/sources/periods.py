"""A source can be a plain function. Its arguments come from dlt.yml."""

from datetime import date, timedelta


def days(year: int):
    day = date(year, 1, 1)
    while day.year == year:
        yield {"day": day, "week": day.isocalendar().week, "is_weekend": day.weekday() >= 5}
        day += timedelta(days=1)
