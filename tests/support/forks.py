"""Processes that start with dlt already imported, which is most of what a small run costs."""

import gc
import multiprocessing
import os
import sys

IMPORTED = """
    pytest pandas pyarrow.parquet pyarrow.dataset psycopg2 sqlalchemy sqlglot.dialects.duckdb
    sqlglot.dialects.postgres dlt.sources.rest_api dlt.sources.sql_database project.cli
    project.api.project project.backends.ducklake project.backends.postgres.backend
    project.extract.python
    project.extract.rest_api project.load.commands.backfill project.run.runner project.run.sharing
""".split()  # noqa: SIM905


def start(function, *arguments):
    """Call `function` in a new process, which has this one's variables."""
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(IMPORTED)
    process = server.Process(target=_call, args=(dict(os.environ), function, arguments))
    process.start()
    return process


def _call(variables, function, arguments):
    gc.freeze()  # A collection would copy all of the server's memory.
    gc.set_threshold(500_000, 50, 100)
    os.environ.clear()
    os.environ.update(variables)
    function(*arguments)


class Command:
    """A running command line, with as much of `Popen` as tests need. Its stdout is dropped."""

    def __init__(self, root, words, env, first=None):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        with ours, theirs:
            self._process = start(_command_line, root, words, env, first, theirs)
            self.stderr = os.fdopen(os.dup(ours.fileno()), encoding="utf-8")
        self.pid, self.kill = self._process.pid, self._process.kill
        self.terminate = self._process.terminate

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "it is still running"
        with self.stderr:
            return None, self.stderr.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.join()
        self.stderr.close()


def _command_line(root, words, env, first, stderr):
    from project.cli import main

    os.chdir(root)
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(stderr.fileno(), 2)
    stderr.close()
    sys.argv = ["project", *words]
    if first:
        first()
    main()
