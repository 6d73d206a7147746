"""Other programs and command lines, as each system has them."""

import errno
import glob
import os
import shlex
import shutil
import sys

from weebill.support.errors import Error


def require_program(name: str, debian_packages: str, product: str) -> None:
    """`product` is what a user of another system installs."""
    if not shutil.which(name):
        on_linux = f"run `sudo apt install {debian_packages}`"
        raise Error(f"{name} is missing: {on_linux if sys.platform == 'linux' else f'put {product} on your PATH'}")


def is_closed_pipe(error: OSError) -> bool:
    """Of a write. Windows calls it an invalid argument."""
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


def split_command(text: str) -> list[str]:
    """Its words. On Windows a backslash or an apostrophe is part of a path. An open quote raises ValueError."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape, words.quotes = "", '"'
    return list(words)


def own_arguments() -> list[str]:
    """The shells of Windows leave ~, * and ? to the program. Brackets are no wildcards there, but parts of names."""
    if sys.platform != "win32":
        return sys.argv[1:]
    words = (os.path.expanduser(word) if word[:2] in ("~/", "~\\") else word for word in sys.argv[1:])
    return [found for word in words for found in _matches(word) or [word]]


def _matches(word: str) -> list[str]:
    return sorted(glob.glob(word.replace("[", "[[]"), recursive=True)) if "*" in word or "?" in word else []
