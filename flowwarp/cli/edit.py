"""`flowwarp edit`: draw and drag a scene in a browser."""

import contextlib
import errno
import io
from pathlib import Path
from typing import Any

import click
import numpy as np

from flowwarp.cli import options
from flowwarp.editor.document import Document, keep_beside
from flowwarp.editor.server import listen
from flowwarp.editor.views import Views
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import check_output
from flowwarp.noise.seeds import choose_seed
from flowwarp.scenes import Scene, estimate_depth
from flowwarp.sources import Source
from flowwarp.spec import PRESETS

USUAL_PORT = 8765
# The only preset for which a LoRA that follows warped noise has been released.
MODELS = {"cogvideox": ("THUDM/CogVideoX-5b-I2V", "I2V5B_final_i38800_nearest")}


@click.command()
@click.argument("source", type=options.FILE)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="The scene file to write when SOURCE is an image. The default is scene.json.",
)
@options.preset_option
@options.options_of(Excerpt, "size")
@options.options_of(Source, "depth", "inverse_depth", "depth_model")
@click.option("--seed", default=0, help="The seed of the noise that the editor shows.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The port to listen on. The default is {USUAL_PORT}, or any free port if that is taken.",
)
def edit(
    source: Path, output: Path | None, model: str, seed: int, port: int | None, **flags: Any
) -> None:
    """Cut out and drag parts of an image, and move the camera, in a browser.

    SOURCE is an image, or a scene file to continue editing.
    """
    given, spec = Source.of(source, **flags), PRESETS[model]
    size, frames, _ = given.excerpt.footage(spec)
    spec.latent_size(size)
    path, scene = scene_for(source, output, frames)
    scene = given.applied_to(scene)
    if scene.image is None:
        raise ValueError(f"{source}: the scene has no image to draw on")
    if given.depth_model:
        np.save(content := io.BytesIO(), estimate_depth(scene.image, given.depth_model))
        estimated = keep_beside(path, content.getvalue(), ".npy")
        scene = Source(inverse_depth=estimated).applied_to(scene)

    weights, lora = MODELS.get(model, ("YOUR-MODEL", "YOUR-LORA"))
    command = ["flowwarp", "generate", "--model", weights, "--lora", lora, "--motion", str(path)]
    command += ["--size", "{}x{}".format(*size)] if given.excerpt.size else []
    parts = Document(path, scene), Views(scene, spec, size, choose_seed(seed)), command
    try:
        server, address = listen(*parts, USUAL_PORT if port is None else port)
    except OSError as error:
        if port is not None or error.errno != errno.EADDRINUSE:
            raise
        server, address = listen(*parts, 0)
    click.echo(f"Editing {path}. Open {address}")
    click.echo(
        f"From another machine, first run: ssh -L {server.port}:127.0.0.1:{server.port} THIS-ONE"
    )
    click.echo("Ctrl-C stops the editor.")
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def scene_for(source: Path, output: Path | None, frames: int) -> tuple[Path, Scene]:
    """Returns the path to save to and the scene to start from.

    If the output already holds a scene of the same image, editing continues from that scene.
    """
    if source.suffix.lower() == ".json":
        if output:
            raise click.UsageError(
                "a scene is saved where it is, so leave out -o; to keep the original, copy it first"
            )
        return source, Scene.load(source)
    path = output or Path("scene.json")
    if path.suffix.lower() != ".json":
        raise click.UsageError(f"{path}: a scene's name must end in .json")
    check_output(path, source)
    if not path.exists():
        return path, Scene(image=source, frames=frames)
    scene = Scene.load(path)
    if scene.image is None or scene.image.resolve() != source.resolve():
        raise click.UsageError(f"{path} is the scene of another image; name a new one with -o")
    return path, scene
