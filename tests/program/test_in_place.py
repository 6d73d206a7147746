import numpy as np
import pytest
from support.cases import Sketch
from support.options import AVX2

import weebill
from weebill.backends.cpu import writer
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.program.lowering import lower
from weebill.program.memory.in_place import overwrite_operands
from weebill.program.tables import Place


def buffers_in_place(sketch, *results):
    """How many buffers the arena is left with, once the results have been found right."""
    graph = sketch.done(*results)
    program = lower(graph, AVX2)
    program.saves_memory = True
    overwrite_operands(program)
    found = weebill.Session(weebill.Model(writer.write({"main": program})), threads=2).run(sketch.feed)
    for name, wanted in Evaluator(graph).run(sketch.feed).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-5, atol=1e-6, equal_nan=False, strict=True)
    views = [view for op in program.operations for view, _ in op.tensors()]
    return len({view.buffer for view in views if view.buffer.place == Place.ARENA})


def computed(s, shape):
    return s.add(ops.Softmax(1), s.fed(s.values(shape, np.float32)))


@pytest.mark.parametrize("shape", [(3, 7), (5, 16), (70, 301)])
def test_floats_of_any_length(shape):
    s = Sketch(0)
    x = computed(s, shape)
    assert buffers_in_place(s, s.map("add", s.map("silu", s.map("mul", x, 50)), x)) == 1


@pytest.mark.parametrize(("length", "buffers"), [(48, 1), (8208, 1), (50, 3)])
def test_bytes_only_in_whole_groups(length, buffers):
    s = Sketch(0)
    x = s.table(s.table(s.fed(s.values((length,), np.uint8))))
    add = ops.QuantizedArithmetic("add", (3, 5), s.rule("float", 200, np.int8))
    assert buffers_in_place(s, s.add(add, x, s.fed(s.values((length,), np.int8)))) == buffers


def test_an_operand_that_is_still_needed_stays():
    s = Sketch(0)
    x = computed(s, (4, 4))
    assert buffers_in_place(s, s.map("exp", x), x) == 2


def test_an_operand_that_is_also_read_in_another_order_stays():
    s = Sketch(0)
    x = computed(s, (40, 40))
    assert buffers_in_place(s, s.map("sub", x, s.transpose(x, (1, 0)))) == 2
