"""Compiles the runtime for a target. Every product is a path in the cache."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from weebill.deploy import store, toolchain
from weebill.deploy.needs import needs_of
from weebill.deploy.sources import Sources
from weebill.native import binding
from weebill.support.errors import Error
from weebill.targets import LINUX, MACOS, WASI, WINDOWS, platform_of_binary, runtime_target

IMPORT_LIBRARY = "weebill.lib"  # beside the DLL

_FLAGS = (
    *("-std=c11", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    "-ffp-contract=off",  # a fused multiply-add that nobody asked for would change how an integer rounds
)
_SMALL_SYSTEMS = LINUX, WASI  # whose programs go to boards and over the web
# Windows and macOS ask every function for its unwind table or its frame pointer.
_NO_FRAMES = ("-fomit-frame-pointer", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables")
_LINK_FLAGS = {
    LINUX: ("-Wl,--gc-sections", "-lm", "-pthread"),
    WINDOWS: ("-Wl,--gc-sections",),
    MACOS: ("-Wl,-dead_strip",),
    WASI: ("-Wl,--gc-sections",),
}
_EXPORTED = re.compile(r"^WB_API [^(;]*?(\w+)\(", re.MULTILINE)

Command = tuple[str, ...]


class CrossBuilder:
    """`cc` is a compiler's command, in place of zig. `debug` keeps symbols. `only_for` is a .wb file: the
    runtime then has only what that needs. With `vulkan` a Linux program is linked to `libc`, because a static one
    cannot open libvulkan."""

    def __init__(
        self,
        target: str,
        *,
        cc: str | None = None,
        debug: bool = False,
        flags: Sequence[str] = (),
        only_for: bytes | None = None,
        vulkan: bool = False,
        libc: str = "glibc",
        progress: Callable[[str], object] = lambda text: None,
    ) -> None:
        self.target, self.vulkan = runtime_target(target), vulkan
        system = self.target.system
        if system not in _LINK_FLAGS:
            raise Error(f"the runtime for {target} is compiled by that platform's own tools")
        self.sources = Sources(needs_of(only_for, self.target) if only_for else None, vulkan)
        self._tools = toolchain.choose(self.target, cc, libc)
        release = ("-g0", *(_NO_FRAMES if system in _SMALL_SYSTEMS else ()))
        self._flags = (*_FLAGS, *(("-g",) if debug else release), *flags)
        # zig builds its C library again for each level of optimization, so every link has the same.
        self._link_flags = ("-O2", *_LINK_FLAGS[system], *(() if debug else ("-s",)))
        self._debug, self._progress = debug, progress
        self.warnings: set[str] = set()  # the first line of each file's

    def runner(self) -> Path:
        return self.program(self.target.system.runner, self.sources.runner)

    def program(self, name: str, sources: Sequence[Path], link_flags: Sequence[str] = ()) -> Path:
        """A program of these files and the runtime."""
        tools, system = self._tools, self.target.system
        if self.vulkan:
            compiler, flags = tools.dynamic_compiler, self._loader()
        else:
            compiler = tools.compiler
            flags = ["-static", *(() if self._debug else tools.link_flags)] if system is LINUX else []
        objects = self._objects(sources, compiler, is_small=system in _SMALL_SYSTEMS)
        return self._linked(name, compiler, objects, [*flags, *link_flags])

    def library(self) -> Path:
        objects = self._objects((), self._tools.library_compiler)
        return store.made(
            "libweebill.a", objects, lambda path: toolchain.call([*self._tools.archiver, "qcs", path, *objects])
        )

    def shared_library(self) -> Path:
        system = self.target.system
        name = system.shared_library
        if system is WINDOWS:  # a list of exports, so that the objects are those of the static library
            exported = _EXPORTED.findall(self.sources.header.read_text("utf-8"))
            text = "\n".join([f"LIBRARY {name}", "EXPORTS", *exported, ""])
            naming = [str(store.made("weebill.def", [text], lambda path: path.write_bytes(text.encode())))]
            naming.append(f"-Wl,--out-implib,{IMPORT_LIBRARY}")
        elif system is MACOS:
            naming = [f"-Wl,-install_name,@rpath/{name}", "-Wl,-headerpad_max_install_names"]
        else:
            naming = [f"-Wl,-soname,{name}", "-Wl,-z,defs", *self._loader()]
        compiler = self._tools.dynamic_compiler
        return self._linked(name, compiler, self._objects((), compiler), ["-shared", *naming])

    def _loader(self) -> list[str]:
        return ["-ldl"] if self.vulkan and self.target.system is LINUX else []

    def _linked(self, name: str, compiler: Command, objects: Sequence[Path], flags: Sequence[str]) -> Path:
        command: list[str | Path] = [*compiler, *objects, *self._link_flags, *flags]
        self._progress(f"Linking {name} (the first time for a target takes a minute)")
        environment = self._tools.link_environment
        return store.made(name, command, lambda path: toolchain.call([*command, "-o", name], path.parent, environment))

    def _objects(self, others: Sequence[Path], compiler: Command, is_small: bool = False) -> list[Path]:
        """Of these files and the runtime, for the C library that `compiler` has."""
        sources = [*others, *self.sources.library]
        pool, objects = ThreadPoolExecutor(binding.runtime().wb_processor_count()), []
        try:
            for compiled in pool.map(partial(self._object, compiler, is_small), sources):
                objects.append(compiled)
                self._progress(f"Compiling the runtime for {self.target.platform}: {len(objects)} of {len(sources)}")
        finally:
            pool.shutdown(cancel_futures=True)
        return objects

    def _optimization(self, source: Path, is_small: bool) -> Sequence[str]:
        """A library is compiled as CMake does it. Saving space costs a model of many tiny steps about 5%."""
        if not is_small:
            return ["-O2", *["-DWB_QUOTES_CHECKS"] * (source.parent.name in ("core", "ops"))]
        if self.sources.is_cold(source):
            return self._tools.size_flags
        return ["-Os" if self.sources.is_driver(source) else "-O2"]

    def _object(self, compiler: Command, is_small: bool, source: Path) -> Path:
        """The kernels take the time, so each is compiled once for every C library, with Vulkan and without."""
        command = [*(self._tools.compiler if self.sources.suits_any_libc(source) else compiler)]
        command += [*self._optimization(source, is_small), *self._flags]
        command += self._tools.fallback_flags if self.sources.is_plain(source) else ()
        command += [] if self.sources.is_kernel(source) else [f"-DWB_VULKAN={int(self.vulkan)}"]
        includes = [f"-I{folder}" for folder in self.sources.include_folders]

        def compile_to(path: Path) -> None:
            said = toolchain.call([*command, *includes, "-c", source, "-o", path])
            path.with_suffix(".log").write_bytes(said.encode())

        name = f"{source.parent.name}_{source.stem}.o"
        compiled = store.made(name, [command, self._tools.version, *self.sources.contents(source)], compile_to)
        self.warnings.update(compiled.with_suffix(".log").read_text("utf-8").splitlines()[:1])
        if (found := platform_of_binary(compiled)) != self.target.platform:
            raise Error(f"{compiler[0]} compiles for {found}, the wrong processor or system for {self.target.platform}")
        return compiled
