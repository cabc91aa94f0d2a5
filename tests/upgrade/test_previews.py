"""A preview that the last release left waiting is published whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.marts import FILES, MODELS, marts
from support.programs import give_up

pytestmark = pytest.mark.slow

HOOKS = [
    "create table if not exists {{ target.database }}.marts.runs (n int)",
    "insert into {{ target.database }}.marts.runs values (1)",
]
SCRIPT = """
import sys
from pathlib import Path

import project

assert Path(project.__file__).is_relative_to(sys.argv[1])
loaded = project.Project.load()
loaded.run()
Path("transformations/t/models/orders.sql").write_text(sys.argv[2])
Path("transformations/t/models/seen.sql").write_text(sys.argv[3])
loaded.preview()
"""


@pytest.mark.parametrize("kind", ["duckdb", "ducklake"])
def test_a_waiting_preview_is_published(kind, tmp_path):
    if not (released := os.getenv("RELEASED_SRC")):
        give_up("RELEASED_SRC does not name the src folder of the last release")
    released = str(Path(released).resolve())
    settings = json.dumps({"name": "t", "profile": "t", "on-run-end": HOOKS})
    doubled = MODELS["orders"].replace("select *", "select id, amount * 2 as amount")
    with marts(kind, tmp_path, files=FILES | {"dbt_project.yml": settings}) as shop:
        shop.orders(_1=2, _2=3)
        subprocess.run(
            [sys.executable, "-P", "-c", SCRIPT, released, doubled, f"{MODELS['seen']} where true"],
            cwd=shop.root,
            env=os.environ | {"PYTHONPATH": released},
            check=True,
        )
        assert shop.state() == (5, 5, 1, 2, 2)
        shop.ok("publish")
        assert shop.state() == (10, 10, 2, 2, 2)
        both = "select (select count(*) from marts.runs), sum(amount) from raw.orders"
        assert shop.execute(both) == [(2, 5)]
