"""dbt's own command line, with nothing of ours in its process or its profile."""

import gc
import json
import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit


def lake_in(folder):
    """A DuckLake destination that `output_on` can describe."""
    credentials = {"catalog": f"sqlite:///{folder}/lake.sqlite", "storage": f"{folder}/lake.files"}
    return {"type": "ducklake", "credentials": credentials}


def output_on(destination, schema):
    """The output of a dbt profile that a user would write for an entry of `destinations`."""
    credentials = destination["credentials"]
    if destination["type"] == "postgres":
        url = urlsplit(credentials)
        server = {"host": url.hostname, "port": url.port, "dbname": url.path[1:]}
        account = {"user": url.username, "password": url.password}
        return {"type": "postgres", "schema": schema, **server, **account}
    output = {"type": "duckdb", "schema": schema, "settings": {"TimeZone": "UTC"}, "attach": []}
    if destination["type"] == "duckdb":
        return output | {"path": credentials}
    path = f"ducklake:sqlite:{credentials['catalog'].removeprefix('sqlite:///')}"
    options = {"data_inlining_row_limit": 0, "meta_journal_mode": "WAL"}
    output["attach"].append({"path": path, "alias": "ducklake", "options": options})
    output["database"] = output["settings"]["search_path"] = "ducklake"
    return output


@contextmanager
def plain_dbt():
    """Yields a function that runs a command, which must succeed, with no wait for dbt's imports."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, "-P", __file__], **pipes) as server:

        def run(folder, *arguments):
            print(json.dumps([str(folder), *map(str, arguments)]), file=server.stdin, flush=True)
            lines = []
            while (line := server.stdout.readline()) and not line.startswith("exit code"):
                lines.append(line)
            assert line == "exit code 0\n", "".join(lines)

        yield run


def _command(folder, *arguments):
    from dbt.cli.main import cli

    os.chdir(folder)
    cli([*arguments, "--quiet", "--no-use-colors"])


if __name__ == "__main__":
    gc.disable()
    import dbt.cli.main  # noqa: F401

    processes = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    for request in sys.stdin:
        process = processes.Process(target=_command, args=json.loads(request))
        process.start()
        process.join()
        print("exit code", process.exitcode, flush=True)
