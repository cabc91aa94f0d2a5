"""The command line: a module per noun, which parses, calls the API and prints."""

import gc
import importlib
import pkgutil

from project.cli.app import app

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")


def main() -> None:
    # Importing dlt makes many objects and little garbage; searching them often is wasted time.
    gc.set_threshold(100_000, 50, 100)
    try:
        app(prog_name="project", windows_expand_args=False)
    finally:
        gc.freeze()  # Spares the interpreter a last collection of everything dlt imported.
