"""dlt asks every provider, under every section, for each of its settings. Nearly all are unset,
and asking is a sixth of a small load.

Test: `tests/environment/patches/test_unset_settings.py`.
"""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from dlt.common.configuration import resolve
from dlt.common.configuration.container import Container
from dlt.common.configuration.specs import PluggableRunContext
from dlt.common.configuration.specs.base_configuration import (
    extract_inner_hint,
    is_base_configuration_inner_hint,
)
from dlt.common.configuration.specs.config_section_context import ConfigSectionContext
from dlt.common.typing import is_optional_type

USUAL = (str | None, bool, int, str, float, int | None, bool | None, float | None)

_dlts_field = vars(resolve)["_resolve_config_field"]


class KnowsItsKeys:
    """A mixin for providers."""

    def may_hold(self, key: str, sections: Sequence[str]) -> bool:
        """False only if no look-up of `key`, under any of these sections, can find a value."""
        raise NotImplementedError


def skip_unset_settings() -> None:
    vars(resolve)["_resolve_config_field"] = _field


def words_of_variables() -> frozenset[str]:
    """The sections and keys in the names of the environment's variables, as they are now."""
    return _words(tuple(vars(os.environ)["_data"]))  # Iterating `os.environ` decodes each name.


@lru_cache(1)
def _words(names: tuple[str | bytes, ...]) -> frozenset[str]:
    return frozenset(word.strip("_") for name in names for word in os.fsdecode(name).split("__"))


def _field(
    key: str,
    hint: Any,
    default: object,
    explicit: object,
    config: object,
    section: str,
    sections: tuple[str, ...],
    embedded: tuple[str, ...],
    accept_partial: bool,
) -> tuple[object, list[object]]:
    # A setting that is needed is looked up in full, so that its error can say where it belongs.
    if explicit is None and (default is not None or is_optional_type(hint)) and _is_plain(hint):
        container = Container()
        around = (*(sections or container[ConfigSectionContext].sections), *embedded, section)
        if not any(
            not isinstance(provider, KnowsItsKeys) or provider.may_hold(key, around)
            for provider in container[PluggableRunContext].providers.providers
        ):
            return default, []
    return _dlts_field(
        key, hint, default, explicit, config, section, sections, embedded, accept_partial
    )


def _is_plain(hint: Any) -> bool:
    """Not a group of settings, whose own fields somebody may have named."""
    return hint in USUAL or not is_base_configuration_inner_hint(extract_inner_hint(hint))
