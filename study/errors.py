"""The errors that users are meant to read, and the checks that raise them."""

from collections.abc import Iterable
from difflib import get_close_matches


class StudyError(Exception):
    """Work failed or is incomplete. The command line prints the message alone."""

    exit_status = 1


class InputError(StudyError, ValueError):
    """The user's request, file or code cannot be used. The message names the cause."""

    exit_status = 2


class StudyWarning(UserWarning):
    """The work goes on, but the user must be told something. The command line prints the message alone."""


def require_known(name: object, known: Iterable[object], what: str) -> None:
    """Refuse a name that is not among `known`, suggesting the nearest."""
    choices = [str(choice) for choice in known]
    if str(name) in choices:
        return
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    suggestion = f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
    raise InputError(f"Unknown {what} '{name}'.{suggestion} {listing}")
