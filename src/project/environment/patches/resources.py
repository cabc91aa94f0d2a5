"""What dlt's resources and cursors keep to themselves."""

from collections.abc import Callable, Iterator
from typing import Any

import yaml
from dlt.extract import DltResource
from dlt.extract.hints import TResourceHints
from dlt.extract.incremental import Incremental


class Unstated(str):
    """What we have dlt write into a resource that states no disposition. To dlt it is "append".

    Test: `tests/environment/patches/test_in_effect.py`.
    """


UNSTATED: Any = Unstated("append")
yaml.add_representer(Unstated, lambda dumper, _: dumper.represent_str("append"))


def written_hints(resource: DltResource) -> TResourceHints:
    """Without dlt's defaults. Test: `tests/load/test_life.py`."""
    return resource._hints or {}


def feeding_order(resource: DltResource) -> list[str]:
    """Its name, then that of its parent, and so on. Test: `tests/load/test_review.py`."""
    names, pipe = [], resource._pipe
    while pipe is not None and not pipe.is_empty:
        names.append(pipe.name)
        pipe = pipe.parent
    return names


def wrap_generator(resource: DltResource, wrapper: Callable[[Any], Iterator[Any]]) -> bool:
    """Has `wrapper` call the resource's function, if it has one.

    Test: `tests/extract/test_steps.py`.
    """
    function = resource._pipe.gen

    def items() -> Iterator[Any]:
        yield from wrapper(function)

    if callable(function):
        resource._pipe.replace_gen(items)  # type: ignore[arg-type]
    return callable(function)


def was_advanced(cursor: Incremental[Any]) -> bool:
    """Whether the source has moved it itself. Test: `test_dlts_own_cursor_settings_hold`."""
    return cursor._advanced


def show_last_value(cursor: Incremental[Any], value: object) -> None:
    """`advance` would turn the filter off, and is slow. Test: as for `was_advanced`."""
    cursor._current_last_value = value
