"""Opening inputs with clear errors, and writing outputs whole or not at all."""

import contextlib
import importlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

type PathLike = str | os.PathLike[str]

PARTIAL_NAMES = ".flowwarp-*.partial"  # folders, which only a kill leaves behind
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".avif")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".3gp", ".y4m"),
)


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def existing_file(name: PathLike) -> Path:
    path = Path(name)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not path.is_file():
        raise ValueError(f"{path}: not a regular file")
    if path.stat().st_size == 0:
        raise ValueError(f"{path}: the file is empty")
    return path


def check_output(name: PathLike, *inputs: object) -> None:
    """Refuses a path that cannot take a new file, or that is one of the paths among `inputs`."""
    path = Path(name)
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {path.parent} does not exist")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"{path}: the path exists, but is not a regular file")
    for other in inputs:
        if is_path(other) and Path(other).exists() and path.samefile(other):
            raise ValueError(f"{path}: this is an input, so it cannot be an output too")


@contextlib.contextmanager
def renamed_when_done(name: PathLike) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, and renames it to `name` on success."""
    path = Path(name).resolve()
    scratch = path.with_name(PARTIAL_NAMES.replace("*", secrets.token_hex(8)))
    try:
        scratch.mkdir()
        yield scratch / "new"
        if (scratch / "new").is_file():
            with (scratch / "new").open("r+b") as file:
                os.fsync(file.fileno())
        (scratch / "new").replace(path)
    except OSError as error:
        if error.errno is None or not str(error.filename or scratch).startswith(str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, str(name)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def atomic_write(name: PathLike) -> Iterator[BinaryIO]:
    """Yields a file to write, which gets the given name only once it is complete and on disk."""
    check_output(name)
    with renamed_when_done(name) as partial, partial.open("xb") as file:
        yield file


@contextlib.contextmanager
def atomic_folder(name: PathLike) -> Iterator[Path]:
    """Yields a new folder, which gets the given name only once it is complete."""
    path = Path(name)
    if not path.exists():
        check_output(path)
    elif not path.is_dir() or any(path.iterdir()):
        raise ValueError(f"{path}: the path already exists; name a new or empty folder")
    with renamed_when_done(name) as partial:
        partial.mkdir()
        yield partial


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def check_version(name: object, stated: object, own: int) -> None:
    if str(stated) != str(own):
        raise ValueError(
            f"{name}: its version is {stated}, and this flowwarp reads {own}; upgrade flowwarp"
        )


def require(module: str, purpose: str, packages: str = "") -> Any:
    """Imports an optional library, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        packages = packages or module
        raise ImportError(
            f"{purpose} needs {packages}: pip install {packages} ({error})"
        ) from error
