"""Finds the default `state_dir`, so that a command in a shell uses the same ledger as the system service.

systemd and the image set STATE_DIRECTORY for the service, but a login shell does not have that variable.
"""

import os
from pathlib import Path

SYSTEM_CONFIG_ROOT = Path("/etc")
SYSTEM_STATE_ROOT = Path("/var/lib")
LOCAL_STATE_DIRECTORY = Path(".probity")
_SERVICE_NAME = "probity"
_LEDGER_FILE_NAME = "ledger.db"


def find_default_state_directory(config_directory: Path) -> Path:
    """Return the default `state_dir`. A relative result is relative to `config_directory`."""
    if from_environment := os.environ.get("STATE_DIRECTORY", "").partition(os.pathsep)[0]:  # systemd sets it to a list
        return Path(from_environment)
    return _find_service_state_directory(config_directory) or LOCAL_STATE_DIRECTORY


def find_service_config() -> Path | None:
    """Return the service's config file, unless the working directory or the environment selects other state."""
    path = SYSTEM_CONFIG_ROOT / _SERVICE_NAME / "probity.yaml"
    has_other_state = os.environ.get("STATE_DIRECTORY") or os.path.isdir(LOCAL_STATE_DIRECTORY)
    return path if not has_other_state and _is_present_or_inaccessible(path) else None


def is_access_denied(state_directory: Path) -> bool:
    """Return whether the directory may contain a ledger that this user has no permission to access."""
    return not os.path.exists(ledger := state_directory / _LEDGER_FILE_NAME) and _is_present_or_inaccessible(ledger)


def _find_service_state_directory(config_directory: Path) -> Path | None:
    """Return /var/lib/NAME for a config in /etc/NAME, where NAME starts with probity, as in probity-staging."""
    config_directory = Path(os.path.realpath(config_directory))
    name = config_directory.name
    if config_directory.parent != SYSTEM_CONFIG_ROOT.resolve() or not name.startswith(_SERVICE_NAME):
        return None
    state_directory = SYSTEM_STATE_ROOT / name
    # With DynamicUser=yes it is a symlink, which proves that systemd made it even before there is a ledger.
    if state_directory.is_symlink() or _is_present_or_inaccessible(state_directory / _LEDGER_FILE_NAME):
        return state_directory
    has_local_state = os.path.isdir(config_directory / LOCAL_STATE_DIRECTORY)
    return state_directory if state_directory.is_dir() and not has_local_state else None


def _is_present_or_inaccessible(path: Path) -> bool:
    """Return whether `path` exists, or a parent directory denies the access needed to tell."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
