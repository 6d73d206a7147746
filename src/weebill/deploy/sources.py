"""The runtime's C files: those that come with the package, and those that are generated."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from weebill.backends.cpu.kernelgen import config
from weebill.backends.cpu.kernelgen.__main__ import generate
from weebill.deploy import store, vulkan
from weebill.support.runtime_sources import runtime_folder

LIBRARY_FOLDERS = ("core", "ops", "simd", "platform")
_SELDOM_RUN = ("custom", "double_functions", "half_plain", "long_sums", "outliers")
_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@cache
def _generated() -> Mapping[str, str]:
    return generate()


class Sources:
    def __init__(self, needs: config.RuntimeParts | None = None, with_vulkan: bool = False) -> None:
        files = {**_generated(), **({"config.h": config.header(needs)} if needs else {})}
        runtime = runtime_folder()
        self._generated = store.made("generated", [repr(files)], lambda folder: _write(folder, files))
        self.include_folders = [runtime / "include", runtime, self._generated]
        self.header = runtime / "include/weebill.h"
        self.runner = sorted((runtime / "runner").glob("*.c"))
        folders = [*(runtime / name for name in LIBRARY_FOLDERS), self._generated]
        if with_vulkan:
            folders += [runtime / "vulkan", vulkan.generated_folder(runtime)]
            self.include_folders.append(folders[-1])
        self.library = [path for folder in folders for path in sorted(folder.glob("*.c"))]

    def is_cold(self, source: Path) -> bool:
        """Whether its size matters more than its speed."""
        return source.parent.name in ("core", "platform", "runner", "vulkan") or source.stem in _SELDOM_RUN

    def contents(self, source: Path) -> list[bytes]:
        """Of the file, and of every header of ours that it may include."""
        paths, contents = [source], []
        for path in paths:
            contents.append(path.read_bytes())
            for name in _INCLUDE.findall(contents[-1]):
                places = (folder / name.decode() for folder in (path.parent, *self.include_folders))
                header = next((place.resolve() for place in places if place.exists()), None)
                if header and header not in paths:
                    paths.append(header)
        return contents


def _write(folder: Path, files: Mapping[str, str]) -> None:
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
