"""Reading safetensors files with clear errors, and writing them whole or not at all."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from flowwarp.media.files import PathLike, check_output, existing_file, renamed_when_done
from flowwarp.version import __version__


@contextlib.contextmanager
def opened(name: PathLike, kind: str, version: int | None = None) -> Iterator[Any]:
    """Opens a safetensors file, and refuses one that states a format other than `version`.

    `kind` is what error messages call the file, such as "noise".
    """
    path = existing_file(name)
    try:
        with safetensors.safe_open(path, "pt") as file:
            stated = (file.metadata() or {}).get("format_version", "1")
            if version is not None and stated != str(version):
                raise ValueError(
                    f"{path}: its format version is {stated}, and this flowwarp reads "
                    f"{version}; upgrade flowwarp"
                )
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a whole safetensors {kind} file ({error})") from error


def write_tensors(name: PathLike, tensors: Mapping[str, Tensor], header: dict[str, str]) -> None:
    packed = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    check_output(name)
    with renamed_when_done(name) as partial:
        try:
            safetensors.torch.save_file(packed, partial, header)  # with no copy in memory
        except safetensors.SafetensorError as error:
            raise OSError(f"{name}: the file could not be written ({error})") from error
        partial.chmod(partial.parent.stat().st_mode & 0o666)  # safetensors makes it owner-only


def as_text(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value is not None}


def versioned(version: int, /, **settings: object) -> dict[str, str]:
    """Gives a header that holds the settings, the format's version and flowwarp's own."""
    return as_text(settings | {"format_version": version, "flowwarp_version": __version__})
