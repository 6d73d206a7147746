"""The exceptions that a user can cause, and the flags that their messages suggest."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence


class Error(Exception):
    """A fault in a model, a file, an input or an option. The message names the cause."""


class UnsupportedError(Error):
    """A valid operator, or a form of one, that weebill cannot run."""


class LimitError(Error):
    """A model or a file asks for more than the stated limits allow. No reader works around it."""


class SampleError(Error):
    """A photo or a sound file cannot be read, which need not end the work on the others."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"cannot read {name}: {reason}")
        self.reason = reason


def quoted(word: str) -> str:
    """To be pasted into a shell."""
    if sys.platform == "win32":
        return _quoted_for_windows(word)
    if word.isprintable():
        return shlex.quote(word)
    escaped = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{escaped}'"


def _quoted_for_windows(word: str) -> str:
    """For both cmd and PowerShell. A letter that one of them acts on even within quotes becomes a question mark."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    inert = "".join(
        letter if letter.isprintable() and letter not in '"$%`\u201c\u201d\u201e' else "?" for letter in word
    )
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", inert) + '"'


def flag(option: str, value: str) -> str:
    return f"{option} {quoted(value)}"


def names_flag(option: str, names: Sequence[str]) -> str:
    """--inputs or --outputs. `split_names` reads its value."""
    escaped = [name.replace(",", "\\,") for name in names]
    if any(name.endswith("\\") for name in names):  # it would escape the comma after it
        return " ".join(flag(option, name) for name in escaped)
    return flag(option, ",".join(escaped))


def split_names(text: str) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text)]


def shape_flags(shapes: Mapping[str, Sequence[object]], size: int = 64) -> str:
    """--shape for each input. A free size becomes 1 if it leads any shape, as a batch does, or else `size`."""
    batches = {str(shape[0]) for shape in shapes.values() if shape and shape[0] is not None}
    flags = []
    for name, shape in shapes.items():
        free = [1 if axis == 0 or str(given) in batches else size for axis, given in enumerate(shape)]
        sizes = [given if isinstance(given, int) else chosen for given, chosen in zip(shape, free, strict=True)]
        flags.append(flag("--shape", f"{name}={','.join(map(str, sizes))}"))
    return " ".join(flags)
