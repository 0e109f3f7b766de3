"""The `mrf` command."""

from __future__ import annotations

import io
import os
import pkgutil
import sys
import warnings
from importlib import import_module
from typing import Any

import click

import mrf
from mrf.cli import commands

# The shell's statuses for these signals. Click would give 1, which `mrf check` keeps for "fails".
INTERRUPTED, READER_GONE = 130, 141


class Failure(click.ClickException):
    """Bad input or a refusal: one line, and the exit status that usage errors have."""

    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every letter
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except mrf.MRFError as error:
            raise Failure(str(error)) from None
        except MemoryError:
            raise Failure("out of memory") from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            ctx.exit(READER_GONE)
        except OSError as error:
            cause = error.strerror or str(error)
            raise Failure(f"{error.filename}: {cause}" if error.filename else cause) from None


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(mrf.__version__, prog_name="mrf")
def main() -> None:
    """Markov random fields, factor graphs and conditional random fields."""
