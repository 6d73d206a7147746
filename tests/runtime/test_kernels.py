"""Every case, under each instruction set that this processor has, against the plain kernels and against NumPy."""

import itertools

import pytest
from support.all_cases import FAMILIES, all_cases, cases_of
from support.cases import groups_in
from support.instruction_sets import host_isas, session_of

from weebill.backends.cpu.kernelgen.registry import DOT_KERNELS, KERNELS
from weebill.backends.cpu.winograd import Tiling
from weebill.backends.cpu.winograd_matrices import ALGORITHMS
from weebill.ir.functions import Opcode
from weebill.native import binding
from weebill.program import operations
from weebill.program.fields import Record
from weebill.program.weight_formats import Layout

# The tests of control flow, selection, custom operators, random numbers and masks run these.
TESTED_ELSEWHERE = {"Block", "SetCount", "Scatter", "NonZero", "TopK", "NonMaxSuppression", "CumulativeSum", "Custom"}
TESTED_ELSEWHERE |= {"Random", "Masks"}


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    for case in cases_of(name):
        for index, file in enumerate(case.programs):
            plain = None
            for isa, threads in itertools.product(host_isas(), (1, 3)):
                outputs = session_of(file, isa, threads).run(case.feed)
                plain = plain or outputs
                case.check(outputs, f"file {index}, {isa}, {threads} threads")
                case.check(outputs, f"file {index}, {isa}, {threads} threads, against the plain kernels", plain)


def test_every_kernel_that_the_host_can_run_is_reached():
    reached = set()
    families = map(cases_of, ("every_tile_height", "half_tile_heights", "blocks_at_their_limits"))
    for case, isa in itertools.product(itertools.chain(*families), host_isas()):
        for file in case.programs:
            session = session_of(file, isa, 1)
            reached |= {step.kernel.decode() for step in session._all(binding.runtime().wb_step)}
    wanted = {kernel.name for kernel in (*KERNELS, *DOT_KERNELS) if kernel.isa in host_isas()}
    assert (
        wanted | {"f32_gemm_plain", "f16_gemm_plain", "i16_gemm_plain", "i8_gemm_plain", "i8k8_gemm_plain"} <= reached
    )


def every_operation():
    return [op for case in all_cases() for program in case.programs.values() for op in program.operations]


def test_every_operation_is_reached():
    declared = {kind.__name__ for kind in Record.by_code.values() if issubclass(kind, operations.Operation)}
    assert declared - {type(op).__name__ for op in every_operation()} <= TESTED_ELSEWHERE


def test_every_opcode_and_rounding_is_reached():
    groups = [group for op in every_operation() for group in groups_in(op)]
    opcodes = {
        opcode for group in groups if isinstance(group, operations.ElementwiseProgram) for opcode in group.code[::4]
    }
    assert opcodes == set(Opcode)
    assert {g.rounding for g in groups if isinstance(g, operations.Requantization)} == set(operations.Rounding)


def test_every_form_of_convolution_is_reached():
    direct = [op for op in every_operation() if isinstance(op, operations.Conv)]
    for has_form in (lambda op: op.joins_rows, lambda op: op.groups > 1, lambda op: op.input.strides[3] > 1):
        assert {op.layout for op in direct if has_form(op)} == set(Layout)
    assert {op.layout for op in direct if op.wide_words} >= {Layout.INT8, Layout.INT16}

    winograd = [(Tiling.of(op), op.input.dtype.name) for op in every_operation() if isinstance(op, operations.Winograd)]
    for dtypes in (["float32"], ["int8", "uint8"], ["float16"]):
        tilings = [tiling for tiling, dtype in winograd if dtype in dtypes]
        allowed = {one for one in ALGORITHMS if one.taps <= 3 or dtypes != ["float16"]}
        assert {tiling.down for tiling in tilings} == {tiling.across for tiling in tilings} == allowed

    for kind in (operations.Conv, operations.Winograd, operations.Depthwise):
        chosen = [op for op in every_operation() if isinstance(op, kind)]
        assert any(op.epilogue.table for op in chosen)
        assert any(op.epilogue.program.operands for op in chosen)
        assert any(not op.output.is_dense for op in chosen)
        assert any(op.epilogue.residual for op in chosen) or kind is operations.Depthwise
