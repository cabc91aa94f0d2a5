"""A project in a scratch folder, driven as a user would."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from click.testing import CliRunner
from support import forks

from project import Project
from project.cli import app

REPOSITORY = Path(__file__).parents[2]


@dataclass
class Result:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


class Folder:
    def __init__(self, root, manifest=None, files=None):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        if manifest is not None:
            self.write("dlt.yml", manifest)
        for name, content in (files or {}).items():
            self.write(name, content)

    def write(self, name, content):
        """Text is dedented; bytes are written as they are."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    def cli(self, *args, env=None, input=None):
        with chdir(self.root):
            done = CliRunner().invoke(
                app, [str(arg) for arg in args], env=env, input=input, catch_exceptions=False
            )
        return Result(done.exit_code, done.stdout, done.stderr)

    def ok(self, *args, **settings):
        """`cli`, for a command that must succeed."""
        result = self.cli(*args, **settings)
        assert result.exit_code == 0, result.output
        return result

    def spawn(self, *args, env=None):
        """Start the command line in a process of its own."""
        return subprocess.Popen(
            [sys.executable, "-m", "project", *map(str, args)],
            cwd=self.root,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def fork(self, *args, env=None):
        """As `spawn`, without the wait for imports."""
        if sys.platform == "win32":
            return self.spawn(*args, env=env)
        return forks.Command(self.root, args, env or {})

    def api(self, profile=None):
        return Project.load(self.root, profile)

    def rows(self, dataset, sql, profile=None):
        return self.api(profile).dataset(dataset).query(sql).fetchall()

    def files_holding(self, text):
        """The generated files in which `text` can be found."""
        found = (self.root / "_data").rglob("*")
        return [path for path in found if path.is_file() and text.encode() in path.read_bytes()]


FEED = """
    import json
    from pathlib import Path

    import dlt

    def items(cursor=dlt.sources.incremental("id")):
        yield json.loads(Path(__file__).with_name("items.json").read_text(encoding="utf-8"))
"""


def shop(root, destination="ducklake", more="", rows=({"id": 1, "name": "pen"},)):
    """A project whose pipeline `shop` merges sources/items.json into the dataset `raw`."""
    manifest = f"""
        sources:
          shop:
            type: feed.items
            tables:
              items: {{primary_key: id, write_disposition: merge}}
        destinations:
          store: {{type: {destination}}}
        pipelines:
          shop: {{source: shop, destination: store, dataset_name: raw}}
    """
    folder = Folder(root, dedent(manifest) + dedent(more), {"sources/feed.py": FEED})
    feed(folder, rows)
    return folder


def feed(folder, rows):
    folder.write("sources/items.json", json.dumps(list(rows)))
