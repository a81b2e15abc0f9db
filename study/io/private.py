"""Folders that only this user can read or write, for keys and compiled code."""

import os
from pathlib import Path

from ..errors import InputError


def private_folder(name: str) -> Path:
    """A folder under the user's cache. Whoever could write there could run code as the user."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ethostudy"
    remedy = "Set XDG_CACHE_HOME to a folder of your own."
    for folder in (root, root / name):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = folder.stat()
            if hasattr(os, "geteuid") and found.st_uid != os.geteuid():
                raise InputError(f"{folder} belongs to another user, so it is not safe to use. {remedy}")
            if found.st_mode & 0o077:
                folder.chmod(0o700)
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {error.strerror}. {remedy}") from error
    return root / name
