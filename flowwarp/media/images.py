"""Reading, resizing and fitting uint8 images."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch.nn.functional as F
import torch.utils.data
from torch import Tensor

from flowwarp.media.files import VIDEO_SUFFIXES, atomic_write, existing_file, is_hidden
from flowwarp.media.frames import Array, Frame, as_tensor

Image = TypeVar("Image", Array, Tensor, Frame)

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")


def keep_to_worker_thread() -> None:
    """In a DataLoader worker, stops OpenCV from taking every core.

    0 runs it on the calling thread. 1 would wait for threads that did not survive the fork.
    """
    if torch.utils.data.get_worker_info() is not None:
        cv2.setNumThreads(0)


def to_rgb(image: Array) -> Array:
    """Grey, RGB or RGBA [H, W, C], with any strides, as contiguous RGB."""
    if image.shape[2] == 3 and image.flags.c_contiguous:
        return image
    return cv2.merge([image[..., c if image.shape[2] > 1 else 0] for c in range(3)])


def split_into(image: Array, planes: Array) -> None:
    """Copies [H, W, 3] to a contiguous [3, H, W]."""
    cv2.split(image, list(planes))


def resize_image(image: Image, size: tuple[int, int]) -> Image:
    """To (height, width), by averaging if that shrinks it. A tensor stays on its device."""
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


def fit_image(image: Image, size: tuple[int, int], pixel_aspect: float = 1.0) -> Image:
    """Scales to cover (height, width) and crops the centre. A pixel is `pixel_aspect` wide."""
    height, width = image.shape[:2]
    aspect = size[1] / size[0] / pixel_aspect
    rows, columns = (
        min(height, max(1, round(width / aspect))),
        min(width, max(1, round(height * aspect))),
    )
    top, left = (height - rows) // 2, (width - columns) // 2
    fitted = resize_image(image[top : top + rows, left : left + columns], size)
    return fitted if isinstance(fitted, Tensor) else np.ascontiguousarray(fitted)


def read_image(path: Path) -> Array:
    """RGB, upright according to its EXIF tag."""
    image = cv2.imdecode(np.fromfile(existing_file(path), np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise ValueError(f"{path}: not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def write_png(path: Path, image: Array) -> None:
    with atomic_write(path) as file:
        file.write(cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes())


def read_images(paths: Iterable[Path], size: tuple[int, int] | None) -> Iterator[Array]:
    """Each fitted to `size`, or else to the first one's."""
    for path in paths:
        image = read_image(path)
        size = size or (image.shape[0], image.shape[1])
        yield fit_image(image, size)


def list_images(folder: Path) -> list[Path]:
    """In natural order: 2 before 10."""
    import natsort

    names = [path for path in folder.iterdir() if not is_hidden(path)]
    paths = [path for path in names if path.suffix.lower() in IMAGE_SUFFIXES]
    if not paths:
        raise ValueError(f"{folder}: the folder holds no images ({', '.join(IMAGE_SUFFIXES)})")
    if sum(path.suffix.lower() in VIDEO_SUFFIXES for path in names) >= len(paths):
        raise ValueError(f"{folder}: the folder holds videos, not the frames of one; name a video")
    return natsort.natsorted(paths, key=lambda path: (path.stem.casefold(), path.name))
