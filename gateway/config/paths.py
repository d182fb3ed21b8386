"""Resolves the paths in a config against the config's directory."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

# The query parameters that name a file or directory, in redis-py's URLs and in libpq's.
_PATH_PARAMETER = re.compile(
    r"(?<=[?&])(ssl_(?:ca_certs|ca_path|certfile|keyfile)|ssl(?:rootcert|cert|key|crl|crldir)|passfile)=([^&#]+)"
)


def resolve_path(path: str | Path, config_directory: Path) -> Path:
    """Expand `~`, and resolve a relative `path`. `Path.expanduser` would raise for an unknown user."""
    return config_directory / os.path.expanduser(path)


def resolve_url_paths(url: str, config_directory: Path) -> str:
    """Resolve the paths in the query of a Redis or PostgreSQL URL, and leave the rest of the URL unchanged."""

    def resolve_parameter(match: re.Match[str]) -> str:
        if match[0] == "sslrootcert=system":  # libpq's keyword for the system's certificates
            return match[0]
        return f"{match[1]}={quote(str(resolve_path(unquote(match[2]), config_directory)))}"

    return _PATH_PARAMETER.sub(resolve_parameter, url)
