"""Part of a source never stands in for the whole: a table that loses the rows which a load lacks
gets all of them, whatever cursor it has or is fed by."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from project.rows.spec.table import Feeds, TableSpec


@dataclass(frozen=True)
class Doubling:
    """Reading `parent` from the start, as `wanting` needs, would append rows to `table` again."""

    table: TableSpec
    parent: str
    wanting: str

    @property
    def cause(self) -> str:
        return (
            f"'{self.wanting}' needs every row of '{self.parent}', and reading those again would "
            f"double the rows of table '{self.table.table}', which is appended to"
        )

    hint = "Give that table a `primary_key` and `write_disposition: merge`."


def needs_every_row(spec: TableSpec, parents: list[str]) -> bool:
    """`parents` are the resources that feed it and have a cursor."""
    if spec.writing.loses == "group":
        return bool(spec.cursor or parents) and not spec.bounds_groups(parents)
    return spec.writing.loses == "table"


def doublings(
    specs: Mapping[str, list[TableSpec]],
    feeds: Feeds,
    wanting: Collection[str],
    with_state: Collection[str],
    filtering: Collection[str],
) -> Iterator[Doubling]:
    """The resources `wanting` and their parents are read from the start. Of those `with_state`,
    the ones `filtering` have a cursor that can still choose their own new rows."""
    for name in wanting:
        for parent in filter(with_state.__contains__, [name, *feeds.above(name)]):
            for fed in sorted({parent, *feeds.below([parent])} - {name, *filtering}):
                for spec in specs.get(fed, []):
                    if spec.appends:
                        yield Doubling(spec, parent, name)
