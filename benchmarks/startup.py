"""The commands that need no dlt, beside the cost of importing it."""

import sys
from functools import partial

from harness import PROJECT, REPOSITORY, measure, median, report

commands = {
    'python -c "import dlt"': [sys.executable, "-c", "import dlt"],
    **{words: [*PROJECT, *words.split()] for words in ("--help", "pipeline list", "config show")},
}
report(
    "Start-up, median of 7",
    {name: median(partial(measure, command, REPOSITORY), 7) for name, command in commands.items()},
)
