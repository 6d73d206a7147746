"""The text of a .param file: a magic number, two counts, and then a line for each layer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from weebill.support.errors import Error
from weebill.support.limits import check_nodes

MAGIC = "7767517"
UNSET = -233  # ncnn's mark for a parameter that has no value
ARRAY_IDS = -23300  # parameter n is written as ARRAY_IDS - n when it is an array that starts with its length
SHAPE_HINTS, FEATURE_MASK = 30, 31  # any layer may have these, which choose only how ncnn computes it

# Ids that concern only speed, storage or an axis that the layer lacks, or that converters write and ncnn no
# longer reads. Each has the one value that changes nothing, or None if no value does.
_ONE_GROUP = {7: ["1"]}
_NO_DEPTH = dict.fromkeys((17, 21, 22, 23, 24))  # 17 was also a Convolution's impl_type
_HARMLESS: dict[str, Mapping[int, list[str] | None]] = {
    **{f"{kind}{rank}": _ONE_GROUP | _NO_DEPTH for kind in ("Convolution", "Deconvolution") for rank in ("1D", "")},
    **dict.fromkeys(("ConvolutionDepthWise1D", "ConvolutionDepthWise"), _NO_DEPTH),
    **dict.fromkeys(("Convolution3D", "Deconvolution3D"), _ONE_GROUP),
    **{kind: {3: None} for kind in ("GRU", "RNN")},  # hidden_size, which is num_output here
    "CopyTo": {10: None},  # ends, which follow from the patch
    "ExpandDims": {key: ["0"] for key in (0, 1, 2, 11)},
    "Gemm": dict.fromkeys((12, 13, 20, 21, 22)),  # the output's packing and storage, and the sizes of tiles
    "Packing": {1: ["0"], **dict.fromkeys((0, 2, 3, 4, 5))},  # use_padding, and the forms of storage
    "Reshape": {3: ["0"]},  # permute
    "Yolov3DetectionOutput": {7: None},  # mask_group_num
}

_WORD = re.compile(r'(?:[^\s"]|"[^"]*")+|"')
_COUNT = re.compile(r"[0-9]{1,9}")
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
_REAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.IGNORECASE)


class ArrayParameter(Enum):
    INTEGERS = 0
    REALS = 1


# Each name has an id and a default, whose type is the parameter's. A default may also be an Array, which is empty
# unless given, or the name of an earlier parameter.
Declarations = Mapping[str, tuple[int, Any]]


@dataclass(frozen=True)
class LayerLine:
    """A layer's line. Parameters stay text, since only the layer's kind gives their types."""

    line: int
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[int, list[str]]

    def resolve(self, declarations: Declarations) -> SimpleNamespace:
        """The parameters by name."""
        values: dict[str, Any] = {}
        for name, (key, default) in declarations.items():
            default = values.get(default, default)
            if key not in self.parameters:
                values[name] = [] if isinstance(default, ArrayParameter) else default
                continue
            try:
                values[name] = _typed(self.parameters[key], default)
            except Error as error:
                raise LineError(self.line, f"parameter {key} ({name}) of {self.kind}: {error}") from None
        return SimpleNamespace(**values)

    def refuse_others(self, declarations: Declarations) -> None:
        """ncnn passes over an id that it does not know, but a newer or an older ncnn may give it a meaning."""
        known = {*(key for key, _ in declarations.values()), SHAPE_HINTS, FEATURE_MASK}
        harmless = _HARMLESS.get(self.kind, {})
        for key, items in self.parameters.items():
            if key not in known and (key not in harmless or harmless[key] not in (None, items)):
                raise LineError(
                    self.line,
                    f"node {self.name!r} ({self.kind}): weebill does not know parameter {key}, which is "
                    f"{_shown([','.join(items)])} and may change the result: "
                    "convert the model again, or delete it from this line if the layer is right without it",
                )

    def untyped_parameters(self) -> dict[int, Any]:
        """By id, each as it is written: an integer, a real or a text, or a list of several."""
        values = {key: list(map(_as_written, items)) for key, items in self.parameters.items()}
        return {key: items[0] if len(items) == 1 else items for key, items in values.items()}


class LineError(Error):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


def parse(text: str) -> list[LayerLine]:
    lines = [(number, words) for number, line in enumerate(text.split("\n"), 1) if (words := _WORD.findall(line))]
    number, words = lines[0] if lines else (1, [])
    if words != [MAGIC]:
        raise LineError(number, f"expected {MAGIC}, with which ncnn's text format starts, but found {_shown(words)}")
    number, words = lines[1] if len(lines) > 1 else (number + 1, [])
    if len(words) != 2 or not all(map(_COUNT.fullmatch, words)):
        raise LineError(number, f"expected the count of layers and the count of blobs, but found {_shown(words)}")
    check_nodes(len(lines) - 2)
    records = [_record(*line) for line in lines[2:]]
    if len(records) != int(words[0]):
        raise LineError(number, f"expected {words[0]} layers, as this line says, but the file has {len(records)}")
    return records


def _record(line: int, words: list[str]) -> LayerLine:
    if len(words) < 4 or not all(map(_COUNT.fullmatch, words[2:4])):
        expected = "a layer's type, its name and its counts of inputs and outputs"
        raise LineError(line, f"expected {expected}, but found {_shown(words[:4])}")
    kind, name, _, _, *rest = words
    input_count, output_count = int(words[2]), int(words[3])
    blobs = rest[: input_count + output_count]
    if len(blobs) < input_count + output_count or any(re.match(r"-?[0-9]+=", blob) for blob in blobs):
        expected = f"the names of {input_count} inputs and {output_count} outputs"
        raise LineError(line, f"expected {expected}, but found {_shown(blobs)}")
    parameters = dict(_parameter(line, word) for word in rest[len(blobs) :])
    return LayerLine(line, kind, name, blobs[:input_count], blobs[input_count:], parameters)


def _parameter(line: int, word: str) -> tuple[int, list[str]]:
    key, _, text = word.partition("=")
    if not _INTEGER.fullmatch(key) or not text:
        raise LineError(line, f"expected a parameter, such as 0=16, but found {_shown([word])}")
    items = text.strip('"').removesuffix(",").split(",")
    if int(key) > ARRAY_IDS:
        return int(key), items
    if items[0] != str(len(items) - 1):
        raise LineError(line, f"expected an array's length and then as many values, but found {_shown([word])}")
    return ARRAY_IDS - int(key), items[1:]


def _typed(items: list[str], default: Any) -> Any:
    if isinstance(default, str):
        return ",".join(items)
    if isinstance(default, ArrayParameter):
        return list(map(_integer if default is ArrayParameter.INTEGERS else _real, items))
    text = ",".join(items)
    if isinstance(default, int) and default and not _INTEGER.fullmatch(text):  # ncnn would take the default
        raise Error(f"expected a 32-bit integer, but found {_shown([text])}")
    return (_integer if isinstance(default, int) else _real)(text)


def _as_written(text: str) -> int | float | str:
    return int(text) if _INTEGER.fullmatch(text) else _real(text) if _REAL.fullmatch(text) else text


def _integer(text: str) -> int:
    if _INTEGER.fullmatch(text) and -(2**31) <= int(text) < 2**31:
        return int(text)
    if _REAL.fullmatch(text) and float(text) == 0:
        return 0
    raise Error(f"expected a 32-bit integer, but found {_shown([text])}")


def _real(text: str) -> float:
    if not _REAL.fullmatch(text):
        raise Error(f"expected a number, but found {_shown([text])}")
    return float(np.float32(text))


def _shown(words: list[str]) -> str:
    return repr(" ".join(words)[:60]) if any(words) else "nothing"
