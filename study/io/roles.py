"""Which of several columns fills a role. Rivals agree, or the user is asked."""

from collections.abc import Callable, Sequence

from ..errors import InputError


def one_of(candidates: Sequence[str], what: str, option: str, agree: Callable[[str, str], bool] | None = None) -> str:
    """The first of equally good `candidates`, if each of the others says the same. `option` would settle it."""
    first, *rivals = candidates
    for rival in rivals:
        if agree is None or not agree(first, rival):
            differing = ", and they disagree" if agree else ""
            raise InputError(f"Either '{first}' or '{rival}' could be {what}{differing}: name it with {option}.")
    return first
