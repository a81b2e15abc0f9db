"""What the user has said about changes to a study, and the refusal that asks for it."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..design.resolving import Design
from ..store.comparing import SIMULATOR, title_of


@dataclass(frozen=True)
class Consent:
    """What the user has said about changes. `simulator` stands for the simulator."""

    redo: Collection[str] = ()
    keep: Collection[str] = ()
    command: str = ""
    """As typed, for a refusal to repeat; blank from Python."""
    overwrite: bool = False
    """Whether figures may replace files that no run drew."""
    has_more_jobs: bool = False
    """Whether this command will add to the same store again, so that a redo is not over when this run is."""
    elsewhere: Collection[str] = ()
    """The methods that only its other jobs have."""
    is_cache: bool = False
    """Whether the store only saves time, so that whatever has changed is simply done again."""

    def for_job(self, designs: Sequence[Design], place: int) -> Consent:
        """For one of a command's jobs, which need not have every method that is named."""
        of_others = {name for design in designs for name in design.methods} - designs[place].methods.keys()
        later = [design.out for design in designs[place + 1 :]]
        return replace(self, elsewhere=of_others, has_more_jobs=designs[place].out in later)

    def carrying_on(self, redo: Collection[str], keep: Collection[str]) -> str:
        chosen = {"redo": list(dict.fromkeys(redo)), "keep": [name for name in dict.fromkeys(keep) if name not in redo]}
        if not self.command:
            return f"study.run(..., {', '.join(f'{word}={names}' for word, names in chosen.items() if names)})"
        return self.command + "".join(f" --{word} {shlex.quote(name)}" for word in chosen for name in chosen[word])


def refusal(
    out: Path, objections: Mapping[str, Sequence[str]], to_redo: Sequence[str], consent: Consent, *, can_keep: bool
) -> str:
    lines = [f"This run differs from the one in {out}, which is left untouched:"]
    lines += [f"  {title_of(part)}: {'; '.join(reasons)}" for part, reasons in objections.items()]
    everything = " (every method's)" * (SIMULATOR in to_redo)
    lines += [
        f"To replace the stored fits{everything}:",
        f"  {consent.carrying_on([*consent.redo, *to_redo], consent.keep)}",
    ]
    if can_keep:
        lines += [
            "To vouch for them, and add to them:",
            f"  {consent.carrying_on(consent.redo, [*consent.keep, *objections])}",
        ]
    return "\n".join([*lines, "Or undo the change, or choose another out=."])
