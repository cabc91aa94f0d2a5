"""The root command: options that go anywhere on the line, and errors as exit codes."""

import signal
import sys
import threading
from pathlib import Path

import click

from project.cli.common import Options, completer
from project.cli.output import print_json
from project.errors import Interrupted, ProjectError, RunError
from project.masking import mask

GLOBAL_VALUES = ("--profile", "--project-dir")
GLOBAL_FLAGS = ("--json", "--debug")


class App(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Move the global options to the front, where click looks for them."""
        front, rest, words = [], [], iter(args)
        for word in words:
            if word == "--":
                rest += [word, *words]
            elif word in GLOBAL_VALUES:
                value = next(words, None)
                if value is None:
                    return super().parse_args(ctx, [word])
                front += [word, value]
            elif word in GLOBAL_FLAGS or word.partition("=")[0] in GLOBAL_VALUES:
                front.append(word)
            else:
                rest.append(word)
        return super().parse_args(ctx, front + rest)

    def invoke(self, ctx: click.Context) -> object:
        options = ctx.obj = Options(**ctx.params, stdout=sys.stdout)
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
        failure: ProjectError
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            failure = Interrupted()
        except ProjectError as error:
            failure = error
        except Exception as error:
            if options.debug:
                raise
            failure = RunError(f"{type(error).__name__}: {error}", "Add --debug to see where.")
        click.echo(mask(str(failure)), err=True)
        if options.as_json:
            print_json({"status": "failed", "error": mask(str(failure))})
        raise click.exceptions.Exit(failure.exit_code)


@click.group(cls=App, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--profile", help="The profile to use.", shell_complete=completer("profile"))
@click.option(
    "--project-dir",
    type=click.Path(path_type=Path),
    help="Where to start looking for dlt.yml.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option("--debug", is_flag=True, help="Show tracebacks.")
@click.version_option(package_name="dlt-manifest")
def app(**_: object) -> None:
    """A whole data platform in one dlt.yml.

    The options below go anywhere on the line.
    """
