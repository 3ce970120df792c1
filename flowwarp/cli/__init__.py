"""The `flowwarp` command."""

import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from flowwarp.cli.doctor import doctor
from flowwarp.cli.edit import edit
from flowwarp.cli.evaluate import evaluate
from flowwarp.cli.finetune import finetune
from flowwarp.cli.generate import generate
from flowwarp.cli.restyle import restyle
from flowwarp.cli.warp import warp
from flowwarp.version import __version__

INTERRUPTED = 130  # as shells report Ctrl-C


@click.group(
    commands=[warp, generate, finetune, restyle, edit, evaluate, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="flowwarp")
def commands() -> None:
    """Gaussian noise that follows motion, for video diffusion models."""


def report(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(line.strip() for line in str(message).splitlines())}", err=True)


def fail(message: object, status: int = 1) -> NoReturn:
    report("error", message)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. Each warning or error is one line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: report("warning", message)
        try:
            commands.main(arguments, prog_name="flowwarp", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            fail(error.format_message(), error.exit_code)
        except click.Abort:
            fail("interrupted", INTERRUPTED)
        except OSError as error:
            fail(f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError:
            fail("out of memory; try a smaller size")
        except (ValueError, ImportError, RuntimeError) as error:
            fail(error)
        except Exception as error:
            fail(f"{type(error).__name__}: {error}")
