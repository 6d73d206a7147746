"""The folder for browsers and node: an npm package around weebill.wasm, the model, and an example page."""

import json
import re
from pathlib import Path

from weebill.deploy.package import MODEL, Package, Request, version
from weebill.support.errors import Error
from weebill.support.runtime_sources import runtime_folder

STACK_BYTES = 1 << 20

_MODULE, _TYPES, _WASM, _MANIFEST = "weebill.mjs", "weebill.d.mts", "weebill.wasm", "package.json"
_PARTS = "errors", "elements", "inputs", "files", "runtime", "network", "sessions"  # each after those that it imports
_TITLE = "// Runs .wb files on weebill's runtime, compiled to WebAssembly. weebill.d.mts describes the interface."
_EXAMPLE = "example/index.html", "example/page.css", "example/page.mjs", "example/worker.mjs"
# WebAssembly has no guard pages. zig puts the stack first, so that an overflow traps and spares the data.
_LINK_FLAGS = "-mexec-model=reactor", f"-Wl,-z,stack-size={STACK_BYTES}"


def build(request: Request) -> Package:
    if request.vulkan or request.cc:
        raise Error("WebAssembly is built by zig, and has no Vulkan: leave out --cc and --backend")
    folder = runtime_folder() / "web"
    files = {MODEL: request.model} if request.model else {}
    files[_MANIFEST] = _manifest([_WASM, *files])
    files[_MODULE] = _joined(folder / "module").encode()
    files |= {name: (folder / name).read_bytes() for name in (_TYPES, *_EXAMPLE)}
    request.reserve([_WASM, *files], {name: files[name] for name in (_MANIFEST, *_EXAMPLE)})
    called = sorted(set(re.findall(r"api\??\.(wb_\w+)", files[_MODULE].decode())))
    flags = [*_LINK_FLAGS, *(f"-Wl,--export={name}" for name in called)]
    wasm = request.builder(minimal_by_default=False).program(_WASM, [folder / "glue.c"], flags)
    advice = "To try it, run `python -m http.server -b 127.0.0.1` there, and open http://127.0.0.1:8000/example/"
    return Package({_WASM: wasm.read_bytes(), **files}, advice)


def _joined(folder: Path) -> str:
    """One file is one request, and all that a page has to copy."""
    parts = [(folder / f"{name}.mjs").read_text("utf-8") for name in _PARTS]
    inner = re.sub(r'^import \{.*\} from "\./\w+\.mjs";\n|^export ', "", "\n".join(parts), flags=re.MULTILINE)
    return f"{_TITLE}\n\n{inner}\nexport {{ Session, Stream, WeebillError }};\n"


def _manifest(assets: list[str]) -> bytes:
    module = {"types": f"./{_TYPES}", "default": f"./{_MODULE}"}
    manifest = {
        "name": "weebill",
        "version": ".".join([*re.findall(r"\d+", version()), "0", "0"][:3]),  # npm takes three numbers
        "description": "Runs neural networks from .wb files, in browsers and node",
        "license": "Apache-2.0",
        "type": "module",
        "main": module["default"],
        "types": module["types"],
        "exports": {".": module, f"./{_MODULE}": module} | {f"./{name}": f"./{name}" for name in (*assets, _MANIFEST)},
        "files": [_MODULE, _TYPES, *assets],
        "sideEffects": False,
        "engines": {"node": ">=18"},
    }
    return (json.dumps(manifest, indent=2) + "\n").encode()
