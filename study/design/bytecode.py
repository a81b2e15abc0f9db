"""Read a function's compiled code: what it does, what it fills, and what it names only in text."""

import dis
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_FILLERS = {"setdefault", "update", "append", "add"}


def named_in_text(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names only in a formula, a query, or text that it evaluates."""
    codes, known = list(nested(function.__code__)), function.__globals__
    names = {name for code in codes for name in code.co_names}
    texts = [
        text for code in codes for text in code.co_consts if isinstance(text, str) and text is not function.__doc__
    ]
    texts += [known[name] for name in names if isinstance(known.get(name), str) and not name.startswith("__")]
    evaluates = not names.isdisjoint(("eval", "globals"))
    words = {word for text in texts if evaluates or re.search("[~@]", text) for word in re.findall(r"\w+", text)}
    if "globals" in names:
        words.update(name for name, value in known.items() if isinstance(value, FunctionType))
    return {word: known[word] for word in sorted(words) if word in known and not word.startswith("__")}


def kept_state(steps: list[dis.Instruction]) -> set[str]:
    """The globals that this code itself sets or fills, such as a cache. `X[...] =` starts where the name X does."""

    def start(step: Any) -> tuple[int, int]:
        return step.positions.lineno, step.positions.col_offset

    filling = (s for s in steps if s.opname == "STORE_SUBSCR" or (s.opname == "LOAD_ATTR" and s.argval in _FILLERS))
    filled = set(map(start, filling))
    return {s.argval for s in steps if s.opname == "STORE_GLOBAL" or (s.opname == "LOAD_GLOBAL" and start(s) in filled)}


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> list[Any]:
    """Bytecode without the names of local variables, and without what depends on how the lines are broken."""
    steps: list[Any] = []
    places, numbers = {}, {name: number for number, name in enumerate(code.co_varnames)}
    for step in dis.get_instructions(code):
        places[step.offset] = len(steps)
        if operations := re.findall(r"(?:LOAD|STORE|DELETE)_FAST", step.opname):
            names = step.argval if len(operations) > 1 else [step.argval]
            steps += zip(operations, (numbers.get(name, name) for name in names), strict=True)
        elif step.opname not in ("NOP", "NOT_TAKEN", "EXTENDED_ARG"):
            steps.append(step)
    return [
        (step.opname, places[step.argval] if step.opcode in dis.hasjump else _unless_code(step.argval))
        if isinstance(step, dis.Instruction)
        else step
        for step in steps
    ]


def _unless_code(argument: Any) -> Any:
    return None if isinstance(argument, CodeType) else argument
