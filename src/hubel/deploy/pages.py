"""Serving a web page from `static/`, with the components that all pages share."""

from importlib.resources import files
from pathlib import PurePath

from starlette.applications import Starlette
from starlette.responses import Response

from hubel.deploy.middleware import STATIC_PATH

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data: blob:; media-src blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(app: Starlette, page_name: str) -> None:
    """Serve `static/PAGE_NAME/index.html` at `/`, and its scripts and styles under `/static`."""
    for directory_name in ("components", page_name):
        for file in files("hubel.deploy").joinpath("static", directory_name).iterdir():
            if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
                is_index = file.name == "index.html"
                path = "/" if is_index else f"{STATIC_PATH}/{directory_name}/{file.name}"
                response = Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)
                app.add_route(path, response, ["GET"])  # type: ignore[arg-type]
