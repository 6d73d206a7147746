"""Finds what C declares, once its macros are expanded."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from weebill.deploy.amalgamation.tokens import CLOSERS, Token, closing

_ANNOTATIONS = {"__attribute__", "__declspec", "_Alignas", "_Pragma", "__pragma", "_Static_assert", "__asm__"}
_COMPOUNDS = {"struct", "union", "enum"}


@dataclass
class Declaration:
    specifiers: list[Token] = field(default_factory=list)  # as in `static const int`
    names: list[Token] = field(default_factory=list)
    tags: list[Token] = field(default_factory=list)
    enumerators: list[Token] = field(default_factory=list)
    has_parameters: bool = False
    has_value: bool = False  # a function's body, or an initializer

    def keyword(self, word: str) -> Token | None:
        return next((token for token in self.specifiers if token.text == word), None)

    @property
    def is_definition(self) -> bool:
        return self.has_value or not (self.has_parameters or self.keyword("extern"))


def declarations(tokens: list[Token]) -> Iterator[Declaration]:
    """Those of a file, or of a struct's body. What lies in a function is passed over."""
    found, index, previous, in_initializer = Declaration(), 0, "", False
    texts = [*(token.text for token in tokens), "", ""]
    while index < len(tokens):
        token, text, following = tokens[index], texts[index], texts[index + 1]
        end = closing(tokens, index) if text in CLOSERS else index
        if text in _ANNOTATIONS:
            index = closing(tokens, index + 1) + 1
            continue
        if text == ";" or (text == "{" and previous == ")" and not in_initializer):
            found.has_value |= text == "{"
            yield found
            found, in_initializer = Declaration(), False
        elif in_initializer or text == "=":
            found.has_value, in_initializer = True, text != ","
        elif text == "{" and found.keyword("enum"):
            found.enumerators += _enumerators(tokens[index + 1 : end])
        elif text == "(" and following == "*" and previous != ")" and not found.has_parameters:
            end = index  # the name of a pointer to a function or to an array is within
        elif text == "(":
            found.has_parameters = True
        elif text.isidentifier():
            is_named = following in (";", ",", "=", "[", ")", ":", "__attribute__") or (
                following == "(" and texts[index + 2] != "*"
            )
            if previous in _COMPOUNDS and following == "{":
                found.tags.append(token)
            elif is_named and _has_type(found) and previous not in _COMPOUNDS:
                found.names.append(token)
            else:
                found.specifiers.append(token)
        index, previous = end + 1, texts[end]


def _has_type(found: Declaration) -> bool:
    return any(token.text not in ("static", "extern", "typedef", "inline", "const") for token in found.specifiers)


def _enumerators(body: list[Token]) -> Iterator[Token]:
    index = 0
    while index < len(body):
        if not index or body[index - 1].text == ",":
            yield body[index]
        index = 1 + (closing(body, index) if body[index].text in CLOSERS else index)


def in_other_namespaces(tokens: list[Token]) -> Iterator[Token]:
    """The names of members, of attributes and of assembly's operands, which may equal a function's."""
    texts = [*(token.text for token in tokens), "", "", ""]
    for index, text in enumerate(texts):
        if text in (".", "->"):
            yield from tokens[index + 1 : index + 2]
        elif text == "[" and texts[index + 2] == "]" and texts[index + 3].startswith('"'):
            yield tokens[index + 1]
        elif text == "offsetof" and texts[index + 1] == "(":
            yield tokens[texts.index(",", index) + 1]
        elif text == "__attribute__" and texts[index + 1] == texts[index + 2] == "(":
            yield from _enumerators(tokens[index + 3 : closing(tokens, index + 2)])
        elif text in ("struct", "union") and "{" in texts[index + 1 : index + 3]:
            start = texts.index("{", index)
            for member in declarations(tokens[start + 1 : closing(tokens, start)]):
                yield from member.names
