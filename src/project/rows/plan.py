"""What a load does besides adding its files. Saved in the package, and obeyed by the commit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from types import MappingProxyType
from typing import Any, Self, cast

from dlt.common.storages.load_package import TLoadPackageState


@dataclass(frozen=True)
class Listed:
    """Picks the stored rows that have one of `values` in `column`."""

    column: str
    values: list[str]


@dataclass(frozen=True)
class Overlap:
    """Picks the stored rows that equal an arriving one in `key`, or in all their data if it is
    empty. `loads` keeps it to the rows of those loads."""

    key: list[str]
    loads: list[str] | None


@dataclass
class PlanDraft:
    """The plan while a load is extracted. Tables are root tables; nested rows go with their
    parents. Only the pipeline's own rows are ever picked: those loaded under its schema's name,
    or under one of its `former_names`."""

    deleted_rows: dict[str, Listed] = field(default_factory=dict)
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    former_names: dict[str, list[str]] = field(default_factory=dict)
    # Spares a merge the search for repeated keys.
    keys_are_unique: bool = False

    def delete(self, table: str, column: str, values: list[str]) -> None:
        if values:
            self.deleted_rows.setdefault(table, Listed(column, [])).values.extend(values)

    def owners(self, table: str, schema: str) -> list[str]:
        return [schema, *self.former_names.get(table, [])]

    def save(self, package_state: TLoadPackageState) -> None:
        cast(dict[str, object], package_state).update(asdict(self))


@dataclass(frozen=True)
class LoadPlan:
    """A saved draft, with the tables that dlt's refresh drops or empties."""

    deleted_rows: Mapping[str, Listed]
    overlaps: Mapping[str, Overlap]
    former_names: Mapping[str, list[str]]
    keys_are_unique: bool
    dropped_tables: frozenset[str]
    emptied_tables: frozenset[str]

    @classmethod
    def of(cls, package_state: TLoadPackageState) -> Self:
        """A package that plain dlt made has only the tables of a refresh."""
        saved = cast(Mapping[str, Any], package_state).get
        return cls(
            MappingProxyType({t: Listed(**each) for t, each in saved("deleted_rows", {}).items()}),
            MappingProxyType({t: Overlap(**each) for t, each in saved("overlaps", {}).items()}),
            MappingProxyType(saved("former_names", {})),
            saved("keys_are_unique", False),
            frozenset(table["name"] for table in saved("dropped_tables", [])),
            frozenset(table["name"] for table in saved("truncated_tables", [])),
        )

    def owners(self, table: str, schema: str) -> list[str]:
        return [schema, *self.former_names.get(table, [])]

    def __str__(self) -> str:
        """A line for each thing that goes. Values are left out, since they may be private."""
        lines = [f"drop table {table}" for table in sorted(self.dropped_tables)]
        lines += [f"empty table {table}" for table in sorted(self.emptied_tables)]
        lines += [
            f"delete from {table} by {listed.column} ({len(listed.values):,} listed)"
            for table, listed in self.deleted_rows.items()
        ]
        lines += [
            f"delete from {table} what arrives again, by {', '.join(overlap.key) or 'all columns'}"
            for table, overlap in self.overlaps.items()
        ]
        return "\n".join(lines) or "only write the arriving rows"
