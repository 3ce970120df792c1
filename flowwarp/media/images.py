"""Reading, converting, resizing and fitting images, which are uint8 RGB [H, W, 3]."""

import contextlib
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import natsort
import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
import torch.nn.functional as F
import torch.utils.data
from torch import Tensor

from flowwarp.media.arrays import Array, as_tensor
from flowwarp.media.files import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    atomic_write,
    existing_file,
    is_hidden,
)
from flowwarp.media.limits import check_picture
from flowwarp.spec import Size

type Frame = Array | Tensor  # uint8 RGB [H, W, 3]; a tensor if it is not on the CPU
CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
BACKGROUND = 128  # the grey that shows through what is transparent
OVERSHOOT = 0.5  # bicubic resizing and VAEs go somewhat past the ends of their range

BAND_PIXELS = 2**15
# Only these are opened, because Pillow runs external programs for some other formats.
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF", "GIF")


def keep_to_worker_thread() -> None:
    """In a DataLoader worker, stops OpenCV from taking every core.

    A thread count of 0 runs OpenCV on the calling thread. A count of 1 would wait for threads that
    did not survive the fork.
    """
    if torch.utils.data.get_worker_info() is not None:
        cv2.setNumThreads(0)


def to_rgb(image: Array) -> Array:
    """Converts a grey, RGB or RGBA [H, W, C] image with any strides to contiguous RGB.

    Transparent pixels become grey, so that the motion of both light and dark things shows.
    """
    if image.shape[2] == 4 and image[..., 3].min() < 255:
        alpha = image[..., 3] / np.float32(255)
        colours = to_rgb(image[..., :3])
        return cv2.blendLinear(colours, np.full_like(colours, BACKGROUND), alpha, 1 - alpha)
    if image.shape[2] == 3 and image.flags.c_contiguous:
        return image
    return cv2.merge([image[..., c if image.shape[2] > 1 else 0] for c in range(3)])


def split_into(image: Array, planes: Array) -> None:
    """Copies [H, W, 3] to a contiguous [3, H, W]."""
    cv2.split(image, list(planes))


def bands(height: int, width: int) -> Iterator[slice]:
    """Splits the rows into bands small enough for a chain of NumPy operations to stay in cache."""
    rows = max(16, BAND_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def resize_image[Image: (Array, Tensor, Frame)](image: Image, size: Size) -> Image:
    """Resizes an image to (height, width), averaging if it shrinks. A tensor keeps its device."""
    if image.shape[:2] == size:
        return image
    shrinks = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    if isinstance(image, Tensor):
        planes = image.contiguous()[None].movedim(-1, 1)
        mode = "bilinear" if shrinks else "bicubic"
        if planes.is_cpu:
            return F.interpolate(planes, size, mode=mode, antialias=True)[0].movedim(0, -1)
        planes = F.interpolate(planes.float(), size, mode=mode, antialias=True)
        return planes[0].round_().clamp_(0, 255).byte().movedim(0, -1)
    if shrinks and image.ndim == 3:  # which torch does three times as fast as OpenCV
        return resize_image(as_tensor(image, "image"), size).contiguous().numpy()
    return cv2.resize(
        image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    )


class Crop(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)


def centre_crop(stored: Sequence[int], size: Sequence[int], pixel_aspect: float = 1.0) -> Crop:
    """Returns the largest central crop that has the aspect ratio of `size`.

    `pixel_aspect` is a stored pixel's width divided by its height.
    """
    height, width = stored[:2]
    aspect = size[1] / size[0] / pixel_aspect
    rows = min(height, max(1, round(width / aspect)))
    columns = min(width, max(1, round(height * aspect)))
    return Crop((height - rows) // 2, (width - columns) // 2, rows, columns)


def fit_image[Image: (Array, Tensor, Frame)](
    image: Image, size: Size, pixel_aspect: float = 1.0
) -> Image:
    """Scales to cover (height, width) and crops the centre."""
    fitted = resize_image(image[centre_crop(image.shape, size, pixel_aspect).slices], size)
    return fitted if isinstance(fitted, Tensor) else np.ascontiguousarray(fitted)


@contextlib.contextmanager
def open_image(source: Path | BinaryIO, name: object = None) -> Iterator[PIL.Image.Image]:
    """Opens an image, reading only its header. Pillow's errors become one line that names it."""
    name = name or source
    file = existing_file(source).open("rb") if isinstance(source, Path) else source
    try:
        with file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about its size, which is checked here, or its tags
            with PIL.Image.open(file, formats=IMAGE_FORMATS) as image:
                check_picture(name, image.height, image.width)
                yield image
    except PIL.UnidentifiedImageError as error:
        raise ValueError(f"{name}: not a readable image ({', '.join(IMAGE_FORMATS)})") from error
    except Exception as error:  # its decoders raise many kinds
        if str(error).startswith(f"{name}: "):
            raise
        raise ValueError(f"{name}: not a readable image ({error})") from error


def upright(image: PIL.Image.Image) -> PIL.Image.Image:
    """Decodes an image, and rotates it as its EXIF tag says."""
    PIL.ImageOps.exif_transpose(image, in_place=True)
    return image


def read_image(path: Path) -> Array:
    """Reads an image as upright RGB."""
    with open_image(path) as image:
        return np.asarray(Frames([upright(image)])[0])


def read_rgba(path: Path) -> Array:
    """Reads an image as upright RGBA, which is opaque if the file has no alpha."""
    with open_image(path) as image:
        if image.has_transparency_data:
            return np.asarray(upright(image).convert("RGBA"))
    return cv2.cvtColor(read_image(path), cv2.COLOR_RGB2RGBA)


def is_animated(path: Path) -> bool:
    """Says whether an image is animated. Extra pictures in a JPEG or a TIFF do not count."""
    with open_image(path) as image:
        return image.format in ("PNG", "WEBP", "AVIF", "GIF") and getattr(
            image, "is_animated", False
        )


def decode_deep(path: Path) -> Array:
    """Decodes an upright grey or BGR image at full bit depth. Pillow cuts colour to 8 bits."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise ValueError(f"{path}: not a readable image")
    return pixels


def write_png(path: Path, image: Array) -> None:
    with atomic_write(path) as file:
        file.write(cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes())


def read_images(paths: Iterable[Path], size: Size | None) -> Iterator[Array]:
    """Yields each image, fitted to `size` or else to the size of the first."""
    for path in paths:
        image = read_image(path)
        size = size or (image.shape[0], image.shape[1])
        yield fit_image(image, size)


def list_files(folder: Path, suffixes: Container[str]) -> list[Path]:
    """Lists the files with these suffixes in natural order: 2 before 10, and 0.04 before 0.2."""
    paths = [p for p in folder.iterdir() if p.suffix.lower() in suffixes and not is_hidden(p)]
    if all(re.fullmatch(r"\d+(\.\d+)?", path.stem) for path in paths):
        return sorted(paths, key=lambda path: (Decimal(path.stem), path.name))
    return natsort.natsorted(paths, key=lambda path: (path.stem.casefold(), path.name))


def list_images(folder: Path) -> list[Path]:
    if not (paths := list_files(folder, IMAGE_SUFFIXES)):
        raise ValueError(f"{folder}: the folder holds no images ({', '.join(IMAGE_SUFFIXES)})")
    if len(list_files(folder, VIDEO_SUFFIXES)) >= len(paths):
        raise ValueError(f"{folder}: the folder holds videos, not the frames of one; name a video")
    return paths


def channels_last(frame: Tensor) -> Tensor:
    if frame.dim() == 2:
        return frame[..., None]
    if frame.dim() == 3 and frame.shape[2] in CHANNEL_COUNTS and frame.shape[0] != 3:
        return frame
    if frame.dim() == 3 and frame.shape[0] in CHANNEL_COUNTS:
        return frame.movedim(0, -1)
    raise ValueError(
        f"each frame must be [C, H, W] or [H, W, C] with 1, 3 or 4 channels, got "
        f"{list(frame.shape)}. In a video tensor, time comes before channels"
    )


def black_and_white(frames: Sequence[Tensor]) -> tuple[float, float]:
    """Returns the values that stand for black and white, judging by the whole clip."""
    dtype = frames[0].dtype
    if dtype in (torch.uint8, torch.uint16):
        return 0, torch.iinfo(dtype).max
    if not dtype.is_floating_point:
        raise TypeError(f"frames must be uint8 or floating point, got {dtype}")
    # Scanned in the order of their memory, which is several times faster.
    bounds = [
        bound for f in frames for bound in (f if f.is_contiguous() else f.movedim(-1, 0)).aminmax()
    ]
    least, most = map(float, torch.stack(bounds).aminmax())
    if not -1 - OVERSHOOT <= least <= most <= 1 + OVERSHOOT:
        raise ValueError(
            f"float frames must lie in [0, 1] or [-1, 1], got values from {least:g} to {most:g}"
        )
    # A dip below zero does not make a [0, 1] clip the other kind.
    return -1 if least < -OVERSHOOT / 2 else 0, 1


class Frames:
    """One clip. Each frame is converted when it is asked for, so the clip is never copied."""

    def __init__(self, frames: Sequence[Any] | Tensor) -> None:
        self.frames = [channels_last(as_tensor(frame, "each frame")) for frame in frames]
        if not self.frames or self.frames[0].numel() == 0:
            raise ValueError("the video has no frames, or empty ones")
        first = self.frames[0]
        self.size = first.shape[0], first.shape[1]
        for index, frame in enumerate(self.frames):
            if frame.shape[:2] != self.size or frame.dtype != first.dtype:
                raise ValueError(
                    f"frame {index} is {frame.shape[0]}x{frame.shape[1]} {frame.dtype}, but "
                    f"frame 0 is {self.size[0]}x{self.size[1]} {first.dtype}"
                )
        self.black, self.white = black_and_white(self.frames)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Frame:
        frame = self.frames[index]
        if frame.dtype != torch.uint8:
            scale = 255 / (self.white - self.black)
            levels = frame.float().mul(scale).add_(0.5 - self.black * scale).clamp_(0, 255)
            frame = levels.to(torch.int16).to(torch.uint8)  # by int16, which vectorises
        if frame.is_cpu:
            return to_rgb(frame.numpy())
        if frame.shape[2] == 4:
            shown = (frame[..., :3].float() - BACKGROUND) * (frame[..., 3:] / 255) + BACKGROUND
            return shown.round_().byte()
        return frame.expand(-1, -1, 3)


def on_host(frames: Sequence[Frame]) -> list[Array]:
    """Converts frames of one size to arrays, fetching any on a GPU in a single transfer."""
    away = [frame for frame in frames if isinstance(frame, Tensor)]
    fetched = iter(torch.stack([f.to(away[0].device) for f in away]).cpu().numpy() if away else ())
    return [next(fetched) if isinstance(frame, Tensor) else frame for frame in frames]


def on_device(frame: Frame, device: torch.device) -> Tensor:
    """Returns the frame as a tensor on `device`, which may share the frame's memory."""
    # An upload from pageable memory is staged before it returns, but CUDA need not wait for it.
    return as_tensor(frame, "frame").to(device, non_blocking=device.type == "cuda")
