"""How large an input may be. Readers ask before they allocate."""

MAX_PIXELS, MAX_SIDE = 2**27, 30_000  # of a picture; OpenCV's warps hold coordinates in 16 bits
MAX_FRAMES = 1_000_000
MAX_CLIP_BYTES = 2**35  # of frames that are held in memory at once


def check_picture(name: object, height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise ValueError(f"{name}: it is {height}x{width}, which has no pixels")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise ValueError(
            f"{name}: it is {height}x{width}, and a picture can have {MAX_PIXELS:,} pixels and "
            f"{MAX_SIDE:,} on a side"
        )
