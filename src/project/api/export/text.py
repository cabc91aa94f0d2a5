"""Values as text and JSON show them."""

from datetime import date, time


def plain(value: object) -> str:
    """The text for a value that the format has no type for."""
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def json_text(document: object, indent: int | None = None) -> str:
    import simplejson  # Unlike the standard library's, it writes decimals exactly.

    return simplejson.dumps(
        document, default=plain, indent=indent, ensure_ascii=False, ignore_nan=True, encoding=None
    )
