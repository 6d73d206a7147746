"""C as tokens, and enough of a preprocessor to see what its macros make of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""((?: [ \t] | \\\n | /\*.*?\*/ | //[^\n]* )*)
        ( [A-Za-z_]\w* | "(?:[^"\\]|\\.)*" | '(?:[^'\\\n]|\\.)*' | \.?\d(?:[eEpP][+-]|[\w.])* | -> | \#\# | \.\.\.
        | [<>=!]= | . )""",
    re.VERBOSE | re.DOTALL,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(eq=False, slots=True)
class Token:
    """Expansion moves these very objects, so a change to one that it yields is a change to the source."""

    space: str  # and comments, before it
    text: str


@dataclass(frozen=True)
class Passage:
    """One directive, or the code between two."""

    tokens: list[Token]
    directive: str = ""  # "define", "if" and so on

    @property
    def operand(self) -> str:
        return self.tokens[2].text

    def __str__(self) -> str:
        return "".join([token.space + token.text for token in self.tokens])


def passages(text: str) -> Iterator[Passage]:
    code: list[Token] = []
    line: list[Token] = []
    for space, word in _TOKEN.findall(text if text.endswith("\n") else text + "\n"):
        line.append(Token(space, word))
        if word != "\n":
            continue
        if line[0].text == "#":
            yield from (Passage(code), Passage(line, line[1].text))
            code = []
        else:
            code += line
        line = []
    yield Passage(code)


def closing(tokens: Sequence[Token], start: int) -> int:
    """The index of the bracket that closes the one at `start`, or of the last token."""
    opener, depth = tokens[start].text, 0
    closer = CLOSERS[opener]
    for index in range(start, len(tokens)):
        text = tokens[index].text
        if text == opener:
            depth += 1
        elif text == closer and not (depth := depth - 1):
            return index
    return len(tokens) - 1


@dataclass(frozen=True)
class Macro:
    parameters: list[str] | None
    body: list[Token]

    @classmethod
    def of(cls, definition: Passage) -> "Macro":
        rest = definition.tokens[3:-1]
        if not rest or rest[0].text != "(" or rest[0].space:
            return cls(None, rest)
        end = closing(rest, 0)
        names = [token.text for token in rest[1:end:2]]
        return cls(["__VA_ARGS__" if name == "..." else name for name in names], rest[end + 1 :])


class Preprocessor:
    """It takes every branch of a condition, because the file will be compiled for every processor. After them, a macro
    means what it did in the first branch that had it."""

    def __init__(self, macros: dict[str, Macro] | None = None) -> None:
        self.macros = dict(macros or {})
        self.pasted: set[Token] = set()  # those that became a part of another
        self.invoked: set[Token] = set()  # the names of macros that were replaced

    def run(self, source: Iterable[Passage]) -> list[Token]:
        result = []
        conditions: list[tuple[dict[str, Macro], dict[str, Macro]]] = []  # the macros before each, and after a branch
        for passage in source:
            if passage.directive in ("if", "ifdef", "ifndef"):
                conditions.append((dict(self.macros), {}))
                if passage.directive == "ifndef" and passage.operand in self.macros:
                    conditions[-1][1][passage.operand] = self.macros.pop(passage.operand)
            elif passage.directive in ("elif", "else"):
                before, after = conditions.pop()
                conditions.append((before, self.macros | after))
                self.macros = dict(before)
            elif passage.directive == "endif":
                self.macros |= conditions.pop()[1]
            elif passage.directive == "define":
                self.macros[passage.operand] = Macro.of(passage)
            elif passage.directive == "undef":
                self.macros.pop(passage.operand, None)
            elif not passage.directive:
                result += self._expand([token for token in passage.tokens if token.text != "\n"], frozenset())
        return result

    def _expand(self, tokens: list[Token], active: frozenset[str]) -> list[Token]:
        result: list[Token] = []
        index = 0
        while index < len(tokens):
            token = tokens[index]
            index += 1
            # A macro may have ended in the name of another, whose arguments follow.
            name = result[-1].text if token.text == "(" and result else token.text
            macro = None if name in active else self.macros.get(name)
            if not macro or (macro.parameters is None) == (token.text == "("):
                result.append(token)
                continue
            arguments = {}
            self.invoked.add(token if macro.parameters is None else result.pop())
            if macro.parameters is not None:
                end = closing(tokens, index - 1)
                arguments, index = _arguments(macro.parameters, tokens[index:end]), end + 1
            result += self._expand(self._substitute(macro.body, arguments, active), active | {name})
        return result

    def _substitute(self, body: list[Token], arguments: dict[str, list[Token]], active: frozenset[str]) -> list[Token]:
        result: list[Token] = []
        texts = ["", *(token.text for token in body), ""]
        for before, token, after in zip(texts, body, texts[2:], strict=False):
            if token.text in ("#", "##"):
                continue
            given = arguments.get(token.text, [token])
            if before == "#":
                result.append(Token("", '""'))
            elif before == "##":
                first, *rest = given or [Token("", "")]
                self.pasted.update((result[-1], first))
                result[-1:] = Token("", result[-1].text + first.text), *rest
            elif after == "##":
                result += given or [Token("", "")]
            else:
                result += self._expand(given, active) if token.text in arguments else given
        return result


def _arguments(parameters: list[str], tokens: list[Token]) -> dict[str, list[Token]]:
    arguments: list[list[Token]] = [[] for _ in range(len(parameters) or 1)]
    position = depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if token.text == "," and not depth and position + 1 < len(arguments):
            position += 1
        else:
            arguments[position].append(token)
    return dict(zip(parameters, arguments, strict=False))
