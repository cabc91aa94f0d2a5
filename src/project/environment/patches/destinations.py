"""Variants of dlt's destinations, which store the same state as the plain ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from dlt.common.configuration.container import Container
from dlt.common.configuration.specs.config_section_context import ConfigSectionContext
from dlt.common.destination import AnyDestination, DestinationCapabilitiesContext
from dlt.common.destination.client import DestinationClientConfiguration as Configuration
from dlt.common.normalizers.naming import NamingConvention

# One of dlt's destination classes, a variant of one, or a function that makes a destination.
Factory = Callable[..., AnyDestination]


def variant(
    factory: Factory,
    *,
    capabilities: Callable[[DestinationCapabilitiesContext], None] = lambda _: None,
    client: Callable[[type], type] = lambda dlts_own: dlts_own,
    spec: type[Configuration] | None = None,
) -> Factory:
    """A subclass of `factory`. `capabilities` changes them; `client` gives the client's class.

    Test: `test_plain_dlt_and_we_take_turns_on_one_dataset`.
    """
    base: Any = factory
    plain = next(kind for kind in base.__mro__ if kind.__module__.startswith("dlt."))

    class Variant(base):
        __orig_base__ = plain  # dlt reads the arguments' defaults from the class that this names.
        destination_type = f"dlt.destinations.{plain.__name__}"

        @cached_property
        def client_class(self) -> type:
            return client(super().client_class)

        @classmethod
        def adjust_capabilities(
            cls,
            caps: DestinationCapabilitiesContext,
            config: Configuration,
            naming: NamingConvention | None,
        ) -> DestinationCapabilitiesContext:
            capabilities(caps)
            return super().adjust_capabilities(caps, config, naming)

    Variant.spec = spec or base.spec
    return Variant


def resolve_once(
    destination: AnyDestination, active: Callable[[], AbstractContextManager[None]]
) -> None:
    """Have the destination resolve its settings inside `active`, and once for each dataset.

    dlt resolves them fifteen times a load. Test: `tests/backends/test_base.py`.
    """
    resolve = active()(destination.configuration)  # type: ignore[operator]
    known: dict[str, dict[str, object]] = {}

    def configuration(initial: Configuration | None, accept_partial: bool = False) -> Configuration:
        if not initial or initial.is_resolved() or initial.get("staging_config"):
            return resolve(initial, accept_partial)
        given = [*initial.items(), *destination.config_params.items()]
        plain = [(name, value) for name, value in given if isinstance(value, str | int)]
        key = repr([plain, accept_partial, Container()[ConfigSectionContext].pipeline_name])
        if key not in known:
            known[key] = dict(vars(resolve(initial, accept_partial)))
        vars(initial).update(known[key])  # dlt's loader reads the object that it gave.
        return initial

    vars(destination)["configuration"] = configuration


def for_dataset(destination: AnyDestination, dataset: str) -> Configuration:
    """What a destination's configuration starts from. Test: `tests/backends/test_base.py`."""
    initial = destination.spec()
    vars(initial)["dataset_name"] = dataset
    return initial
