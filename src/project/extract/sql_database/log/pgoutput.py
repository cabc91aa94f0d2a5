"""Finds in `pgoutput`'s messages which keys have changed. The rows come from the snapshot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from struct import Struct

BEGIN, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BRIUDT"
TEXT = ord("t")
# Past this many keys, a table is read whole, which needs no memory for them.
MAX_KEYS = 1_000_000
_BEGIN, _INT, _SHORT = Struct(">xQ8xI"), Struct(">I"), Struct(">H")


@dataclass
class Changes:
    """Of one table, from the position `since` on. Keys are as the server spells them."""

    key: list[str]
    since: int
    keys: set[tuple[bytes, ...]] = field(default_factory=set)
    is_truncated: bool = False
    # The log does not tell all that has changed.
    is_unknown: bool = False


@dataclass(frozen=True)
class Snapshot:
    """Transaction ids, of which the log has the lower 32 bits."""

    first_unseen: int
    running: frozenset[int]

    @classmethod
    def of(cls, text: str) -> "Snapshot":
        _, end, running = text.split(":")
        return cls(int(end), frozenset(int(id_) % 2**32 for id_ in running.split(",") if id_))

    def sees(self, transaction: int) -> bool:
        is_later = (transaction - self.first_unseen) % 2**32 < 2**31
        return not is_later and transaction not in self.running


def collect(
    messages: Iterable[bytes], tables: Mapping[int, list[Changes]], seen: Snapshot
) -> int | None:
    """Fill `tables` from the transactions that the snapshot sees. A partition's id has several.

    Returns the position of the first commit that it does not see, where the next run must start.
    """
    unseen, commit, is_seen = None, 0, False
    places: dict[int, list[tuple[Changes, list[int]]]] = {}
    for message in messages:
        kind = message[0]
        if kind == BEGIN:
            commit, transaction = _BEGIN.unpack(message)
            is_seen = seen.sees(transaction)
            unseen = unseen if is_seen or unseen is not None else commit
        elif kind == RELATION and (id_ := _INT.unpack_from(message, 1)[0]) in tables:
            names = _column_names(message)
            places[id_] = [(t, [names.index(n) for n in t.key if n in names]) for t in tables[id_]]
        elif kind == TRUNCATE and is_seen:
            for at in range(6, len(message), 4):
                for table in tables.get(_INT.unpack_from(message, at)[0], ()):
                    if commit >= table.since:
                        table.is_truncated = table.is_unknown = True
        elif kind in (INSERT, UPDATE, DELETE) and is_seen:
            for table, key_at in places.get(_INT.unpack_from(message, 1)[0], ()):
                if commit >= table.since and not table.is_unknown:
                    _add_keys(message, key_at, table)
    return unseen


def _add_keys(message: bytes, places: list[int], table: Changes) -> None:
    """An update has the old row before the new one, if the key has changed or is stored apart."""
    at, old = 5, None
    while at < len(message) and len(places) == len(table.key):
        is_last = message[0] != UPDATE or message[at] == ord("N")
        count = max(places) + 1 if is_last else _SHORT.unpack_from(message, at + 1)[0]
        values: list[bytes | None] = []
        at += 3
        for _ in range(count):
            if message[at] == TEXT:
                start = at + 5
                at = start + _INT.unpack_from(message, at + 1)[0]
                values.append(message[start:at])
            else:  # Null, or a large value that has not changed.
                values.append(old[len(values)] if old and message[at] == ord("u") else None)
                at += 1
        key = tuple([value for place in places if (value := values[place]) is not None])
        if len(key) == len(places):
            table.keys.add(key)
        if is_last:
            break
        old = values
    if len(places) < len(table.key) or len(table.keys) > MAX_KEYS:
        table.is_unknown = True
        table.keys.clear()


def _column_names(message: bytes) -> list[str]:
    at = message.index(0, message.index(0, 5) + 1) + 2
    names, (count,), at = [], _SHORT.unpack_from(message, at), at + 2
    for _ in range(count):
        end = message.index(0, at + 1)
        names.append(message[at + 1 : end].decode())
        at = end + 9
    return names
