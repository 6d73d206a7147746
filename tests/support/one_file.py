"""The whole runtime as one C file, and its builds, which deploy's cache shares among the tests' processes."""

from functools import cache

from support import builds

from weebill.deploy import store, toolchain
from weebill.deploy.amalgamation import amalgamation

INCLUDE = f"-I{builds.RUNTIME / 'include'}"
whole = cache(amalgamation)


def clang():
    return builds.tool("clang-19", "clang-19")


def compiled(source, *compiler):
    """An object file. The compiler must have printed nothing."""
    command = [*compiler, INCLUDE, "-c", source]

    def make(path):
        assert toolchain.call([*command, "-o", path]) == ""

    return store.made("weebill.o", [command, source.read_bytes()], make)


def unoptimized():
    """The quickest build of it that runs."""
    return compiled(whole(), clang(), "-fPIC")
