"""For a .tflite file: integers alone, in TFLite's own operators, which have no table for an activation."""

from weebill.compiler.to_tflite import as_tflite_runs_it, check_forms, with_kernels
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.passes import pipeline
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer import integers


def with_integer_kernels(graph: Graph, is_wide: bool) -> Graph:
    """A float graph, with what TFLite cannot do in integers spelled by what it can."""

    def spelled(b: Rewriter, node: Node, op: ops.Map, *inputs: Value) -> Value | None:
        x, slope = Term(b, inputs[0]), inputs[-1].data
        if x.value.dtype.kind != "f":
            return None
        if op.function == "neg":
            return (x * -1).value
        if op.function == "hard_swish" and is_wide:
            return (x * ((x * (1 / 6) + 0.5).clip(0, 1))).value
        if op.function == "prelu" and is_wide and slope is not None and slope.size > 1:
            return (x.map("max", 0) * (1 - slope) + x * slope).value
        return None

    check_forms(graph)
    plain = with_kernels(graph)
    return rewrite(graph if plain is graph else pipeline.tidy(plain), [spelled])


def in_integers(graph: Graph) -> Graph:
    """From QDQ form, with rounded ends, by way of the file itself."""
    return as_tflite_runs_it(integers.without_float_ends(graph))
