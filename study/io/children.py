"""How to start a child process that its parent alone may stop."""

import subprocess
from typing import Any

BEYOND_CTRL_C: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
"""Options for `Popen`. Each system ignores the other's."""
