import dlt
import pytest
from dlt.common.configuration import configspec, resolve_configuration
from dlt.common.configuration.providers import CustomLoaderDocProvider
from dlt.common.configuration.specs import BaseConfiguration

from project.backends import backend
from project.environment import providers

SECTIONS = ("sources", "shop")
NESTED = {"sources": {"shop": {"page_size": 7}}}


@configspec
class Paging(BaseConfiguration):
    page_size: int = 100
    region: str | None = None


def page_size():
    return resolve_configuration(Paging(), sections=SECTIONS).page_size


def test_a_setting_that_nobody_names_is_not_looked_up(make_project, monkeypatch):
    asked = set()
    monkeypatch.setattr(providers, "HAS_MOUNTED_SECRETS", False)
    with make_project("", {".dlt/config.toml": "sources.shop.region = 'eu'"}).api().active():
        monkeypatch.setattr(
            providers.QualifiedVariables, "get_value", lambda _, key, *__: (asked.add(key), key)
        )
        found = resolve_configuration(Paging(), sections=SECTIONS)
    assert (found.page_size, found.region, asked) == (100, "eu", {"region"})


@pytest.mark.parametrize("way", ["variable", "assignment", "provider"])
def test_a_setting_that_a_source_makes_during_the_run_is_found(make_project, monkeypatch, way):
    with make_project().api().active():
        assert page_size() == 100
        if way == "variable":
            monkeypatch.setenv("SOURCES__PAGE_SIZE", "7")
        elif way == "assignment":
            dlt.config["sources.shop.page_size"] = 7
        else:
            dlt.config.register_provider(CustomLoaderDocProvider("own", lambda: NESTED))
        assert page_size() == 7


def test_a_setting_that_only_the_back_end_gives_is_found(make_project):
    project = make_project("destinations: {lake: {type: ducklake}}").api()
    with project.active():
        assert backend(project.context, "lake").configuration().override_data_path is True
