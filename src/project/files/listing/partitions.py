"""Hive-style folders: in `sales/region=eu/part-0.parquet`, the path holds a column."""

import re
from urllib.parse import unquote

PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "")
# The names that Spark, Hive, Arrow, DuckDB and their like make up for files.
MADE_UP = re.compile(r"(part|data|file|chunk|batch|run|output)(?![a-z])|[0-9a-f-]{16}|\d", re.I)


def values(name: str) -> dict[str, str | None]:
    """The columns in the folders of a file's name."""
    found = filter(None, map(PARTITION.fullmatch, name.split("/")[:-1]))
    return {unquote(m[1]): None if m[2] in NO_VALUE else unquote(m[2]) for m in found}


def table_stem(stem: str, root: str) -> str:
    """`sales/region=eu/part-0` gives `sales`, and `day=1/orders_1` gives `orders`.

    `root` is the name of the folder that holds it all.
    """
    *folders, file = stem.split("/")
    plain = [re.sub(r"\.(parquet|csv|json)$", "", f) for f in folders if not PARTITION.fullmatch(f)]
    if len(plain) == len(folders):
        return stem
    for value in filter(None, values(stem).values()):
        file = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "", file, flags=re.I)
    own = "" if MADE_UP.match(file) else re.split(r"[\W_]\d|\d*(?:\.|$)", file)[0].strip("_- ")
    return "/".join(dict.fromkeys(filter(None, [*plain, own]))) or root
