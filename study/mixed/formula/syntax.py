"""R's expressions as trees. Nothing in a formula is ever run as code."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ...errors import InputError

_MOST_CHARACTERS = 5000
_MOST_DEPTH = 250
_NAME = r"(?!\.\d)(?:[^\W\d_]|\.)[\w.]*|_[\w.]*"
_UNSPACED = ("^", ":", "/")

# From the loosest operator to the tightest, as in R's ?Syntax.
_GRAMMAR = rf"""
start: either? "~" either
?either: both | either OR both -> operation
?both: negation | both AND negation -> operation
?negation: comparison | NOT negation -> prefix
?comparison: sum | sum COMPARE sum -> operation
?sum: product | sum SIGN product -> operation
?product: special | product TIMES special -> operation
?special: colon | special SPECIAL colon -> operation
?colon: signed | colon COLON signed -> operation
?signed: power | SIGN signed -> prefix
?power: atom | atom POWER signed -> operation
?atom: NAME -> name | QUOTED -> name | NUMBER -> number | STRING -> string
    | "(" either ")" -> brackets | NAME "(" (argument ("," argument)*)? ")" -> call
?argument: either | NAME "=" either -> keyword

OR: /\|\|?/
AND: "&"
NOT: /!(?!=)/
COMPARE: /[=!<>]=|>|<(?!-)/
SIGN: /[-+]/
TIMES: /\*(?!\*)|\//
SPECIAL: /%(in|\/)?%/
COLON: ":"
POWER: /\^|\*\*/
NUMBER: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?L?/
NAME: /{_NAME}/
QUOTED: /`[^`]+`/
STRING: /"[^"\\]*"|'[^'\\]*'/
%ignore /\s+/
"""


@dataclass(frozen=True)
class Expression:
    """A column, a constant or a call. An operator, or a bracket, is a call of that name."""

    text: str
    """In one spelling, by which alone expressions are compared."""
    column: str = field(default="", compare=False)
    constant: float | bool | str | None = field(default=None, compare=False)
    function: str = field(default="", compare=False)
    arguments: tuple[Expression, ...] = field(default=(), compare=False)
    keywords: Mapping[str, Expression] = field(default_factory=dict, compare=False)

    @property
    def label(self) -> str:
        return self.column or self.text

    @property
    def inputs(self) -> tuple[Expression, ...]:
        return *self.arguments, *self.keywords.values()

    @property
    def columns(self) -> list[str]:
        """Once for each mention."""
        return [part.column for part in self.parts() if part.column]

    def parts(self) -> Iterator[Expression]:
        """Itself and all within it, from left to right."""
        waiting = [self]
        while waiting:
            yield (part := waiting.pop())
            waiting.extend(reversed(part.inputs))


def sides(text: str) -> tuple[Expression | None, Expression]:
    """What stands to the left and to the right of a formula's `~`."""
    if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
        raise unreadable(text, f"it must be text of up to {_MOST_CHARACTERS:,} characters")
    try:
        *left, right = cast(list[Expression], _parser().parse(text).children)
    except UnexpectedCharacters as error:
        raise unreadable(text, f"unexpected '{error.char}' at character {error.column}") from None
    except UnexpectedToken as error:
        place = f"unexpected '{error.token}' at character {error.column}"
        raise unreadable(text, place if error.token else "it ends too soon") from None
    deepest = [*left, right]
    for _ in range(_MOST_DEPTH):
        deepest = [inner for part in deepest for inner in part.inputs]
    if deepest:
        raise unreadable(text, f"it has over {_MOST_DEPTH} operations in a row")
    return (left[0] if left else None), right


def unreadable(text: object, reason: str) -> InputError:
    return InputError(
        f"Cannot read the formula {str(text)[:200]!r}: {reason}. "
        'A formula looks like "visits ~ age * sex + (1|nest)"; put a name with spaces in `backticks`.'
    )


@v_args(inline=True)
class _Builder(Transformer):
    def name(self, token: Token) -> Expression:
        if token in ("TRUE", "FALSE"):
            return Expression(str(token), constant=token == "TRUE")
        if token == ".":
            raise InputError("A formula cannot take . for all the other columns. Name each of them.")
        name = token.strip("`")
        return Expression(name if re.fullmatch(_NAME, name) else f"`{name}`", column=name)

    def number(self, token: Token) -> Expression:
        value = float(token.removesuffix("L"))
        return Expression(f"{value:.15g}", constant=value)

    def string(self, token: Token) -> Expression:
        return Expression(f'"{token[1:-1]}"', constant=token[1:-1])

    def brackets(self, inner: Expression) -> Expression:
        return Expression(f"({inner.text})", function="(", arguments=(inner,))

    def prefix(self, operator: Token, operand: Expression) -> Expression:
        return Expression(operator + operand.text, function=str(operator), arguments=(operand,))

    def operation(self, left: Expression, operator: Token, right: Expression) -> Expression:
        name = operator.replace("**", "^")
        text = (name if name in _UNSPACED else f" {name} ").join([left.text, right.text])
        return Expression(text, function=name, arguments=(left, right))

    def keyword(self, name: Token, value: Expression) -> tuple[str, Expression]:
        return str(name), value

    def call(self, name: Token, *given: Expression | tuple[str, Expression]) -> Expression:
        arguments = tuple(each for each in given if isinstance(each, Expression))
        keywords = dict(each for each in given if isinstance(each, tuple))
        listed = (each.text if isinstance(each, Expression) else f"{each[0]}={each[1].text}" for each in given)
        text = f"{name}({', '.join(listed)})"
        if len(arguments) + len(keywords) < len(given):
            raise InputError(f"{text} has an argument twice.")
        return Expression(text, function=str(name), arguments=arguments, keywords=keywords)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())
