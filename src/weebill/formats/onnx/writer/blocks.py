"""Weights in blocks are written as onnxruntime's own operators, since the standard ones cannot round the input."""

import math

import numpy as np

from weebill.formats.onnx.writer.emitter import Emitter, writes
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.blocks import packed_nibbles
from weebill.ir.ops.dtypes import FLOAT32, UINT8

DOMAIN = "com.microsoft"
MAX_BLOCK = 256  # onnxruntime takes the powers of two up to this
INT8_ACCURACY = 4


@writes(ops.BlockDense)
def _dense(e: Emitter, node: Node, op: ops.BlockDense) -> Value | None:
    x, *matrix, bias = node.inputs
    codes, scales, zeros = (np.asarray(value.data) for value in matrix)
    if not _has_form(op, zeros):
        return e.b.add(ops.Conv(), x, e.b.constant(op.dequantized(codes, scales, zeros)), bias)
    block, operands = _operands(e, op, codes, scales, zeros)
    form = {"K": op.depth, "N": len(codes), "bits": op.bits, "block_size": block}
    form["accuracy_level"] = INT8_ACCURACY if op.quantizes_input else 0
    y = e.emit("MatMulNBits", e.get(x), *operands, domain=DOMAIN, **form)
    e.put(node.output, e.emit("Add", y, e.get(bias)) if np.any(bias.data) else y)
    return None


@writes(ops.BlockGather)
def _gather(e: Emitter, node: Node, op: ops.BlockGather) -> Value | None:
    *matrix, indices = node.inputs
    codes, scales, zeros = (np.asarray(value.data) for value in matrix)
    if not _has_form(op, zeros) or zeros.dtype != UINT8:
        return e.b.add(ops.Gather(0), e.b.constant(op.dequantized(codes, scales, zeros)), indices)
    block, (blobs, *numbers) = _operands(e, op, codes, scales, zeros)
    table = e.emit("Reshape", blobs, e.sizes([len(codes), -1]))  # a tied layer then shares the initializer
    y = e.emit("GatherBlockQuantized", table, e.get(indices), *numbers, domain=DOMAIN, bits=op.bits, block_size=block)
    e.put(node.output, e.emit("Slice", y, *(e.sizes([n]) for n in (0, op.depth, -1))) if op.depth % block else y)
    return None


def _has_form(op: ops.BlockWeights, zeros: np.ndarray) -> bool:
    return (op.bits == 4 and (zeros.dtype != UINT8 or zeros.max() < 16)) or (op.bits == 8 and zeros.dtype == UINT8)


def _operands(
    e: Emitter, op: ops.BlockWeights, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray
) -> tuple[int, list[str]]:
    """The block size, and the codes, the scales and any zero points. Other sizes are cut into smaller blocks."""
    whole = op.block if op.block <= op.depth else -(-op.depth // 32) * 32
    block = max(math.gcd(whole, MAX_BLOCK), 16)
    rows, blocks, blob = len(codes), -(-op.depth // block), block * op.bits // 8
    codes = np.pad(codes[:, : blocks * blob], [(0, 0), (0, max(blocks * blob - codes.shape[1], 0))])

    def by_block(numbers: np.ndarray) -> np.ndarray:
        return np.broadcast_to(numbers, (rows, op.blocks))[:, np.arange(blocks) * block // op.block]

    operands = [e.constant(codes.reshape(rows, blocks, blob)), e.constant(by_block(scales), FLOAT32)]
    if zeros.dtype != UINT8:
        operands.append(e.constant(by_block(zeros), FLOAT32))
    elif (zeros != 2 ** (op.bits - 1)).any():
        operands.append(e.constant(packed_nibbles(by_block(zeros)) if op.bits == 4 else by_block(zeros)))
    return block, operands
