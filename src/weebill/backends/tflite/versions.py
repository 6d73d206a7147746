"""The first version of each built-in operator that can do what is asked of it, by TFLite's op_version.cc."""

from weebill.formats.tflite.file import Operator

_LIKE_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION LOGISTIC TANH SOFTMAX MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN"
_LIKE_POOLS += " RELU6 RSQRT PAD PADV2 PACK BATCH_MATMUL LESS GREATER_EQUAL TOPK_V2 ADD"
_LIKE_SUM = "SUM SPACE_TO_DEPTH DEPTH_TO_SPACE SPLIT_V LOG_SOFTMAX GREATER LESS_EQUAL SQUARED_DIFFERENCE SELECT"
_LIKE_SUM += " L2_NORMALIZATION"
_LIKE_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM MINIMUM SLICE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"

# By the type of the operator's data.
_BY_TYPE: dict[str, dict[str, int]] = {
    **{kind: {"int8": 2, "int16": 3} for kind in _LIKE_POOLS.split()},
    **{kind: {"int8": 2} for kind in _LIKE_SUM.split()},
    **{kind: {"int8": 2, "int16": 4} for kind in _LIKE_RESIZES.split()},
    **{kind: {"int8": 2, "int16": 2} for kind in ("EXP", "LOG", "SQRT", "REDUCE_PROD", "FLOOR_MOD")},
    **{kind: {"int8": 2, "bool": 3} for kind in ("ARG_MAX", "ARG_MIN", "STRIDED_SLICE")},
    "ABS": {"int8": 2, "uint8": 2, "int16": 3, "int32": 5},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "DYNAMIC_UPDATE_SLICE": {"int16": 4},
    "EQUAL": {"int8": 2, "int16": 5},
    "FLOOR_DIV": {"float32": 2, "int8": 3, "int16": 3},
    "FULLY_CONNECTED": {"int8": 4, "int16": 7},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "GELU": {"int8": 2, "uint8": 2},
    "LEAKY_RELU": {"int16": 2},
    "MUL": {"int8": 2, "int16": 4, "int64": 5, "complex64": 6, "uint32": 7},
    "NOT_EQUAL": {"int8": 2, "int16": 4},
    "RELU": {"int8": 2, "uint8": 2, "int16": 3},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "SIGN": {"int32": 2},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "SUB": {"int8": 2, "int64": 4, "int16": 5},
    "SVDF": {"int8": 3},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
    "TRANSPOSE_CONV": {"int8": 2},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"int16": 5},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
}
_OF_CASTS = {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "bfloat16": 7}
# With float inputs and int8 weights: (the first, with a scale for each channel, with asymmetric inputs).
_OF_HYBRIDS = {
    "CONV_2D": (2, 5, 2),
    "DEPTHWISE_CONV_2D": (4, 6, 4),
    "FULLY_CONNECTED": (3, 12, 9),
    "BATCH_MATMUL": (1, 1, 4),
    "SVDF": (2, 2, 4),
    "LSTM": (3, 3, 4),
    **{f"{way}DIRECTIONAL_SEQUENCE_{cell}": (2, 2, 3) for way in ("UNI", "BI") for cell in ("LSTM", "RNN")},
    "RNN": (2, 2, 3),
}
_WITH_INT4 = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10, "EMBEDDING_LOOKUP": 4, "DEQUANTIZE": 6}
_WITH_BIAS_TYPE = {"CONV_2D": 8, "FULLY_CONNECTED": 11, "TRANSPOSE_CONV": 5}


def version(operator: Operator) -> int:
    kind, option, inputs = operator.kind, operator.options.get, [x for x in operator.inputs if x]
    if not inputs or not operator.outputs:
        return 1
    x, y = inputs[1 if kind in ("SPLIT", "TRANSPOSE_CONV") else 0], operator.outputs[0]
    weights, rank = inputs[min(1, len(inputs) - 1)], max(len(tensor.shape) for tensor in inputs)
    needs = [1, _BY_TYPE.get(kind, {}).get(x.kind, 1)]
    if kind in _OF_HYBRIDS and x.kind == "float32" and weights.has_scale:
        first, by_channel, asymmetric = _OF_HYBRIDS[kind]
        needs += [first, by_channel * (weights.scales.size > 1), asymmetric * bool(option("AsymmetricQuantizeInputs"))]
    if weights.kind == "int4":
        needs.append(_WITH_INT4.get(kind, 1))
    if x.kind in ("int16", "int8") and y.kind == "int16" and option("QuantizedBiasType"):
        needs.append(_WITH_BIAS_TYPE.get(kind, 1))
    match kind:
        case "CONV_2D":
            needs.append(6 * (x.shape[-1] != weights.shape[-1]))
        case "DEPTHWISE_CONV_2D":
            needs.append(2 * (option("DilationHFactor") != 1 or option("DilationWFactor") != 1))
        case "FULLY_CONNECTED":
            needs += [5 * bool(option("KeepNumDims")), 6 * (len(operator.inputs) == 2)]
        case "TRANSPOSE_CONV":
            needs += [3 * (len(inputs) == 4), 4 * bool(option("FusedActivationFunction"))]
        case "MUL":
            needs.append(3 * (y.is_quantized and x.scale * weights.scale >= y.scale))
        case "RESIZE_BILINEAR":
            needs.append(3 * bool(option("HalfPixelCenters")))
        case "RESIZE_NEAREST_NEIGHBOR":
            needs.append(3 * bool(option("HalfPixelCenters") or option("AlignCorners")))
        case "TRANSPOSE":
            needs.append({5: 4, 6: 6}.get(rank, 8 * (rank > 6)))
        case "STRIDED_SLICE":
            needs += [
                4 * (rank > 4),
                6 * bool(option("EllipsisMask") or option("NewAxisMask")),
                8 * bool(option("Offset")),
            ]
        case "PAD" | "PADV2" | "SLICE" | "SUB" | "MAXIMUM" | "MINIMUM" | "DIV" if rank > 4:
            needs.append({"PAD": 4, "PADV2": 4, "SLICE": 5, "DIV": 2}.get(kind, 3))
        case "GATHER":
            needs.append(5 * bool(option("BatchDims")))
        case "DEQUANTIZE":
            needs.append(5 * (x.scales.size > 1))
        case "QUANTIZE":
            needs += [2 * (y.kind == "int16"), 3 * (y.scales.size > 1)]
        case "CAST":
            needs += [_OF_CASTS.get(x.kind, 1), _OF_CASTS.get(y.kind, 1)]
        case "BROADCAST_TO":
            needs.append(2)
    return max(needs)
