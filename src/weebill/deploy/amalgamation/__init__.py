"""Joins the runtime's C files into one, with no compiler."""

from collections.abc import Collection, Iterable
from pathlib import Path

from weebill.backends.cpu.kernelgen import schema
from weebill.backends.cpu.kernelgen.config import RuntimeParts
from weebill.deploy import store
from weebill.deploy.amalgamation.includes import Includes
from weebill.deploy.amalgamation.tokens import Preprocessor, passages
from weebill.deploy.amalgamation.units import Unit
from weebill.deploy.sources import Sources
from weebill.program.fields import Record

_PREAMBLE = Path(__file__).with_name("preamble.h")


def amalgamation(needs: RuntimeParts | None = None) -> Path:
    """weebill.c, in the cache."""
    sources = Sources(needs)
    own_files = [_PREAMBLE, *sorted(Path(__file__).parent.glob("*.py"))]
    contents = [
        *map(Path.read_bytes, own_files),
        *(text for file in sources.library for text in sources.contents(file)),
    ]
    unneeded = [record for code, record in Record.by_code.items() if needs and code not in needs.operations]

    def write(path: Path) -> None:
        operations = {f"wb_{schema.snake(record)}_operation" for record in unneeded}
        path.write_bytes(joined(sources.library, sources.include_folders, sources.header, operations).encode())

    return store.made("weebill.c", contents, write)


def joined(files: Iterable[Path], folders: list[Path], header: Path, unneeded: Collection[str] = ()) -> str:
    """`header` is the public one. A file is left out if only core's uses of `unneeded` names lead to it."""
    # The system's headers define many names, so their users come last. What asks for their extensions comes first.
    files = sorted(files, key=lambda file: (file.parent.name == "platform", file.stem == "win32"))
    includes, preprocessor = Includes(files, folders, header), Preprocessor()
    shared = sorted(includes.shared, key=lambda path: path.name != "extensions.h")
    public = {token.text for passage in passages(header.read_text(encoding="utf-8")) for token in passage.tokens}
    headers = {path: Unit(list(includes.inlined(path)), preprocessor) for path in shared}
    units = {file: Unit(list(includes.inlined(file)), Preprocessor(preprocessor.macros)) for file in files}
    units = _reached(units, public.union(*(unit.uses for unit in headers.values())), unneeded)
    stems = [file.stem for file in files]
    for file, unit in units.items():
        unit.isolate(f"{file.parent.name}_{file.stem}__" if stems.count(file.stem) > 1 else f"{file.stem}__")
    internal = {name for unit in units.values() for name in unit.defines} - public
    used = {name for unit in units.values() for name in unit.uses} - public
    parts = [_PREAMBLE.read_text(encoding="utf-8")]
    for path, unit in (headers | units).items():
        unit.hide(internal, used)
        parts.append(f"\n/* ======== {path.parent.name}/{path.name} ======== */\n{unit}")
    return "".join(parts)


def _reached(units: dict[Path, Unit], names: set[str], unneeded: Collection[str]) -> dict[Path, Unit]:
    reached: set[Path] = set()
    while new := {path for path, unit in units.items() if unit.defines & names} - reached:
        reached |= new
        for path in new:  # core lists every operation, but an operation that names another may really call it
            names = names | units[path].uses.difference(unneeded if path.parent.name == "core" else ())
    return {path: unit for path, unit in units.items() if path in reached}
