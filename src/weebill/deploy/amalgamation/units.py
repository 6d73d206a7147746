"""Makes each C file fit to stand beside the others in one translation unit.

Every name that a file keeps to itself gets the file's name as a prefix, and its macros end with it. So no two files
can clash, even those that include one header of kernels for different vectors."""

import itertools
from collections.abc import Collection

from weebill.deploy.amalgamation.declarations import Declaration, declarations, in_other_namespaces
from weebill.deploy.amalgamation.tokens import Macro, Passage, Preprocessor, Token

_ABOUT_NAMES = ("", "define", "undef", "if", "ifdef", "ifndef", "elif")


class Unit:
    """A shared header, or a C file with its other headers. The names that files share all start with wb_."""

    def __init__(self, source: list[Passage], preprocessor: Preprocessor) -> None:
        self._source, self._preprocessor = source, preprocessor
        self._expanded = preprocessor.run(source)
        self._declared = list(declarations(self._expanded))
        self._before = self._after = ""
        self._externals = [
            declaration
            for declaration in self._declared
            if declaration.names and declaration.names[0].text.startswith("wb_") and not _is_private(declaration)
        ]
        self.defines = {token.text for found in self._externals if found.is_definition for token in found.names}
        named = {token for declaration in self._declared for token in declaration.names}
        mentioned = itertools.chain(self._expanded, *(passage.tokens for passage in source))
        self.uses = {token.text for token in mentioned if token.text.startswith("wb_") and token not in named}

    def isolate(self, prefix: str) -> None:
        names = {token.text for declaration in self._declared for token in _private_names(declaration)}
        members = set(in_other_namespaces(self._expanded))
        kept = members | self._preprocessor.pasted
        definitions = [passage for passage in self._source if passage.directive == "define"]
        for definition in definitions:  # each, because another branch's may be the one that was expanded
            kept.update(in_other_namespaces(definition.tokens), _parameters(definition))
        for passage in self._source:
            for token in passage.tokens[2 * bool(passage.directive) :] if passage.directive in _ABOUT_NAMES else ():
                if token.text in names and token not in kept:
                    token.text = prefix + token.text
        # A name that ## makes, or that a shared macro holds, is nowhere in this text, so a macro renames it.
        met = itertools.chain(self._expanded, self._preprocessor.invoked)
        aliases = sorted({token.text for token in met if token.text in names and token not in members})
        macros = dict.fromkeys([*aliases, *(definition.operand for definition in definitions)])
        self._before = "".join(f"#define {name} {prefix}{name}\n" for name in aliases)
        self._after = "".join(f"#undef {name}\n" for name in macros)

    def hide(self, defined: Collection[str], used: Collection[str]) -> None:
        """Makes static what is defined. So also is data that is only used, in dead branches, and it becomes zeros."""
        for declaration in self._externals:
            names = [token.text for token in declaration.names]
            if not any(name in defined or (name in used and not declaration.has_parameters) for name in names):
                continue
            first = declaration.keyword("extern") or declaration.specifiers[0]
            if not first.text.startswith("static"):  # a macro's token comes many times
                first.text = "static" if first.text == "extern" else f"static {first.text}"

    def __str__(self) -> str:
        return "".join([self._before, *map(str, self._source), self._after])


def _is_private(declaration: Declaration) -> bool:
    return bool(declaration.keyword("static") or declaration.keyword("typedef"))


def _private_names(declaration: Declaration) -> list[Token]:
    tags = [tag for tag in declaration.tags if not tag.text.startswith("wb_")]  # else a header has announced it
    return [*(declaration.names if _is_private(declaration) else ()), *tags, *declaration.enumerators]


def _parameters(definition: Passage) -> list[Token]:
    parameters = Macro.of(definition).parameters or ()
    return [token for token in definition.tokens[3:] if token.text in parameters]
