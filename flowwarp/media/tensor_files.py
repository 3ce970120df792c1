"""Reading safetensors files with clear errors, and writing them whole or not at all."""

from collections.abc import Mapping

import safetensors
import safetensors.torch
from torch import Tensor

from flowwarp.media.files import (
    PathLike,
    check_output,
    check_version,
    existing_file,
    renamed_when_done,
)
from flowwarp.version import __version__


def read_header(name: PathLike, kind: str, version: int | None = None) -> dict[str, str]:
    """Reads a safetensors file's header, and refuses a format other than `version`.

    `kind` is what error messages call the file, such as "noise".
    """
    try:
        header = dict(safetensors.safe_open(existing_file(name), "pt").metadata() or {})
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name}: not a whole safetensors {kind} file ({error})") from error
    if version is not None:
        check_version(name, header.get("format_version", "1"), version)
    return header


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
