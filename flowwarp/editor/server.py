"""The editor's web server. Its machine may be shared, so every address starts with a secret."""

import hmac
import io
import logging
import secrets
import shlex
import socket
from collections.abc import Sequence
from typing import Any

import cv2
import flask
import PIL.Image
from flask import Response, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from flowwarp.editor.document import ConflictError, Document, digest
from flowwarp.editor.views import PHOTO_SIDE, Views, within
from flowwarp.media.arrays import Array
from flowwarp.media.images import resize_image
from flowwarp.scenes.format import Scene

LOOPBACK = "127.0.0.1"
MAX_UPLOAD = 2**27  # bytes
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def encoded(image: Array, kind: str = "jpeg") -> Response:
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, kind, quality=88, compress_level=1)
    return Response(file.getvalue(), mimetype=f"image/{kind}")


def guard(app: flask.Flask, secret: str) -> None:
    # Any port is trusted, since a forwarded port may differ from the one that the server uses.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost", "[::1]"], MAX_CONTENT_LENGTH=MAX_UPLOAD)

    @app.before_request
    def admit() -> None:
        if not hmac.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            flask.abort(403, "Open the whole address that `flowwarp edit` printed.")
        is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        is_link = request.endpoint == "page" and request.headers.get("Sec-Fetch-Mode") == "navigate"
        if request.origin not in (None, request.host_url[:-1]) or (is_foreign and not is_link):
            flask.abort(403, "Requests from other origins are refused.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(ConflictError)
    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        status = {ConflictError: 409, PermissionError: 403}.get(type(error), 400)
        return Response(str(error), status, mimetype="text/plain")


def make_app(document: Document, views: Views, command: Sequence[str], secret: str) -> flask.Flask:
    """Builds the editor's app. `command` is the start of the generate command that it shows."""
    app = flask.Flask(__name__, static_url_path=f"/{secret}/static")
    guard(app, secret)

    def field(name: str, kind: Any) -> Any:
        body = request.get_json()
        if not isinstance(body, dict) or not isinstance(value := body.get(name), kind):
            raise ValueError(f"the request has no {name}")
        return value

    def scene_and_frame() -> tuple[Scene, int]:
        scene, frame = document.parse(field("scene", dict)), field("frame", int)
        if not 0 <= frame < scene.frames:
            raise ValueError(f"the scene has no frame {frame}")
        return scene, frame

    @app.get(f"/{secret}/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"/{secret}/scene")
    def opened() -> dict[str, Any]:
        document.refresh()
        views.assets.forget()
        data = document.scene.to_data(document.folder)
        return {
            "scene": data,
            "name": document.path.name,
            "id": digest(ascii((document.path.resolve(), data.get("image"))).encode()),
            "revision": document.revision,
            "saved": document.is_saved,
            "size": views.assets.size,
            "crop": views.crop._asdict(),
            "fps": views.spec.fps,
            "stride": views.spec.temporal,
        }

    @app.put(f"/{secret}/scene")
    def save() -> dict[str, Any]:
        scene = document.parse(field("scene", dict))
        views.renderer(scene)  # so that what is saved can be warped
        document.save(scene, field("revision", str | None), field("overwrite", bool))
        return {"revision": document.revision}

    @app.post(f"/{secret}/layout")
    def layout() -> dict[str, Any]:
        ending = "--prompt", field("prompt", str) or "what happens", "-o", "out.mp4"
        shown = views.layout(document.parse(field("scene", dict)))
        return shown | {"command": shlex.join([*command, *ending])}

    @app.get(f"/{secret}/photo")
    def photo() -> Response:
        return encoded(views.photo)

    @app.post(f"/{secret}/backdrop")
    def backdrop() -> Response:
        return encoded(views.backdrop(*scene_and_frame()))

    @app.post(f"/{secret}/noise")
    def noise() -> Response:
        return encoded(views.noise(*scene_and_frame()))

    @app.get(f"/{secret}/picture")
    def picture() -> Response:
        path = document.folder / request.args["name"]
        if not document.owns(path):
            raise PermissionError("the picture is not one of the scene's files")
        rgba = views.assets.bitmaps(path, True).picture
        assert rgba is not None
        small = resize_image(rgba, within((rgba.shape[0], rgba.shape[1]), PHOTO_SIDE))
        return encoded(cv2.cvtColor(small, cv2.COLOR_mRGBA2RGBA), "png")

    @app.post(f"/{secret}/picture")
    def paste() -> dict[str, Any]:
        path, (width, height) = document.paste(request.get_data())
        return {"name": path.name, "width": width, "height": height}

    return app


def listen(
    document: Document, views: Views, command: Sequence[str], port: int
) -> tuple[BaseWSGIServer, str]:
    """Binds a server, and returns it with the page's address. Port 0 picks any free port.

    The caller starts the server with `serve_forever`.
    """
    secret = secrets.token_urlsafe(16)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # its lines would hold the secret
    app = make_app(document, views, command, secret)
    with socket.create_server((LOOPBACK, port)) as listener:  # werkzeug would exit if that fails
        server = make_server(LOOPBACK, port, app, threaded=True, fd=listener.fileno())
    return server, f"http://{LOOPBACK}:{server.port}/{secret}/"
