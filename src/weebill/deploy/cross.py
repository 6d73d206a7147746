"""Compiles the runtime for a target. Every product is a path in the cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from weebill.deploy import store, toolchain
from weebill.deploy.needs import needs_of
from weebill.deploy.sources import Sources
from weebill.native import binding
from weebill.support.errors import Error
from weebill.targets import architecture_of_binary, linux_target

_FLAGS = (
    *("-std=c11", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    "-ffp-contract=off",  # a fused multiply-add that nobody asked for would change how an integer rounds
)
_RELEASE_FLAGS = ("-g0", "-fomit-frame-pointer", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables")
# zig builds its C library again for each level of optimization, so every link has the same.
_LINK_FLAGS = ("-O2", "-Wl,--gc-sections", "-lm", "-pthread")


class CrossBuilder:
    """`cc` is a compiler's command, in place of zig. `debug` keeps symbols. `only_for` is a .wb file: the
    runtime then has only what that needs. With `vulkan` it is linked to glibc, because a static program cannot open
    libvulkan."""

    def __init__(
        self,
        target: str,
        *,
        cc: str | None = None,
        debug: bool = False,
        flags: Sequence[str] = (),
        only_for: bytes | None = None,
        vulkan: bool = False,
        progress: Callable[[str], object] = lambda text: None,
    ) -> None:
        self.architecture = linux_target(target).architecture
        self.sources = Sources(needs_of(only_for, linux_target(target)) if only_for else None, vulkan)
        self._tools = toolchain.choose(self.architecture, cc, is_dynamic=vulkan)
        self._flags = (*_FLAGS, *(("-g",) if debug else _RELEASE_FLAGS), f"-DWB_VULKAN={int(vulkan)}", *flags)
        self.vulkan = vulkan
        linking = (*_LINK_FLAGS, "-ldl" if vulkan else "-static")
        self._link_flags = linking if debug else (*linking, "-s", *self._tools.link_flags)
        self._progress = progress
        self.warnings: set[str] = set()  # the first line of each file's

    def runner(self) -> Path:
        return self.program("wb-run", self.sources.runner)

    def program(self, name: str, sources: Sequence[Path]) -> Path:
        """A program of these files and the runtime."""
        objects = self._objects([(source, self._tools.compiler) for source in (*sources, *self.sources.library)])
        self._progress(f"Linking {name} (the first time for a target takes a minute)")
        command: list[str | Path] = [*self._tools.compiler, *objects, *self._link_flags]
        return store.made(name, command, lambda path: toolchain.call([*command, "-o", path]))

    def library(self) -> Path:
        """Only the platform layer depends on the C library's structs, so the other objects are the program's."""
        tools = self._tools
        compilers = {"platform": tools.library_compiler}
        objects = self._objects([(s, compilers.get(s.parent.name, tools.compiler)) for s in self.sources.library])
        return store.made(
            "libweebill.a", objects, lambda path: toolchain.call([*tools.archiver, "qcs", path, *objects])
        )

    def _objects(self, jobs: list[tuple[Path, tuple[str, ...]]]) -> list[Path]:
        pool, objects = ThreadPoolExecutor(binding.runtime().wb_processor_count()), []
        try:
            for compiled in pool.map(self._object, *zip(*jobs, strict=True)):
                objects.append(compiled)
                self._progress(f"Compiling the runtime for {self.architecture.name}: {len(objects)} of {len(jobs)}")
        finally:
            pool.shutdown(cancel_futures=True)
        return objects

    def _object(self, source: Path, compiler: tuple[str, ...]) -> Path:
        level = "-Os" if self.sources.is_driver(source) else "-O2"
        command = [*compiler, *(self._tools.size_flags if self.sources.is_cold(source) else [level]), *self._flags]
        command += self._tools.fallback_flags if self.sources.is_plain(source) else ()
        includes = [f"-I{folder}" for folder in self.sources.include_folders]

        def compile_to(path: Path) -> None:
            path.with_suffix(".log").write_text(toolchain.call([*command, *includes, "-c", source, "-o", path]))

        compiled = store.made(
            f"{source.parent.name}_{source.stem}.o",
            [command, self._tools.version, *self.sources.contents(source)],
            compile_to,
        )
        self.warnings.update(compiled.with_suffix(".log").read_text().splitlines()[:1])
        if (found := architecture_of_binary(compiled)) != self.architecture:
            raise Error(f"{compiler[0]} compiles for {found.name}, the wrong processor for {self.architecture.name}")
        return compiled
