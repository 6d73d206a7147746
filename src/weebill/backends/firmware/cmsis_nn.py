"""Calls of CMSIS-NN's s8 and s16 functions, for the layers that it has. The others stay plain C."""

import numpy as np

from weebill.backends.firmware import cmsis_nn_limits
from weebill.backends.firmware.c_text import loop
from weebill.backends.firmware.layers import parameters
from weebill.backends.firmware.layers.epilogue import EpilogueWriter
from weebill.backends.firmware.layers.rounding import scales_of
from weebill.backends.firmware.memory.row_accesses import shape_of
from weebill.backends.firmware.unit import LayerFunction
from weebill.ir.functions import Opcode
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import INT8, INT16, UINT8
from weebill.ir.ops.requantization import fixed_point
from weebill.program.fields import Type
from weebill.program.operations import (
    Convolution,
    Operation,
    Pool,
    QuantizedArithmetic,
    Requantization,
    Rounding,
    Window,
)

REFUSED = 3  # the status of a run
_HELIUM_CHANNELS = 124  # that its depthwise kernel copies at a time
_NO_CONTEXT = "const cmsis_nn_context context = {.buf = NULL, .size = 0};"


def call(layer: LayerFunction, op: Operation) -> str | None:
    if not isinstance(op, Convolution | Pool | QuantizedArithmetic):
        return None
    images = [op.a, op.b, op.output] if isinstance(op, QuantizedArithmetic) else [op.input, op.output]
    are_alike = all(view.is_dense and view.dtype == op.output.dtype for view in images)
    if not are_alike or op.output.dtype not in (INT8, INT16):
        return None
    suffix = f"s{8 * op.output.dtype.itemsize}"
    if isinstance(op, QuantizedArithmetic):
        return _arithmetic(layer, op, suffix)
    if not cmsis_nn_limits.can_count(op):
        return None
    return _pool(layer, op, suffix) if isinstance(op, Pool) else _convolution(layer, op, suffix)


def has_types_for(op: Convolution) -> bool:
    weights = parameters.weights_of(op)
    return op.input.dtype in (INT8, INT16) and weights is not None and weights.dtype == INT8


def rounds_otherwise(layer: LayerFunction) -> bool:
    """CMSIS-NN has no float scale, so it takes the nearest Q31 one."""
    op = layer.operation
    is_float = isinstance(op, Convolution) and op.epilogue.requantization.rounding == Rounding.FLOAT
    return is_float and layer.kernel_name.startswith("arm_")


def _checked(layer: LayerFunction, function: str, *arguments: object) -> str:
    layer.kernel_name = function
    return f"if ({function}({', '.join(map(str, arguments))}) != ARM_CMSIS_NN_SUCCESS) return {REFUSED};"


def _dims(name: str, *sizes: object) -> str:
    fields = (f".{axis} = {size}" for axis, size in zip("nhwc", sizes, strict=True))
    return f"static const cmsis_nn_dims {name}_dims = {{{', '.join(fields)}}};"


def _steps(w: Window) -> str:
    return f".stride = {{.w = {w.stride_x}, .h = {w.stride_y}}}, .padding = {{.w = {w.left}, .h = {w.top}}}"


def _context(layer: LayerFunction, size: int, needed: str) -> str:
    """The library says at run time how much scratch it needs, and another version of it might need more."""
    return f"""
        const cmsis_nn_context context = {{.buf = {layer.scratch("scratch", UINT8, size)}, .size = {size}}};
        if ({needed} > context.size) return {REFUSED};"""


def _multipliers(rule: Requantization, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray] | None:
    """With left shifts. For 64-bit sums the library cuts the multiplier to Q15, as the `wide` rule has."""
    scales = scales_of(rule)
    if rule.rounding == Rounding.FLOAT:
        return fixed_point(np.ascontiguousarray(scales[0]).view(np.float32))
    if rule.rounding == Rounding.DOUBLE:
        return scales[0], scales[1] - scales[2]
    is_q15 = dtype == INT16 and 0 <= scales[0].min() <= scales[0].max() < 1 << 15
    return (scales[0] << 16, 15 - scales[1]) if is_q15 else None


def _convolution(layer: LayerFunction, op: Convolution, suffix: str) -> str | None:
    rule, weights, w = op.epilogue.requantization, parameters.weights_of(op), op.window
    keeps_type = Type(op.epilogue.requantized_type).name.lower() == op.input.dtype.name
    if weights is None or weights.dtype != INT8 or not keeps_type:
        return None
    (batch, height, width, channels), (outputs, taps, inputs) = shape_of(op.input), weights.shape
    scales, is_depthwise = rule.rounding and _multipliers(rule, op.input.dtype), inputs == 1 < channels
    is_short = suffix == "s16"
    if not scales or (inputs != channels and not is_depthwise) or (is_short and (op.input_zero or rule.zero)):
        return None
    is_wide = is_short and rule.rounding != Rounding.DOUBLE
    if (is_short and is_depthwise and not is_wide) or (getattr(op, "wide_words", 0) and not is_wide):
        return None
    folded = parameters.bias_of(op)
    bias = folded + op.input_zero * weights.sum((1, 2), np.int64)
    function = cmsis_nn_limits.convolution_function(op, is_depthwise, suffix)
    if function is None or not cmsis_nn_limits.can_sum(op, weights, bias, *scales, is_wide):
        return None
    x, epilogue = layer.tensor("input", op.input), EpilogueWriter(layer, op)
    stored = weights.reshape(outputs, w.height, w.width, inputs)
    stored, order = (stored.transpose(3, 1, 2, 0), "1HWC") if is_depthwise else (stored, "OHWI")
    filters = layer.constant("weights", stored, f"{order} {list(stored.shape)}")
    biases = layer.constant("bias", bias.astype(np.int64 if is_wide else np.int32), f"[{outputs}]")
    multipliers = layer.constant("multipliers", scales[0].astype(np.int32), f"[{outputs}]")
    shifts = layer.constant("shifts", scales[1].astype(np.int32), f"[{outputs}]")
    common = f"""
        .input_offset = {-op.input_zero}, .output_offset = {rule.zero},
        .activation = {{.min = {rule.low}, .max = {rule.high}}}"""
    if function == cmsis_nn_limits.DENSE:
        stored_shape = channels, 1, 1, outputs
        sums = layer.constant("sums", folded.astype(np.int32), f"[{outputs}], the bias with the zero point's share")
        settings = f"static const cmsis_nn_fc_params params = {{{common}, .filter_offset = 0}};"
        context = f"const cmsis_nn_context context = {{.buf = (void *){sums}, .size = {4 * outputs}}};"
    else:
        stored_shape = stored.shape
        geometry = f"{_steps(w)}, .dilation = {{.w = {w.dilation_x}, .h = {w.dilation_y}}}"
        geometry += f", .ch_mult = {outputs // channels}" * is_depthwise
        settings = f"static const cmsis_nn_{'dw_' * is_depthwise}conv_params params = {{{common},\n{geometry}}};"
        context = _convolution_context(layer, function, _scratch_bytes(x.dtype, is_depthwise, taps, channels))
    if is_short and not is_depthwise:
        fields = f".data = {biases}, .is_int32_bias = {int(not is_wide)}"
        settings += f"\nstatic const cmsis_nn_bias_data bias = {{{fields}}};"
        biases = "&bias"
    tensors = ["&input_dims", x.at("b"), "&filter_dims", filters, "&bias_dims", biases]
    if function == cmsis_nn_limits.GENERAL:
        tensors.append("NULL")  # no upscaling
    tensors += ["&output_dims", epilogue.output.at("b")]
    count = batch * dims.as_int(w.output_height * w.output_width) * outputs
    return f"""
        {settings}
        static const cmsis_nn_per_channel_quant_params scales = {{(int32_t *){multipliers}, (int32_t *){shifts}}};
        {_dims("input", 1, height, width, channels)}
        {_dims("filter", *stored_shape)}
        {_dims("bias", 1, 1, 1, outputs)}
        {_dims("output", 1, w.output_height, w.output_width, outputs)}
        {context}
        {loop("b", batch, _checked(layer, function, "&context", "&params", "&scales", *tensors))}
        {loop("i", count, f"output[i] = {epilogue.looked_up('output[i]')};") if op.epilogue.table else ""}"""


def _convolution_context(layer: LayerFunction, function: str, size: int) -> str:
    if function == cmsis_nn_limits.GENERAL:
        return _context(layer, size, f"{function}_get_buffer_size(&input_dims, &filter_dims)")
    if "wrapper" in function:
        return _context(layer, size, f"{function}_get_buffer_size(&params, &input_dims, &filter_dims, &output_dims)")
    return _NO_CONTEXT


def _scratch_bytes(dtype: np.dtype, is_depthwise: bool, taps: int, channels: int) -> int:
    """The most that its versions for plain C, for the DSP extension and for Helium ask for."""
    if not is_depthwise:
        return 4 * -(-taps * channels * dtype.itemsize // 16) * 16
    return max(4 * _HELIUM_CHANNELS * taps, 2 * taps * channels) if dtype == INT8 else 8 * taps * channels + 8


def _pool(layer: LayerFunction, op: Pool, suffix: str) -> str | None:
    w, (batch, height, width, channels) = op.window, shape_of(op.input)
    if not cmsis_nn_limits.can_pool(op):
        return None
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    function, limits = f"arm_{'avgpool' if op.average else 'max_pool'}_{suffix}", np.iinfo(x.dtype)
    context = _NO_CONTEXT
    if op.average:
        context = _context(layer, 4 * channels, f"{function}_get_buffer_size({w.output_width}, {channels})")
    arguments = "&context", "&params", "&input_dims", x.at("b"), "&filter_dims", "&output_dims", y.at("b")
    return f"""
        static const cmsis_nn_pool_params params = {{{_steps(w)},
            .activation = {{.min = {limits.min}, .max = {limits.max}}}}};
        {_dims("input", 1, height, width, channels)}
        {_dims("filter", 1, w.height, w.width, 1)}
        {_dims("output", 1, w.output_height, w.output_width, channels)}
        {context}
        {loop("b", batch, _checked(layer, function, *arguments))}"""


def _arithmetic(layer: LayerFunction, op: QuantizedArithmetic, suffix: str) -> str | None:
    rule = op.requantization
    if not cmsis_nn_limits.can_combine(op):
        return None
    a, b, y = layer.tensor("a", op.a), layer.tensor("b", op.b), layer.tensor("output", op.output, written=True)
    (multiplier, left, right), terms = scales_of(rule)[:, 0], op.scales.array()
    inputs = [-op.zero_a, -op.zero_b]
    if op.opcode == Opcode.ADD:
        sides = zip(inputs, terms[0], terms[1] - terms[2], strict=True)
        inputs = [*(number for side in sides for number in side), op.left_shift]
    result = y.name, rule.zero, multiplier, left - right, rule.low, rule.high, dims.product(op.output.shape)
    function = f"arm_elementwise_{Opcode(op.opcode).name.lower()}_{suffix}"
    return _checked(layer, function, a.name, b.name, *inputs, *result)
