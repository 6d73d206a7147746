"""A compiled network: encoded instructions, with the constants, CPU programs and labels that go with them."""

import dataclasses
import json
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from weebill.backends.npu import assembly, encoding
from weebill.backends.npu.hardware import Hardware, from_settings
from weebill.backends.npu.isa import MemoryView
from weebill.support.errors import Error
from weebill.support.files import is_beside, read_file, read_text

BINARY, TEXT = ".wbn", ".wbs"
MAGIC, VERSION = b"WBNPU\r\n\0", 1
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the CRC-32 of the rest, and its size
_SIZE = struct.Struct("<Q")
_RESOURCES = "resources "


@dataclass
class Input:
    name: str
    key: str  # tensors that the host handles go by keys, since names need not be unique
    dtype: str
    shape: list[int]


@dataclass
class HostProgram:
    """The tensors of one program for the CPU, by key."""

    inputs: list[str]
    outputs: list[str]
    from_npu: list[str]  # the call's sources
    to_npu: list[str]  # the call's targets


@dataclass
class HostFallback:
    node: str
    operator: str
    reason: str


@dataclass
class Strip:
    """Some rows of a layer's result, or all of it."""

    first_row: int
    view: str


@dataclass
class Label:
    """What reports say of a layer."""

    name: str
    kind: str
    sources: list[str]  # the names of the source nodes that it works for, and of its result
    macs: int
    tiling: str
    strips: list[Strip]  # none for the CPU


@dataclass
class Manifest:
    inputs: list[Input]
    outputs: dict[str, str]  # keys by name
    states: dict[str, str]  # by a state's key, that of its next value
    places: dict[str, str]  # by key, views of DRAM as text
    initial: dict[str, str]  # by a state's key, the key of its first value
    programs: list[HostProgram]
    layers: list[Label]
    fallbacks: list[HostFallback]
    constants_address: int  # DRAM below it is for tensors
    unavoidable_bytes: int


@dataclass
class Stream:
    hardware: Hardware
    manifest: Manifest
    code: bytes
    constants: bytes
    programs: list[bytes]  # .wb files

    def to_bytes(self) -> bytes:
        described = json.dumps([self.hardware.settings(), dataclasses.asdict(self.manifest)]).encode()
        sections = [described, self.code, self.constants, *self.programs]
        body = b"".join(part for section in sections for part in (_SIZE.pack(len(section)), section))
        return _HEADER.pack(MAGIC, VERSION, zlib.crc32(body), len(body)) + body

    def to_text(self, binary_name: str) -> list[str]:
        """It holds only the code, and names the binary file that has the rest."""
        return [_RESOURCES + binary_name, *assembly.disassemble(*encoding.decode(self.code))]


def view_of(text: str) -> MemoryView:
    try:
        return assembly.parse_view(text)
    except ValueError as error:
        raise Error(f"the stream's manifest is damaged: {error}") from error


def read(path: Path) -> Stream:
    """A binary stream, or assembly."""
    return _read_text(path) if path.suffix.lower() == TEXT else _read_binary(path)


def from_bytes(contents: bytes) -> Stream:
    if len(contents) < _HEADER.size or not contents.startswith(MAGIC):
        raise Error("it is not an NPU stream")
    _, version, checksum, size = _HEADER.unpack_from(contents)
    body = contents[_HEADER.size :]
    if version != VERSION:
        raise Error(f"it has version {version}, and this weebill reads {VERSION}: compile the model again")
    if (size, checksum) != (len(body), zlib.crc32(body)):
        fault = "its checksum is wrong" if size == len(body) else f"it has {len(body)} bytes of {size}"
        raise Error(f"it is damaged: {fault}. To change a stream, edit its {TEXT} file")
    try:
        described, code, constants, *programs = _sections(body)
        settings, manifest = json.loads(described)
        return Stream(from_settings(dict(settings)), _typed(Manifest, manifest), code, constants, programs)
    except (ValueError, TypeError, RecursionError, struct.error) as error:
        raise Error(f"it is damaged: {error}") from error


def _read_binary(path: Path) -> Stream:
    contents = read_file(path)
    try:
        return from_bytes(contents)
    except Error as error:
        raise Error(f"{path}: {error}") from error


def _read_text(path: Path) -> Stream:
    lines = enumerate(read_text(path).splitlines(), 1)
    first = next((text for _, line in lines if (text := line.partition("#")[0].strip())), "")
    try:
        if not first.lower().startswith(_RESOURCES):
            raise Error(f"it must start with a line such as: {_RESOURCES}stream{BINARY}")
        binary = path.parent / first[len(_RESOURCES) :].strip()
        if "\0" in first or not is_beside(path, binary):
            raise Error("its resources must be a file in its own folder")
        stream = _read_binary(binary)
        return dataclasses.replace(stream, code=encoding.encode(*assembly.assemble(lines)))
    except Error as error:
        raise Error(f"{path}: {error}") from error


def _sections(body: bytes) -> list[bytes]:
    sections, end = [], 0
    while end < len(body):
        start = end + _SIZE.size
        end = start + _SIZE.unpack_from(body, end)[0]
        sections.append(body[start:end])
    return sections


def _typed(kind: Any, value: Any) -> Any:
    """JSON's value as `kind`, once it is known to have that form."""
    container = dict if dataclasses.is_dataclass(kind) else get_origin(kind) or kind
    if type(value) is not container or (isinstance(value, int) and not 0 <= value < 2**63):
        raise ValueError(f"its manifest has a wrong {type(value).__name__} in place of a {container.__name__}")
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return kind(*(_typed(entry.type, value.get(entry.name)) for entry in dataclasses.fields(kind)))
    if container is dict:
        return {key: _typed(get_args(kind)[1], item) for key, item in value.items()}
    return [_typed(get_args(kind)[0], item) for item in value] if container is list else value
