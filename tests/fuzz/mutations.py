"""Changes to a model that keep its file well formed, so that they reach the converters and the passes."""

import contextlib
import math
import re
import struct

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite_schema
from onnx import helper, numpy_helper

from weebill.formats import ncnn, tflite
from weebill.formats import onnx as onnx_reader

EDGES = (-233, 255, 1000, 2**16, 2**16 + 1, 10**6, 2**24, 2**28, 2**30, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63))
REALS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-3, 1e-8, 1e-45, 1e3, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan)
TEXTS = ("", "\0", "é\n", "%s{}", "*/", "../x", "x" * 300)
DTYPES = ("float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")


def integer(rng, old):
    return rng.choice([rng.choice(EDGES), rng.randint(-3, 9), rng.randint(0, 3), old + rng.choice([-1, 1]), -old])


def number(rng, old):
    return rng.choice(REALS) if isinstance(old, float) else integer(rng, old)


def change_bytes(rng, content):
    at = rng.randrange(len(content) + 1)
    new = rng.choice([rng.randbytes(1), struct.pack("<I", integer(rng, 4) % 2**32), b"\0", b"\xff", b""])
    return content[:at] + new + content[at + rng.choice([len(new), len(new), len(new), 1, 9]) :]


def change_length(rng, items, spare):
    """Of a list, or of a repeated field."""
    if not items or rng.random() < 0.4:
        items.extend([rng.choice([*items, *spare])] * rng.choice([1, 1, 1, 2, 9]) if items or spare else [])
    elif rng.random() < 0.8:
        del items[rng.randrange(len(items))]
    else:
        del items[:]


def change_shape(rng, shape):
    shape = list(shape)
    if shape and rng.random() < 0.6:
        shape[rng.randrange(len(shape))] = rng.randint(0, 5)
    else:
        change_length(rng, shape, [1, 2])
    return shape if math.prod(shape) < 10**5 else []


def change_array(rng, array):
    choice = rng.random()
    if choice < 0.1:
        return array.astype(rng.choice(DTYPES))
    if choice < 0.35 or not array.size:
        return np.resize(array, change_shape(rng, array.shape))
    array, at = array.copy(), rng.randrange(array.size)
    array.flat[at if choice < 0.85 else slice(None)] = np.array(number(rng, array.flat[at].item())).astype(array.dtype)
    return array


# ---- ONNX ----


def _fields(message):
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "raw_data", "producer_name"):
            yield message, field, value
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(inner)


def _change_field(rng, model):
    fields = list(_fields(model))
    message, field, value = rng.choice(fields)

    def new(old):
        if isinstance(old, int | float):
            return number(rng, old)
        others = [v for _, _, v in fields if isinstance(v, str)]
        text = rng.choice(onnx_reader.OPERATORS if field.name == "op_type" else rng.choice([others, others, TEXTS]))
        return text if isinstance(old, str) else text.encode()

    if hasattr(value, "ListFields") or rng.random() < 0.05:
        message.ClearField(field.name)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, field.name, new(value))
    elif field.message_type or rng.random() < 0.3:
        change_length(rng, value, [])
    else:
        at = rng.randrange(len(value))
        value[at] = new(value[at])


def _messages(model, kind):
    values = (value for _, field, value in _fields(model) if field.message_type is kind.DESCRIPTOR)
    return [item for value in values for item in ([value] if isinstance(value, kind) else value)]


def _change_tensor(rng, model):
    tensor = rng.choice(_messages(model, onnx.TensorProto))
    tensor.CopyFrom(numpy_helper.from_array(change_array(rng, numpy_helper.to_array(tensor)), tensor.name))


def _change_attribute(rng, model):
    node = rng.choice(_messages(model, onnx.NodeProto))
    name, declared = rng.choice(sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
    given = next((attribute for attribute in node.attribute if attribute.name == name), None)
    if given and given.ints:
        at = rng.randrange(len(given.ints))
        given.ints[at] = integer(rng, given.ints[at])
        return
    integers = [rng.choice([1, 1, integer(rng, 1)]) for _ in range(rng.choice([1, 2, 2, 3, 4]))]
    value = {"INT": integer(rng, 1), "FLOAT": rng.choice(REALS), "INTS": integers}[declared.type.name]
    (given or node.attribute.add()).CopyFrom(helper.make_attribute(name, value))


def _change_input(rng, model):
    tensor = rng.choice(model.graph.input).type.tensor_type
    choice = rng.random()
    if choice < 0.2:
        tensor.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(rng.choice(DTYPES)))
    elif choice < 0.4:
        rng.choice(tensor.shape.dim).dim_param = rng.choice("nhw")
    else:
        rng.choice(tensor.shape.dim).dim_value = abs(integer(rng, 1))


def _freeze_inputs(rng, model):
    """So that the operators' NumPy meanings run."""
    for info in rng.choice([model.graph.input, [rng.choice(model.graph.input)]]):
        shape = [min(axis.dim_value or 4, 20) for axis in info.type.tensor_type.shape.dim][:5]
        array = np.resize(np.arange(3), shape).astype(helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        model.graph.initializer.append(numpy_helper.from_array(array, info.name))


def _append_node(rng, model):
    """So that the passes meet pairs of operators."""
    last, name = model.graph.output[0].name, f"appended{len(model.graph.node)}"
    kind = rng.choice(["Relu", "Transpose", "Flatten", "Softmax", "Shape", "ReduceMean", "Add", "Mul", "MatMul"])
    model.graph.node.append(helper.make_node(kind, [last] * onnx.defs.get_schema(kind).min_input, [name]))
    model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(name))


def _apply_some(rng, changes, *arguments):
    """A change that does not fit the model raises, and another is tried."""
    wanted = rng.choice([1, 1, 2, 2, 3, 5])
    for _ in range(4 * wanted):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            if wanted:
                rng.choice(changes)(rng, *arguments)
                wanted -= 1


def change_onnx(rng, content):
    if rng.random() < 0.05:
        return change_bytes(rng, content)
    model = onnx.load_model_from_string(content)
    often = [_change_field, _change_tensor, _change_attribute, _change_input]
    _apply_some(rng, [*often, *often, _freeze_inputs, _append_node], model)
    return model.SerializeToString()


# ---- TFLite ----


def _members(table):
    for name, value in vars(table).items():
        if isinstance(value, np.ndarray) and name != "data":
            setattr(table, name, value := value.tolist())
        if isinstance(value, int | float | list):
            yield table, name, value
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from _members(inner)


def _change_member(rng, table):
    table, name, value = rng.choice(list(_members(table)))
    if not isinstance(value, list):
        setattr(table, name, not value if isinstance(value, bool) else number(rng, value))
    elif not value or hasattr(value[0], "Pack") or rng.random() < 0.3:
        change_length(rng, value, [] if value else [1])
    else:
        at = rng.randrange(len(value))
        value[at] = number(rng, value[at])


def _change_operator(rng, model):
    operator = rng.choice(rng.choice(model.subgraphs).operators)
    _change_member(rng, rng.choice([operator, operator.builtinOptions, operator.builtinOptions]))


def _change_code(rng, model):
    code = rng.choice(model.operatorCodes)
    code.builtinCode = getattr(tflite_schema.BuiltinOperator, rng.choice(sorted(tflite.OPERATORS)))
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)


def _change_tflite_tensor(rng, model):
    """It may become a constant."""
    graph = rng.choice(model.subgraphs)
    tensor = graph.tensors[index := rng.randrange(len(graph.tensors))]
    dtype = next(name for name in DTYPES if getattr(tflite_schema.TensorType, name.upper()) == tensor.type)
    if tensor.buffer:
        array = change_array(rng, np.frombuffer(bytes(model.buffers[tensor.buffer].data), dtype).reshape(tensor.shape))
    elif rng.random() < 0.7:
        tensor.shapeSignature = [rng.choice([size, size, -1]) for size in tensor.shape]
        tensor.shape = rng.choice([tensor.shape, change_shape(rng, tensor.shape)])
        return
    else:
        graph.inputs = [other for other in graph.inputs if other != index]
        array = np.resize(np.arange(3), [min(size, 20) for size in tensor.shape[:4]]).astype(dtype)
    tensor.shape, tensor.type = list(array.shape), getattr(tflite_schema.TensorType, array.dtype.name.upper())
    tensor.buffer = len(model.buffers)
    model.buffers.append(tflite_schema.BufferT())
    model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)


def change_tflite(rng, content):
    if rng.random() < 0.15:
        return change_bytes(rng, content)
    model, builder = tflite_schema.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
    _apply_some(rng, [*[_change_member, _change_operator, _change_tflite_tensor] * 2, _change_code], model)
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except (TypeError, AttributeError, OverflowError, struct.error):  # a value does not fit its field
        return change_tflite(rng, content)
    return bytes(builder.Output())


# ---- Text ----

_NUMBER = re.compile(r"(?<![\w.#])-?\d+(\.\d*)?(e[-+]?\d+)?")
_WORD = re.compile(r"[A-Za-z_]\w*")


def _replace(rng, lines, pattern, new):
    at = rng.randrange(len(lines))
    found = rng.choice(list(pattern.finditer(lines[at])))
    lines[at] = lines[at][: found.start()] + str(new(found[0])) + lines[at][found.end() :]


def _change_number(rng, lines, words):
    _replace(rng, lines, _NUMBER, lambda old: number(rng, float(old) if {".", "e"} & {*old} else int(old)))


def _change_word(rng, lines, words):
    own = _WORD.findall(" ".join(lines))
    _replace(rng, lines, _WORD, lambda old: rng.choice(DTYPES if old in DTYPES else rng.choice([own, own, words])))


def _change_item(rng, lines, words):
    _replace(rng, lines, re.compile(r",[^,\])\s]*\s?[^,\])\s]+"), lambda old: old * rng.choice([0, 0, 2, 9]))


def _change_characters(rng, lines, words):
    signs = [*"()[]{},=\"'\\-~@#*/ \t\r\0é", "(" * 2000, "9" * 5000, "-" * 2000, "[" * 2000, ""]
    _replace(rng, lines, re.compile("."), lambda old: rng.choice(signs) + rng.choice(["", old]))


def _change_lines(rng, lines, words):
    lines.insert(rng.randrange(len(lines)), rng.choice([lines.pop, lines.__getitem__])(rng.randrange(len(lines))))


def _set_parameter(rng, lines, words):
    at = rng.randrange(len(lines))
    key, default = rng.choice(list(ncnn.OPERATORS[lines[at].split()[0]].parameters.values()))
    if isinstance(default, int | float | str):
        lines[at] += f" {key}={number(rng, default or 1 if not isinstance(default, str) else 1)}"
    else:
        items = [integer(rng, 1) for _ in range(rng.randint(0, 4))]
        lines[at] += f" {-23300 - key}={','.join(map(str, [len(items), *items]))}"


def change_text(rng, text, words, header_lines, is_ncnn=False):
    """`words` are those of other files. The header seldom changes."""
    lines = text.rstrip("\n").split("\n")
    kept = header_lines if rng.random() < 0.97 else 0
    changes = [*[_change_number] * 6, *[_change_word] * 2, _change_item, _change_characters, _change_lines]
    _apply_some(rng, changes + [_set_parameter] * 10 * is_ncnn, body := lines[kept:], words)
    return "\n".join([*lines[:kept], *body, ""])
