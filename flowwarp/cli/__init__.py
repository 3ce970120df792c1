"""The `flowwarp` command."""

import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from flowwarp.version import __version__

INTERRUPTED = 130  # as shells report Ctrl-C
COMMANDS = {
    "warp": "Turn a clip, a scene or flows into noise, or into a motion file.",
    "generate": "Generate a video that follows a motion or passes through images.",
    "finetune": "Train a LoRA so that a video model follows warped noise.",
    "restyle": "Redraw or upscale a video with an image model.",
    "edit": "Drag parts of an image and move the camera, in a browser.",
    "evaluate": "Score noise or a generated video against its motion.",
    "doctor": "Show which versions and backends are installed.",
}


class LazyGroup(click.Group):
    """Imports a command only when it is run, so that `--help` and each command start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        return (
            pkgutil.resolve_name(f"{__name__}.{cmd_name}:{cmd_name}")
            if cmd_name in COMMANDS
            else None
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(COMMANDS.items())


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, prog_name="flowwarp")
def commands() -> None:
    """Make Gaussian noise that follows motion, and use it to steer video diffusion models."""


def report(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(line.strip() for line in str(message).splitlines())}", err=True)


def fail(message: object, status: int = 1) -> NoReturn:
    report("error", message)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and prints each warning or error as one line."""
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
