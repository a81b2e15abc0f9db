"""The `study` command. Each subcommand is a module here, imported only when it is called."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ..errors import StudyError, StudyWarning, require_known
from ..io.busy import reason_for
from ..plans import preset_for

# The words of a command, joined by an underscore, name its module.
# That of `list` is list_designs, to spare the built-in.
COMMANDS = {
    "list": "show the built-in designs",
    "new": "write a study of your own, ready to run",
    "run": "run a design; run it again to resume or extend",
    "status": "count the fits that are done, unconverged, failed and missing",
    "replay": "run one replicate again in this process",
    "drop": "remove the results of a method or a level from a store",
    "merge": "join stores of one study",
    "export": "write one row for each estimate",
    "table": "bias, precision and coverage for each cell, method and quantity",
    "report": "write one HTML page about a study",
    "fit tracks": "estimate locations and behavioural states from real tracks",
    "fit counts": "fit behavioural counts, with their stochastic error taken out",
    "fit compare": "say which of several fits of the same counts or tracks predicts best",
    "fit summaries": "correct published effect sizes from a mean count and its SD",
    "plan": "find the cheapest levels of some factors of any study that meet a target; or plan from a fit",
    "plan counts": "find the cheapest design of counts that is precise enough",
    "plan movement": "find the cheapest tracking design that is precise enough",
    "slurm": "copy the Slurm batch script and site examples into a folder",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 when done, 1 when failed or incomplete, and 2 for bad input."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:  # the process is ours, and Python's collector would take a sixth of a short one's time
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a batch job's locale may be ASCII
    try:
        with _plain_warnings():
            return _dispatch(words)
    except StudyError as error:
        print(f"study: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("study: interrupted", file=sys.stderr)
        return 1
    except PermissionError as error:
        print(f"study: Cannot use {error.filename or 'a file'}: {reason_for(error)}.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 1


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="always", category=StudyWarning):
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *details: Any, **named: Any) -> None:
            if category is StudyWarning:
                print(f"study: {message}", file=sys.stderr)
            else:
                usual(message, category, *details, **named)

        warnings.showwarning = show
        yield


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["--version"]:
        from importlib.metadata import version

        print(version("ethostudy"))
        return 0
    if (
        words[:1] == ["plan"]
        and len(words) > 1
        and f"plan {words[1]}" not in COMMANDS
        and (kind := preset_for(words[1]))
    ):
        words = ["plan", kind, *words[1:]]
    length = 2 if words and any(name.startswith(f"{words[0]} ") for name in COMMANDS) else 1
    if words[:1] == ["plan"] and (" ".join(words[:2]) not in COMMANDS or "--effort" in " ".join(words)):
        length = 1  # the next word is a design
    if not words or {"-h", "--help"}.intersection(words[:length]):
        listing = "\n".join(f"  {name:<15}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: study COMMAND ...\n\n{listing}\n\n`study COMMAND --help` says more.")
        return 0 if words else 2
    command = " ".join(words[:length])
    require_known(command, COMMANDS, "command")
    module = import_module(".list_designs" if command == "list" else f".{command.replace(' ', '_')}", __name__)
    parser = argparse.ArgumentParser(prog=f"study {command}", description=COMMANDS[command])
    module.add_arguments(parser)
    return module.main(parser.parse_intermixed_args(words[length:])) or 0
