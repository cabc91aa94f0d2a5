import subprocess
import sys

import pytest
from dlt.common.destination import reference
from support.loads import Shop, batch

from project.backends.ducklake import DuckLake


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_a_run_resolves_its_destination_once(tmp_path, monkeypatch):
    """Once for each way of asking, that is: with and without credentials, a dataset, a pipeline."""
    shop = Shop(tmp_path, kinds="merge")
    calls = counted(monkeypatch, reference, "resolve_configuration")
    shop.load(batch(1))
    assert 0 < len(calls) <= 7
    assert shop.ids("merges") == [1]


@pytest.mark.slow
def test_a_run_attaches_the_lake_once(tmp_path, monkeypatch):
    shop = Shop(tmp_path, "{type: ducklake}", kinds="merge")
    shop.load(batch(1))
    calls = counted(monkeypatch, DuckLake, "_attached")
    shop.load(batch(1, 2))
    assert len(calls) == 1
    assert shop.ids("merges") == [1, 2]


@pytest.mark.slow
def test_a_run_that_reads_no_database_does_not_import_sqlalchemy(tmp_path):
    shop = Shop(tmp_path, "{type: ducklake}", kinds="merge")
    shop.offer(batch(1))
    code = "import sys, project; project.Project.load().run(); print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=shop.root).strip() == b"False"
