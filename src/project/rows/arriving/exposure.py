"""Stops a load in which a field that `hash` or `drop` names may come under another name."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from project.errors import UsageError, suggest
from project.rows.arriving.table import ArrivingTable
from project.rows.checks.privacy import Path, Privacy, Sightings
from project.rows.naming import fold
from project.rows.state.model import HiddenFields
from project.rows.target.orders import Stop
from project.rows.target.target import Target


def check_hidden(entry: str, privacy: Privacy, tables: list[ArrivingTable], target: Target) -> None:
    """`tables` are those that the entry under `tables` hides fields of."""
    if not any(table.counts.read > table.counts.outside_cursor for table in tables):
        return
    known = {name: kind for table in tables for name, kind in _known_columns(table)}
    is_stored = any(table.name in target.before for table in tables)
    before = target.state.hidden.get(entry, HiddenFields())
    optional = set(before.optional)
    for rule, action in sorted(privacy.rules.items()):
        problem, seen = f"`{action}` names '{rule}', which no row has", privacy.sightings[rule]
        if rule not in privacy.matched and rule not in before.matched:
            hint = "If it comes only at times, list it under `columns`."
            error = UsageError(
                f"table '{entry}': {problem}, so nothing was loaded",
                " ".join(filter(None, [suggest(rule, privacy.fields), hint])),
            )
            target.stops.append(Stop(f"table '{entry}': {problem}", error, can_accept=False))
            continue
        is_steady = is_stored and rule not in optional
        suspects = _suspects(rule, seen, known, is_steady) if is_stored or seen.beside else ()
        for path, file in {path: file for file, path in suspects}.items():
            cause = (
                f"table '{entry}': '{rule}' has gone from rows that bring the new field "
                f"'{'.'.join(path)}'"
            )
            error = UsageError(
                f"{f'{file}: ' if file else ''}{cause}, which may be the same one and would be "
                "stored in clear, so nothing was loaded",
                f"Add it to `{action}`. If it is harmless, run once with --accept-changes.",
            )
            target.stops.append(Stop(cause, error))
        if rule not in privacy.matched:
            target.notes.append(f"{entry}: {problem} this time")
        if seen.apart:
            optional.add(rule)
    target.state.hidden[entry] = HiddenFields(sorted(privacy.rules), sorted(optional))


def _suspects(
    rule: str, seen: Sightings, known: dict[str, str | None], is_steady: bool
) -> Iterator[tuple[str | None, Path]]:
    """New fields that come only where the hidden one does not.

    Rows of several kinds have such fields too. So where the hidden field is still in other rows of
    the same file, and was not in every row before, the new one must be named like it.
    """
    for file, paths in seen.apart.items():
        for path in sorted(paths - seen.beside):
            starts = ["".join(map(fold, path[: n + 1])) for n in range(len(path))]
            # Keys inside a stored value have no columns to be known by.
            is_inside = any(known.get(start) in ("json", "text") for start in starts[:-1])
            has_gone = (is_steady or file not in seen.files) and not is_inside
            if starts[-1] not in known and (has_gone or _alike(rule, path[-1])):
                yield file, path


def _alike(rule: str, name: str) -> bool:
    one, other = fold(rule.rpartition(".")[2]), fold(name)
    return one in other or SequenceMatcher(None, one, other).ratio() >= 0.75


def _known_columns(root: ArrivingTable) -> Iterator[tuple[str, str | None]]:
    """The stored and the declared columns by their folded paths, with their types."""
    for name, table in root.target.before.items():
        if name == root.name or name.startswith(f"{root.name}__"):
            prefix = fold(name.removeprefix(root.name))
            for key, hints in table["columns"].items():
                yield (
                    prefix + fold(key) * (key != "value" or not prefix),
                    hints.get("data_type"),
                )
    # A row that tells of a deletion may have only its key and this mark.
    yield from ((fold(name), None) for name in root.layout.having("hard_delete"))
    # A database declares every column that it has, so after the first load only dlt.yml counts.
    is_new = root.name not in root.target.before
    for name, column in root.layout.columns.items():
        if column.is_fixed or (column.declared and is_new):
            yield fold(name), column.type["data_type"]
