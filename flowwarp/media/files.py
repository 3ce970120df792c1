"""Opening inputs with clear errors, and writing outputs whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeGuard

PathLike: TypeAlias = str | os.PathLike[str]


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
        raise ValueError(f"{path}: exists, and is not a regular file")
    for other in inputs:
        if is_path(other) and Path(other).exists() and path.samefile(other):
            raise ValueError(f"{path}: this is an input, so it cannot be an output too")


@contextlib.contextmanager
def atomic_write(name: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the given name only once it is complete and on disk."""
    check_output(name)
    path = Path(name).resolve()
    partial = path.with_name(f".flowwarp-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(name)) from error
    finally:
        partial.unlink(missing_ok=True)
