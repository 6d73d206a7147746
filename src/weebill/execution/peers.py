"""How to convert a model for each engine, and how to load it at its fastest. None of the peers is a dependency.

Loading needs only NumPy and the engine, so this file also works by itself, in a Python that lacks weebill.
A float model runs in float32, unless `halves` allows float16.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feed = Mapping[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]

CONVERTED_FOR_NCNN = "m.ncnn.param"


def for_ncnn(model: Path, feed: Feed, folder: Path, timeout: float | None = None) -> Path:
    if model.suffix.lower() == ".param":
        return model
    pnnx = importlib.util.find_spec("pnnx")
    if pnnx is None or pnnx.origin is None:
        raise ModuleNotFoundError("pip install --no-deps pnnx")
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in feed.values())
    command = [str(Path(pnnx.origin).with_name("pnnx")), "m.onnx", "fp16=0", f"inputshape={shapes}"]
    return _convert(model, command, folder / CONVERTED_FOR_NCNN, timeout)


def for_mnn(model: Path, feed: Feed, folder: Path, timeout: float | None = None) -> Path:
    """Not by MNN's own command, which reports each conversion to a server."""
    arguments = ["", "-f", "ONNX", "--modelFile", "m.onnx", "--MNNModel", "m.mnn"]
    command = [sys.executable, "-c", f"import _tools; _tools.mnnconvert({arguments})"]
    return _convert(model, command, folder / "m.mnn", timeout)


def _convert(model: Path, command: list[str], result: Path, timeout: float | None) -> Path:
    shutil.copyfile(model, result.with_name("m.onnx"))
    subprocess.run(command, cwd=result.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    if not result.exists():
        raise RuntimeError("its converter refused the model")
    return result


def imported(module: str) -> Any:
    """An engine's module, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if module == "openvino":  # it reports its own import, unless this package seems to be missing
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(module)


def load_onnxruntime(path: Path, feed: Feed, threads: int) -> Run:
    onnxruntime = imported("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def load_openvino(path: Path, feed: Feed, threads: int, halves: bool = False) -> Run:
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f16" if halves else "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = imported("openvino").Core().compile_model(str(path), "CPU", config).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def ncnn_net(path: Path, halves: bool = False, gpu: int | None = None, **options: Any) -> Any:
    """`gpu` is the index of a Vulkan device, and `options` are members of ncnn's Option."""
    net = imported("ncnn").Net()
    net.opt.use_vulkan_compute, net.opt.use_bf16_storage = gpu is not None, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = halves
    for name, value in options.items():
        setattr(net.opt, name, value)
    if gpu is not None:
        net.set_vulkan_device(gpu)
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("it cannot load the files")
    return net


def load_ncnn(path: Path, feed: Feed, threads: int, gpu: int | None = None, halves: bool = False) -> Run:
    ncnn = imported("ncnn")
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    net = ncnn_net(path, halves, gpu, num_threads=threads, blob_allocator=pools[0], workspace_allocator=pools[1])
    if path.name == CONVERTED_FOR_NCNN:  # pnnx renames the inputs and drops the batch axis
        feed = {name: x[0] for name, x in zip(net.input_names(), feed.values(), strict=True)}

    def run(_kept_alive: object = pools) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for name, x in feed.items():
                extractor.input(name, ncnn.Mat(x))
            return [np.array(extractor.extract(name)[1]) for name in net.output_names()]

    return run


def load_mnn(path: Path, feed: Feed, threads: int, halves: bool = False) -> Run:
    mnn = imported("MNN")

    def on_host(array: np.ndarray) -> Any:
        return mnn.Tensor(array.shape, mnn.Halide_Type_Float, array, mnn.Tensor_DimensionType_Caffe)

    net = mnn.Interpreter(str(path))
    session = net.createSession({"numThread": threads, "precision": "low" if halves else "high", "backend": "CPU"})
    for name, x in feed.items():
        net.resizeTensor(net.getSessionInput(session, name), x.shape)
    net.resizeSession(session)
    inputs = [(net.getSessionInput(session, name), on_host(x)) for name, x in feed.items()]
    outputs = [(y, on_host(np.zeros(y.getShape(), np.float32))) for y in net.getSessionOutputAll(session).values()]

    def run() -> list[np.ndarray]:
        for device, host in inputs:
            device.copyFrom(host)
        net.runSession(session)
        for device, host in outputs:
            device.copyToHostTensor(host)
        return [host.getNumpyData() for _, host in outputs]

    return run


def litert_invoker(net: Any, feed: Feed, outputs: Sequence[int] = ()) -> Run:
    """Sizes an Interpreter for the feed. The function gives the tensors of these indices."""
    inputs = [(detail["index"], feed[detail["name"]]) for detail in net.get_input_details()]
    for index, x in inputs:
        net.resize_tensor_input(index, x.shape)
    net.allocate_tensors()

    def run() -> list[np.ndarray]:
        for index, x in inputs:
            net.set_tensor(index, x)
        net.invoke()
        return [net.get_tensor(index) for index in outputs]

    return run


def litert_net(path: Path, **options: Any) -> Any:
    """On Windows it cannot open a path with letters beyond ASCII, so there it gets the bytes."""
    source = {"model_content": path.read_bytes()} if sys.platform == "win32" else {"model_path": str(path)}
    return imported("ai_edge_litert.interpreter").Interpreter(**source, **options)


def load_litert(path: Path, feed: Feed, threads: int) -> Run:
    net = litert_net(path, num_threads=threads)
    return litert_invoker(net, feed, [detail["index"] for detail in net.get_output_details()])


def load_weebill(path: Path, feed: Feed, threads: int) -> Run:
    """Of a .wb file."""
    session = imported("weebill.session").Session(path, threads=threads)
    return lambda: list(session.run(feed).values())


class Engine(NamedTuple):
    module: str
    package: str  # as pip names it
    formats: tuple[str, ...]
    load: Callable[..., Run]
    convert: Callable[[Path, Feed, Path, float], Path] | None = None
    takes_halves: bool = False

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module.partition(".")[0]) is not None


ENGINES = {
    "weebill": Engine("weebill.session", "weebill", (".onnx", ".tflite", ".param"), load_weebill),
    "onnxruntime": Engine("onnxruntime", "onnxruntime", (".onnx",), load_onnxruntime),
    "litert": Engine("ai_edge_litert.interpreter", "ai-edge-litert", (".tflite",), load_litert),
    "openvino": Engine("openvino", "openvino", (".onnx",), load_openvino, takes_halves=True),
    "ncnn": Engine("ncnn", "ncnn", (".onnx", ".param"), load_ncnn, for_ncnn, takes_halves=True),
    "mnn": Engine("MNN", "MNN", (".onnx",), load_mnn, for_mnn, takes_halves=True),
}
OWN_RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert", ".param": "ncnn"}
