"""The scene that is being edited, and the only files that the editor may touch."""

import hashlib
import io
import re
import threading
from pathlib import Path
from typing import Any

from flowwarp.media.files import atomic_write
from flowwarp.media.images import open_image, upright
from flowwarp.scenes.format import Scene


class ConflictError(Exception):
    """The scene file has changed since the page last read it."""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def keep_beside(scene_path: Path, content: bytes, suffix: str) -> Path:
    """Writes a file beside the scene, named by a hash of its content so it replaces no other."""
    scene_path = scene_path.resolve()
    path = scene_path.with_name(f"{scene_path.stem}-{digest(content)}{suffix}")
    with atomic_write(path) as file:
        file.write(content)
    return path


class Document:
    def __init__(self, path: Path, scene: Scene) -> None:
        """Starts editing `scene`, which was read from `path` or will be saved there."""
        self.path, self.scene, self.folder = path, scene, path.resolve().parent
        self.own = {file.resolve() for file in scene.files}
        self.revision = self.stored_revision()
        self.is_saved = self.revision is not None and self.same(Scene.load(path), scene)
        self.saving = threading.Lock()

    def refresh(self) -> None:
        """Reloads the scene if its file was edited elsewhere, and allows the files it names."""
        with self.saving:
            if (revision := self.stored_revision()) in (self.revision, None):
                return
            scene = Scene.load(self.path)
            if scene.to_data(self.folder).get("image") != self.scene.to_data(self.folder)["image"]:
                raise ValueError(f"{self.path.name} has another image now; start the editor again")
            self.own |= {file.resolve() for file in scene.files}
            self.scene, self.revision, self.is_saved = scene, revision, True

    def same(self, one: Scene, other: Scene) -> bool:
        return one.to_data(self.folder) == other.to_data(self.folder)

    def stored_revision(self) -> str | None:
        return digest(self.path.read_bytes()) if self.path.exists() else None

    def owns(self, path: Path) -> bool:
        """Says whether the editor may read `path`: a file the scene named, or a pasted picture."""
        pasted = re.escape(self.path.resolve().stem) + r"-[0-9a-f]{12}\.png"
        real = path.resolve()
        return real in self.own or (
            real.parent == self.folder and bool(re.fullmatch(pasted, real.name))
        )

    def parse(self, data: Any) -> Scene:
        scene = Scene.from_data(data, self.folder, self.path.name)
        if not all(map(self.owns, scene.files)):
            raise PermissionError("the scene names a file that is not its own")
        return scene

    def save(self, scene: Scene, revision: str | None, overwrite: bool) -> None:
        with self.saving:
            if not overwrite and self.stored_revision() not in (revision, None):
                raise ConflictError(f"{self.path.name} has changed since this page read it")
            scene.save(self.path)
            self.scene, self.revision, self.is_saved = scene, self.stored_revision(), True

    def paste(self, content: bytes) -> tuple[Path, tuple[int, int]]:
        """Stores a picture upright and without metadata. Returns its path and (width, height)."""
        with open_image(io.BytesIO(content), "the picture") as image:
            plain, encoded = upright(image).convert("RGBA"), io.BytesIO()
        if plain.getchannel("A").getbbox() is None:
            raise ValueError("the picture is all transparent")
        plain.info.clear()
        plain.save(encoded, "PNG", compress_level=1)
        return keep_beside(self.path, encoded.getvalue(), ".png"), plain.size
