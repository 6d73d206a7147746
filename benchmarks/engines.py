"""How to convert a model for each engine, and how to load it. Float peers are held to float32."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

Feed = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]

CONVERTED_FOR_NCNN = "m.ncnn.param"


def for_weebill(model: Path, feed: Feed, folder: Path) -> Path:
    import weebill

    weebill.compile(model, shapes={name: x.shape for name, x in feed.items()}).save(folder / "m.wb")
    return folder / "m.wb"


def for_ncnn(model: Path, feed: Feed, folder: Path) -> Path:
    if model.suffix.lower() == ".param":
        return model
    pnnx = importlib.util.find_spec("pnnx")
    if pnnx is None or pnnx.origin is None:
        raise RuntimeError("its converter, pnnx, is not installed")
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in feed.values())
    command = [str(Path(pnnx.origin).with_name("pnnx")), "m.onnx", "fp16=0", f"inputshape={shapes}"]
    return _convert(model, command, folder / CONVERTED_FOR_NCNN)


def for_mnn(model: Path, feed: Feed, folder: Path) -> Path:
    arguments = ["", "-f", "ONNX", "--modelFile", "m.onnx", "--MNNModel", "m.mnn"]
    return _convert(model, [sys.executable, "-c", f"import _tools; _tools.mnnconvert({arguments})"], folder / "m.mnn")


def _convert(model: Path, command: list[str], result: Path) -> Path:
    shutil.copyfile(model, result.with_name("m.onnx"))
    subprocess.run(command, cwd=result.parent, capture_output=True, check=False)
    if not result.exists():
        raise RuntimeError("its converter refused the model")
    return result


def load_onnxruntime(path: Path, feed: Feed, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def load_openvino(path: Path, feed: Feed, threads: int) -> Run:
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(str(path), "CPU", config).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def load_ncnn(path: Path, feed: Feed, threads: int, gpu: int | None = None, halves: bool = False) -> Run:
    """`gpu` is the index of a Vulkan device."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute, net.opt.use_bf16_storage = gpu is not None, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = halves
    if gpu is not None:
        net.set_vulkan_device(gpu)
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    net.opt.blob_allocator, net.opt.workspace_allocator = pools
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("it cannot load the model")
    if path.name == CONVERTED_FOR_NCNN:  # pnnx renames the inputs and drops the batch axis
        feed = {name: x[0] for name, x in zip(net.input_names(), feed.values(), strict=True)}

    def run(_kept_alive: object = pools) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for name, x in feed.items():
                extractor.input(name, ncnn.Mat(x))
            return [np.array(extractor.extract(name)[1]) for name in net.output_names()]

    return run


def load_mnn(path: Path, feed: Feed, threads: int) -> Run:
    import MNN

    def on_host(array: np.ndarray) -> object:
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    net = MNN.Interpreter(str(path))
    session = net.createSession({"numThread": threads, "precision": "high", "backend": "CPU"})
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


def load_litert(path: Path, feed: Feed, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(str(path), num_threads=threads)
    inputs = [(detail["index"], x) for detail, x in zip(net.get_input_details(), feed.values(), strict=True)]
    for index, x in inputs:
        net.resize_tensor_input(index, x.shape)
    net.allocate_tensors()
    outputs = [detail["index"] for detail in net.get_output_details()]

    def run() -> list[np.ndarray]:
        for index, x in inputs:
            net.set_tensor(index, x)
        net.invoke()
        return [net.get_tensor(index) for index in outputs]

    return run


def load_weebill(path: Path, feed: Feed, threads: int) -> Run:
    import weebill

    session = weebill.Session(path, threads=threads)
    return lambda: list(session.run(feed).values())


class Engine(NamedTuple):
    module: str
    formats: tuple[str, ...]
    load: Callable[[Path, Feed, int], Run]
    convert: Callable[[Path, Feed, Path], Path] | None = None


# The first that reads a format is its own runtime.
ENGINES = {
    "onnxruntime": Engine("onnxruntime", (".onnx",), load_onnxruntime),
    "litert": Engine("ai_edge_litert.interpreter", (".tflite",), load_litert),
    "openvino": Engine("openvino", (".onnx",), load_openvino),
    "ncnn": Engine("ncnn", (".onnx", ".param"), load_ncnn, for_ncnn),
    "mnn": Engine("MNN", (".onnx",), load_mnn, for_mnn),
    "weebill": Engine("weebill.session", (".onnx", ".tflite", ".param"), load_weebill, for_weebill),
}
