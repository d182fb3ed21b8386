"""Serves the console's HTML, scripts and styles. They contain no data, so they need no key."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response

_PATHS_BY_FILE_NAME = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
# The default would come from the system, and Windows' registry can have text/plain for a script.
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


async def get_static_file(request: Request) -> Response:
    if request.path_params.get("file") == "index.html":  # its links are relative to /console
        return RedirectResponse("../console")
    path = _PATHS_BY_FILE_NAME.get(request.path_params.get("file", "index.html"))
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))
