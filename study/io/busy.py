"""Files that another program has open, which Windows will not replace or remove, nor read while they are replaced."""

import sys
import time
from collections.abc import Callable
from typing import Any

# A virus scanner, a folder that is synchronised or `study status` soon lets go. Elsewhere a refusal is final.
_PAUSES = (0.001, 0.01, 0.05, 0.2, 0.5, 1, 1, 2) if sys.platform == "win32" else ()


def patiently[Answer](action: Callable[..., Answer], *arguments: Any, **options: Any) -> Answer:
    for pause in _PAUSES:
        try:
            return action(*arguments, **options)
        except PermissionError:
            time.sleep(pause)
    return action(*arguments, **options)


def reason_for(error: OSError) -> str:
    may_be_open = _PAUSES and isinstance(error, PermissionError)
    return f"{error.strerror or error}".rstrip(".") + " (is it open in another program?)" * bool(may_be_open)
