"""Builds the folder for the web, and runs JavaScript beside it in node."""

import base64
import contextlib
import functools
import http.server
import json
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
from support import builds, deployment

import weebill
from weebill import targets
from weebill.deploy import package

PRELUDE = Path(__file__).with_name("web_prelude.mjs")


@functools.cache
def _whole_runtime():
    deployment.require_zig()
    folder = tempfile.TemporaryDirectory(prefix="wéb ")
    for name, data in package.build(package.Request(targets.runtime_target("wasm"))).files.items():
        Path(folder.name, name).parent.mkdir(exist_ok=True)
        Path(folder.name, name).write_bytes(data)
    return folder


def folder():
    """What `weebill build --target wasm` writes without a model."""
    return Path(_whole_runtime().name)


def compiled(source, **keywords):
    return weebill.compile(source, target="wasm", **keywords)


def _encoded(value):
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, weebill.Model | bytes):
        return {"$bytes": base64.b64encode(bytes(value)).decode()}
    kind = {"bool": "Uint8", "int64": "BigInt64", "float16": "Uint16"}.get(value.dtype.name, value.dtype.name.title())
    return {"data": {**_encoded(value.tobytes()), "kind": f"{kind}Array"}, "shape": value.shape}


def _decoded(value):
    if "$bytes" in value:
        return np.frombuffer(base64.b64decode(value["$bytes"]), value["kind"][:-5].removeprefix("Big").lower())
    return value["data"].reshape(value["shape"]) if value.keys() == {"data", "shape"} else value


def evaluate(body, *, flags=(), module=None, **values):
    """What the body of an async function returns. It sees the module's exports, the prelude's, and `values`.

    An array is `{data, shape}` there, and a Model or bytes are a Uint8Array.
    """
    script = f"""
        import {{ Session, Stream, WeebillError }} from {json.dumps((module or folder() / "weebill.mjs").as_uri())};
        import {{ assert, refuses, serve }} from {json.dumps(PRELUDE.as_uri())};
        await serve(async ({{ {", ".join(values)} }}) => {{ {body} }});"""
    command = [builds.tool("node", "nodejs"), *flags, "--input-type=module", "-e", script]
    given = json.dumps(values, default=_encoded)
    done = subprocess.run(command, input=given, capture_output=True, encoding="utf-8", timeout=builds.TIME_LIMIT)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout, object_hook=_decoded)


def run(model, feeds, **options):
    """The outputs for each feed in turn, from one session."""
    body = "const session = await Session.load(model, options); return feeds.map((feed) => session.run(feed));"
    return evaluate(body, model=model, feeds=feeds, options=options)


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(path):
    """The URL of a server on this machine."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_QuietHandler, directory=path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
