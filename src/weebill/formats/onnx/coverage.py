"""Refuses a node that says more than its converter knows of, since that could change its meaning."""

from collections.abc import Iterable

from onnx import defs

from weebill.formats.onnx.registry import OnnxNode
from weebill.support.errors import UnsupportedError

NEWEST_OPSET = 29  # the converters follow every input and attribute of ONNX's own schemas up to this one

_WINDOW = "auto_pad kernel_shape pads strides"
_RECURRENT = "activation_alpha activation_beta activations clip direction hidden_size input_forget"
_ATTENTION = "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"
_GROUP_QUERY = """causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size
num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax
softcap v_quant_type"""

# The most inputs, and the attributes, of onnxruntime's operators in version 1 of their domain.
CONTRIBUTED = {
    "Attention": (7, f"{_ATTENTION} scale unidirectional"),
    "BiasGelu": (2, ""),
    "DequantizeLinear": (3, "axis"),
    "DynamicQuantizeLSTM": (12, _RECURRENT),
    "DynamicQuantizeMatMul": (5, ""),
    "EmbedLayerNormalization": (9, "epsilon mask_index_type"),
    "FastGelu": (2, ""),
    "FusedConv": (4, f"{_WINDOW} activation activation_params dilations group"),
    "FusedGemm": (3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"),
    "FusedMatMul": (2, "alpha transA transB transBatchA transBatchB"),
    "GatherBlockQuantized": (4, "bits block_size gather_axis quantize_axis"),
    "Gelu": (1, ""),
    "GroupQueryAttention": (17, _GROUP_QUERY),
    "MatMulIntegerToFloat": (7, ""),
    "MatMulNBits": (6, "K N accuracy_level bits block_size weight_prepacked"),
    "MultiHeadAttention": (10, "mask_filter_value num_heads scale unidirectional"),
    "QAttention": (9, "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"),
    "QGemm": (9, "alpha transA transB"),
    "QLinearAdd": (8, ""),
    "QLinearAveragePool": (5, f"{_WINDOW} ceil_mode channels_last count_include_pad"),
    "QLinearConcat": (2**31 - 1, "axis"),
    "QLinearGlobalAveragePool": (5, "channels_last"),
    "QLinearLeakyRelu": (5, "alpha"),
    "QLinearMul": (8, ""),
    "QLinearSigmoid": (5, ""),
    "QLinearSoftmax": (5, "axis opset"),
    "QLinearWhere": (9, ""),
    "QuantizeLinear": (3, "axis"),
    "QuickGelu": (1, "alpha"),
    "RotaryEmbedding": (4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    "SimplifiedLayerNormalization": (2, "axis epsilon stash_type"),
    "SkipLayerNormalization": (5, "epsilon"),
    "SkipSimplifiedLayerNormalization": (4, "epsilon"),
}


def check_version(schema: defs.OpSchema | None, domain: str, version: int) -> None:
    if schema and schema.since_version > NEWEST_OPSET:
        raise UnsupportedError(f"its version {schema.since_version} (supported: up to {NEWEST_OPSET})")
    if domain and version != 1:
        raise UnsupportedError(f"version {version} of {domain} (supported: 1)")


def check_nothing_is_left(n: OnnxNode, schema: defs.OpSchema | None) -> None:
    """After the conversion. Exporters also use forms from other opsets, which pass if the converter has read them."""
    most, listed = (schema.max_input, " ".join(schema.attributes)) if schema else CONTRIBUTED[n.kind]
    refuse_other_attributes(n.attributes, [*listed.split(), *n.asked])
    for index, x in enumerate(n.inputs):
        if x and index >= most and index not in n.asked:
            raise UnsupportedError(f"{index + 1} inputs (supported: up to {most})")


def refuse_other_attributes(given: Iterable[str], known: Iterable[str | int]) -> None:
    """Tools leave notes of their own under names that start with an underscore, and old ones mark in-place inputs."""
    if others := sorted({name for name in given if not name.startswith("_")} - {*known, "consumed_inputs"}):
        raise UnsupportedError(f"an attribute {others[0]!r}, which its opset does not define")
