"""The folder that `weebill build --target wasm` writes, and the ways to load from it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import builds, web
from support.onnx_models import parse

from weebill.deploy.web_package import STACK_BYTES

NEGATES = "assert.deepEqual(session.run({ x: [1, 2] }).y.data, Float32Array.of(-1, -2))"


@pytest.fixture
def site(tmp_path):
    web.compiled(parse("y = Neg(x)", {"x": (2,)})).save(tmp_path / "mö del.wb")
    return shutil.copytree(web.folder(), tmp_path, dirs_exist_ok=True)


def test_a_model_loads_from_bytes_files_and_servers(site):
    body = f"""
        const {{ pathToFileURL }} = await import("node:url"), {{ readFileSync }} = await import("node:fs");
        const path = `${{site}}/mö del.wb`, bytes = readFileSync(path), address = `${{url}}/mö del.wb`;
        const shifted = Uint8Array.of(0, ...bytes, 0);
        const sources = [bytes, new Uint8Array(bytes).buffer, shifted.subarray(1, -1), new DataView(shifted.buffer, 1)];
        sources.push(path, pathToFileURL(path), pathToFileURL(path).href, address, new URL(address), fetch(address));
        sources.push(new Blob([bytes]), `data:;base64,${{bytes.toString("base64")}}`);
        for (const session of await Promise.all(sources.map((source) => Session.load(source)))) {NEGATES};
        const wasm = readFileSync(`${{site}}/weebill.wasm`);
        for (const given of [wasm, `${{url}}/weebill.wasm`, new WebAssembly.Module(wasm)]) {{
          const own = new Uint8Array(bytes), session = await Session.load(own, {{ wasm: given }});
          own.fill(0);
          {NEGATES};
        }}
    """
    with web.served(site) as url:
        web.evaluate(body, site=site, url=url)


def test_what_cannot_be_loaded_is_named(site):
    body = """
        const { renameSync } = await import("node:fs");
        renameSync(`${site}/weebill.wasm`, `${site}/moved`);
        await refuses(() => Session.load(model), "file", "weebill.wasm: ENOENT");
        renameSync(`${site}/moved`, `${site}/weebill.wasm`);
        const failures = [
          [[`${url}/none.wb`], "file", `cannot read ${url}/none.wb: the server answered 404`],
          [[fetch(`${url}/none.wb`)], "file", "none.wb: the server answered 404"],
          [[`${site}/none.wb`], "file", "none.wb: ENOENT"],
          [[{ then: (_, reject) => reject(new TypeError("offline")) }], "file", "cannot read the model: offline"],
          [[model, { wasm: { then: (_, reject) => reject() } }], "file", "cannot read the option 'wasm'"],
          [[model.map((byte, i) => (i === 35 ? 64 : byte))], "memory", "a 32-bit runtime takes less than 512 MB"],
          [[site], "file", "EISDIR"],
          [[`${url}/example/`], "format", `${url}/example/: it is not a .wb file`],
          [[new Uint8Array()], "format", "the model: it is not a .wb file"],
          [[model.subarray(0, -1)], "format", "it is cut short"],
          [[model.map((byte, i) => (i === 99 ? ~byte : byte))], "format", "its checksum is wrong"],
          [[], "argument", "the model must be given as bytes, a URL, a Response or a Blob, not undefined"],
          [[model, "main"], "argument", "the options must be an object"],
          [[model, { threads: 2 }], "argument", "there is no option 'threads'"],
          [[model, { wasm: `${url}/example/` }], "format", "example/ is not weebill.wasm"],
          [[model, { wasm: Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0) }], "format", "is not weebill.wasm"],
        ];
        for (const [given, ...expected] of failures) await refuses(() => Session.load(...given), ...expected);
        for (let length = 1; length < model.length; length += 23) {
          await refuses(() => Session.load(model.subarray(0, length)), "format", "cut short");
        }
        const session = await Session.load(model);
    """
    with web.served(site) as url:
        model = (site / "mö del.wb").read_bytes()
        web.evaluate(body + NEGATES, module=site / "weebill.mjs", site=site, url=url, model=model)


def test_a_trap_ends_only_its_own_session(site):
    """The clock stands in for anything that throws from inside the runtime."""
    body = """
        const [broken, session] = [await Session.load(path), await Session.load(path)];
        const trap = () => { throw new WebAssembly.RuntimeError("unreachable"); };
        Object.defineProperty(performance, "now", { value: trap });
        await refuses(() => broken.profile({ x: [1, 2] }), "runtime", "load the model again: unreachable");
        await refuses(() => broken.run({ x: [1, 2] }), "closed", "load the model again");
    """
    web.evaluate(body + NEGATES, path=site / "mö del.wb")


def test_the_wasm_file_is_small_and_has_its_stack_first():
    wasm = (web.folder() / "weebill.wasm").read_bytes()
    assert len(wasm) < 500_000
    body = """
        const nothing = new Proxy({}, { get: () => new Proxy({}, { get: () => () => 0 }) });
        const { exports } = (await WebAssembly.instantiate(wasm, nothing)).instance;
        const { buffer } = exports.memory, stack = new Uint8Array(buffer, 0, bytes);
        return [exports.wb_error_message() >= bytes, stack.every((byte) => !byte), buffer.constructor.name];
    """
    assert web.evaluate(body, wasm=wasm, bytes=STACK_BYTES) == [True, True, "ArrayBuffer"]


def test_the_types_declare_what_the_module_has(site):
    body = """
        const kinds = [Session, Stream, Object.getPrototypeOf(Session)];
        const methods = kinds.flatMap((kind) => Object.getOwnPropertyNames(kind.prototype));
        return [...methods, ...Object.keys(await Session.load(path)), "sampleRate"];
    """
    types = (site / "weebill.d.mts").read_text().partition("declare class")[2]
    declared = re.findall(r"^  (?:readonly |private )?(\w+)[:(<]", types, re.MULTILINE)
    assert set(web.evaluate(body, path=site / "mö del.wb")) == set(declared)


def test_npm_packs_and_installs_it(cli, save_model, tmp_path):
    web.folder()
    written = cli.json("build", save_model("y = Neg(x)", {"x": (2,)}), "--target", "wasm", "-o", "wéb")
    assert "example/index.html" in written["file_bytes"]

    def npm(*arguments):
        command = [builds.tool("npm", "npm"), *arguments, "--offline", "--no-audit", "--no-update-notifier", "--json"]
        return json.loads(
            subprocess.run([*command, "--cache", tmp_path / "cache"], capture_output=True, check=True).stdout
        )

    (packed,) = npm("pack", "./wéb")
    names = {"package.json", "weebill.mjs", "weebill.d.mts", "weebill.wasm", "model.wb"}
    assert {file["path"] for file in packed["files"]} == names
    shutil.rmtree("wéb")
    Path("package.json").write_text("{}")
    npm("install", packed["filename"])
    Path("app.mjs").write_text("""
        import { createRequire } from "node:module";
        import { isMainThread, Worker } from "node:worker_threads";
        import { Session } from "weebill";
        if (isMainThread) new Worker(new URL(import.meta.url));
        const session = await Session.load(createRequire(import.meta.url).resolve("weebill/model.wb"));
        console.log(session.run({ x: Float32Array.of(1, 2) }).y.data.join());
    """)
    done = subprocess.run(["node", "app.mjs"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("-1,-2\n" * 2, "")


def test_a_minimal_build_holds_only_what_its_model_needs(cli, save_model, tmp_path):
    whole = (web.folder() / "weebill.wasm").stat().st_size
    written = cli.json("build", save_model("y = Neg(x)", {"x": (2,)}), "--target", "wasm", "--minimal", "-o", "web")
    assert written["file_bytes"]["weebill.wasm"] < whole / 2
    body = """
        await refuses(() => Session.load(other), "version", "only the kernels of another model");
        const session = await Session.load(path);
    """
    other = web.compiled(parse("y = Abs(x)", {"x": (2,)}))
    web.evaluate(body + NEGATES, module=tmp_path / "web/weebill.mjs", path=tmp_path / "web/model.wb", other=other)


def test_a_build_spares_the_users_own_package(cli):
    Path("package.json").write_text("{}")
    assert "package.json" in cli.error("build", "--target", "wasm", "-o", ".")
    assert "Vulkan" in cli.error("build", "--target", "wasm", "--backend", "vulkan", "-o", "web")
    assert [path.name for path in Path().iterdir()] == ["package.json"]
