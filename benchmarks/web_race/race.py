"""Time weebill's WebAssembly beside onnxruntime-web and LiteRT.js, in node, on one thread.

    npm install --prefix benchmarks/web_race
    python benchmarks/web_race/race.py yolov8n.onnx mobilenet_v2_int8.tflite

A peer gets the file itself if that is in its format, and otherwise weebill's conversion, with the channels last for
LiteRT. weebill also runs the file that it compiles for this machine. The engines take turns in seven rounds, and each
time is the median of the rounds' medians, with the copies of the inputs and the outputs. Each engine's outputs are
compared with the native runtime's for the same file.
"""

import argparse
import copy
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import weebill
from weebill import targets
from weebill.deploy import package

OURS = "wasm.wb", "host.wb"
ENTRIES = {
    "wasm.wb": ("weebill", "weebill"),
    "host.wb": ("weebill", "weebill, packed for this machine"),
    "model.onnx": ("onnxruntime", "onnxruntime-web"),
    "model.tflite": ("litert", "LiteRT.js"),
}


def with_unsigned_ports(tflite: bytes) -> bytes:
    """LiteRT.js refuses inputs and outputs of int8, so each gets a Quantize from or to uint8."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(tflite), 0)
    graph, quantize = model.subgraphs[0], schema.BuiltinOperator.QUANTIZE
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=quantize, builtinCode=quantize))
    graph.inputs, graph.outputs, model.signatureDefs = list(graph.inputs), list(graph.outputs), None
    for ports in (graph.inputs, graph.outputs):
        for index, inner in enumerate(ports):
            if graph.tensors[inner].type != schema.TensorType.INT8:
                continue
            port, ports[index] = copy.deepcopy(graph.tensors[inner]), len(graph.tensors)
            port.type, port.name = schema.TensorType.UINT8, port.name + b"_uint8"
            port.quantization.zeroPoint = port.quantization.zeroPoint + 128
            graph.tensors.append(port)
            source, target = (ports[index], inner) if ports is graph.inputs else (inner, ports[index])
            operator = schema.OperatorT(opcodeIndex=len(model.operatorCodes) - 1, inputs=[source], outputs=[target])
            graph.operators.insert(0 if ports is graph.inputs else len(graph.operators), operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write_model(source: Path, path: Path) -> None:
    if path.suffix == ".wb":
        weebill.compile(source, target=path.stem).save(path)
    elif path.suffix == source.suffix:
        shutil.copyfile(source, path)
    else:
        weebill.convert(source, path, channels_last=path.suffix == ".tflite")
    if path.suffix == ".tflite":
        path.write_bytes(with_unsigned_ports(path.read_bytes()))


def write_inputs(path: Path) -> tuple[list[dict[str, object]], list[np.ndarray]]:
    """Gives their descriptions, and the native runtime's outputs."""
    session, rng, feed = weebill.Session(path, threads=1), np.random.default_rng(0), {}
    for index, (name, port) in enumerate(session.inputs.items()):
        noise = rng.random(port.shape) if port.dtype.kind == "f" else rng.integers(0, 256, port.shape)
        feed[name] = noise.astype(port.dtype)
        feed[name].tofile(f"{path}.input{index}")
    inputs = [{"name": name, "dtype": x.dtype.name, "shape": x.shape} for name, x in feed.items()]
    return inputs, list(session.run(feed).values())


def agreement(path: Path, expected: list[np.ndarray]) -> str:
    found = b"".join(Path(f"{path}.output{index}").read_bytes() for index in range(len(expected)))
    if found == b"".join(y.tobytes() for y in expected):
        return "the same bytes"
    cosines = []
    for index, y in enumerate(expected):
        a, b = np.fromfile(f"{path}.output{index}", y.dtype).astype(float), y.ravel().astype(float)
        cosines.append(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    return f"cosine {np.min(cosines):.6f}"


def race(source: Path, folder: Path, seconds: float) -> None:
    entries, expected, results = [], {}, {}
    for file, (engine, _) in ENTRIES.items():
        try:
            write_model(source, folder / file)
            inputs, expected[file] = write_inputs(folder / file)
            entries.append({"file": file, "engine": engine, "inputs": inputs})
        except weebill.Error as error:
            results[file] = {"error": str(error).partition("\n")[0]}
    (folder / "entries.json").write_text(json.dumps(entries))
    done = subprocess.run(["node", Path(__file__).with_suffix(".mjs"), folder, str(seconds)], capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    results |= json.loads((folder / "results.json").read_text())
    fastest = min((row.get("ms", np.inf) for file, row in results.items() if file not in OURS), default=np.inf)
    for file, (_, title) in ENTRIES.items():
        row, path = results[file], folder / file
        figures = row.get("error") or (
            f"{row['ms']:.1f} | {fastest / row['ms']:.2f} | {path.stat().st_size / 1e6:.1f} | "
            + agreement(path, expected[file])
        )
        print(f"| {source.name} | {title} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", help="with fixed sizes")
    parser.add_argument("--seconds", type=float, default=3, help="timed, for each engine")
    given = parser.parse_args()
    print("| Model | Engine | ms | Speed over the faster peer's | File, MB | Outputs |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        built = package.build(package.Request(targets.runtime_target("wasm"))).files
        for name in ("weebill.mjs", "weebill.wasm"):
            Path(folder, name).write_bytes(built[name])
        for source in given.models:
            race(source, Path(folder), given.seconds)


if __name__ == "__main__":
    main()
