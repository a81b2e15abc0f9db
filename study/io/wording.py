"""Nouns that agree with their numbers."""


def plural(number: float, noun: str) -> str:
    """The noun alone, with an s unless there is exactly one."""
    return noun if number == 1 else f"{noun}s"


def counted(number: float, noun: str, plural: str = "") -> str:
    """The number and its noun. Give the `plural` where it is not made with an s."""
    return f"{number:,.6g} {noun if number == 1 else plural or noun + 's'}"
