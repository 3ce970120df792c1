"""The scene file. Lengths are in pixels of the image, from its top left corner."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from flowwarp.media.files import PathLike, atomic_write, check_output, check_version, existing_file
from flowwarp.settings import describe_faults

VERSION = 1
MAX_BYTES, MAX_FRAMES, MAX_LAYERS, MAX_POINTS, MAX_KEYS = 2**24, 100_000, 250, 10_000, 10_000


def located(name: Any, info: pydantic.ValidationInfo) -> Any:
    """Resolves a path against the scene file's folder. Windows backslashes are accepted."""
    if not isinstance(name, str) or not info.context:
        return name
    if not name or "\0" in name:
        raise ValueError("expected a file's name")
    return info.context["folder"] / name.replace("\\", "/")


def written(path: Path, info: pydantic.SerializationInfo) -> str:
    if not info.context:
        return str(path)
    # Resolved, since ".." leaves a linked folder by its real parent.
    real = path.parent.resolve() / path.name
    return Path(os.path.relpath(real, info.context["folder"].resolve())).as_posix()


def ordered(keys: Sequence["Keyed"]) -> list["Keyed"]:
    rising = sorted(keys, key=lambda key: key.frame)
    for before, key in itertools.pairwise(rising):
        if before.frame == key.frame:
            raise ValueError(f"frame {key.frame} has two keys")
    return rising


type File = Annotated[Path, BeforeValidator(located), PlainSerializer(written)]
type Length = Annotated[float, Field(ge=-1e6, le=1e6)]
type Degrees = Annotated[float, Field(ge=-1e6, le=1e6)]
type Factor = Annotated[float, Field(ge=1e-3, le=1e3)]
type Distance = Annotated[float, Field(ge=-1e3, le=1e3)]  # the subject is 1 away
type Point = tuple[Length, Length]


class Part(BaseModel, extra="forbid", allow_inf_nan=False, validate_default=True, frozen=True):
    """A part of a scene. Unknown fields are errors, or a misspelt move would silently be lost."""


class Keyed(Part, frozen=True):
    """A pose at one frame. `ease` and `path` say how it is reached from the previous key."""

    frame: Annotated[int, Field(ge=0)]
    ease: Literal["linear", "in", "out", "in-out"] = "linear"
    path: Literal["straight", "smooth"] = "straight"


class Key(Keyed, frozen=True):
    """A layer's pose, relative to where it was drawn, about the centre of its bounding box."""

    move: Point = (0, 0)
    rotate: Degrees = 0  # clockwise
    scale: Factor = 1


class CameraKey(Keyed, frozen=True):
    """The camera's pose, relative to the one that took the image."""

    pan: Degrees = 0  # it turns to the right
    tilt: Degrees = 0  # it turns up
    roll: Degrees = 0  # the picture turns clockwise
    zoom: Factor = 1
    dolly: Distance = 0  # it goes forward
    truck: Distance = 0  # it goes to the right
    pedestal: Distance = 0  # it goes up
    orbit: Annotated[float, Field(ge=-80, le=80)] = 0  # it circles to the right, facing the subject


type Keys[K: Keyed] = Annotated[list[K], Field(max_length=MAX_KEYS), AfterValidator(ordered)]


class Layer(Part, frozen=True):
    """A `polygon` or a `mask` cuts a piece out of the image. A `picture` is pasted, centred."""

    name: Annotated[str, Field(max_length=200)] = ""
    polygon: Annotated[list[Point], Field(min_length=3, max_length=MAX_POINTS)] | None = None
    mask: File | None = None
    picture: File | None = None
    keys: Keys[Key] = Field(default=[])

    @pydantic.model_validator(mode="after")
    def has_one_shape(self) -> Self:
        if sum(shape is not None for shape in (self.polygon, self.mask, self.picture)) != 1:
            raise ValueError("a layer must have exactly one of polygon, mask and picture")
        if self.polygon:
            (x, y), *rest = self.polygon
            dx, dy = max(((px - x, py - y) for px, py in rest), key=lambda d: abs(d[0]) + abs(d[1]))
            if all(abs(dx * (py - y) - dy * (px - x)) < 1e-6 for px, py in rest):
                raise ValueError("its polygon encloses nothing, since the points lie on one line")
        return self


class Camera(Part, frozen=True):
    """The camera, which moves what lies under the layers. With no depth map, that is flat."""

    fov: Annotated[float, Field(ge=1, le=160)] = 60  # degrees across the image's longer side
    depth: File | None = None  # far is large
    inverse_depth: File | None = None  # near is large
    keys: Keys[CameraKey] = Field(default=[])

    @pydantic.model_validator(mode="after")
    def has_one_map(self) -> Self:
        if self.depth and self.inverse_depth:
            raise ValueError("give depth or inverse_depth, and not both")
        return self

    def with_move(self, text: str, frames: int) -> "Camera":
        """Return a camera whose keys are one move over all frames, such as "pan=10,zoom=1.2"."""
        pairs = [part.split("=") for part in re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text))]
        if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
            raise ValueError(f"a camera move must look like pan=10,zoom=1.2; got {text!r}")
        if frames < 2:
            raise ValueError("a camera move needs more than one frame")
        key: dict[str, Any] = dict(pairs)
        fov = key.pop("fov", self.fov)
        last = validated(CameraKey, {"frame": frames - 1} | key, "the camera move")
        changes = {"fov": fov, "keys": [CameraKey(frame=0), last]}
        return validated(Camera, vars(self) | changes, "the camera move")


class Scene(Part, frozen=True):
    """An image, its moving layers and a camera.

    Later layers lie on top. A scene that has only a camera needs no image.
    """

    version: Literal[1] = 1
    image: File | None = None
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)]
    layers: Annotated[list[Layer], Field(max_length=MAX_LAYERS)] = Field(default=[])
    camera: Camera = Camera()

    @pydantic.model_validator(mode="after")
    def is_consistent(self) -> Self:
        if self.layers and not self.image:
            raise ValueError("image: layers need an image to lie on")
        tracks: dict[str, Layer | Camera] = {f"layers[{n}]": x for n, x in enumerate(self.layers)}
        for name, track in (tracks | {"camera": self.camera}).items():
            if track.keys and track.keys[-1].frame >= self.frames:
                raise ValueError(
                    f"{name}.keys: frame {track.keys[-1].frame} is past the last, "
                    f"{self.frames - 1}; frames count from 0"
                )
        return self

    @property
    def files(self) -> set[Path]:
        """The paths of all the files that the scene names."""
        shapes = (path for layer in self.layers for path in (layer.mask, layer.picture))
        named = self.image, self.camera.depth, self.camera.inverse_depth, *shapes
        return {path for path in named if path}

    @property
    def is_still(self) -> bool:
        tracks: list[Sequence[Keyed]] = [self.camera.keys, *(layer.keys for layer in self.layers)]
        poses = (
            {key.model_dump_json(exclude=set(Keyed.model_fields)) for key in keys}
            for keys in tracks
        )
        return all(len(different) < 2 for different in poses)

    @classmethod
    def load(cls, path: PathLike) -> "Scene":
        """Read a scene file. The paths in it start from its folder."""
        file = existing_file(path)
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path}: a scene file can have at most {MAX_BYTES:,} bytes")
        try:
            data = json.loads(file.read_bytes())
        except UnicodeDecodeError as error:
            raise ValueError(f"{path}: not UTF-8 or UTF-16 text; save it as UTF-8") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}: not JSON ({error})") from error
        return cls.from_data(data, file.resolve().parent, path)

    @classmethod
    def from_data(cls, data: Any, folder: Path, name: object) -> "Scene":
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > VERSION:
            check_version(name, version, VERSION)
        return validated(Scene, data, name, {"folder": folder})

    def to_data(self, folder: Path) -> dict[str, Any]:
        """Return the JSON data that a scene file in `folder` would hold."""
        data = self.model_dump(mode="json", exclude_defaults=True, context={"folder": folder})
        return {"version": VERSION} | data

    def save(self, path: PathLike) -> None:
        """Write a scene file, which appears only once it is complete."""
        check_output(path, *self.files)
        text = json.dumps(self.to_data(Path(path).resolve().parent), indent=2, ensure_ascii=False)
        # Puts each point on one line. No string can match, since its line ends are escaped.
        text = re.sub(r"\[\n\s*(\S+),\n\s*([-+.\de]+)\n\s*\]", r"[\1, \2]", text)
        with atomic_write(path) as file:
            file.write(f"{text}\n".encode())


def validated[P: Part](kind: type[P], data: Any, name: object, context: Any = None) -> P:
    try:
        return kind.model_validate(data, context=context)
    except pydantic.ValidationError as error:
        raise ValueError(f"{name}: {describe_faults(error)}") from None
