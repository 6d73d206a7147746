"""Packs weights that stay small into panels, a few rows at a time."""

from dataclasses import replace

import numpy as np

from weebill.ir.ops.blocks import row_chunks
from weebill.ir.ops.dtypes import INT32, UINT8
from weebill.program.operations import BlockWeights
from weebill.program.views import View
from weebill.program.weight_formats import BLOCK_STEP, ENCODINGS, PANEL, Encoding


def pack_blocks(logical: BlockWeights) -> BlockWeights:
    panels, blocks = -(-logical.rows // PANEL), -(-logical.depth // logical.block)

    def by_block(view: View | None) -> View | None:
        return view and _parameter_panels(view.array()).broadcast((panels, blocks, PANEL))

    return replace(logical, codes=_code_panels(logical), scales=by_block(logical.scales), zeros=by_block(logical.zeros))


def _parameter_panels(parameters: np.ndarray) -> View:
    """Scales or zero points. A lone one fills a single row."""
    padded = np.pad(parameters, ((0, -len(parameters) % PANEL), (0, 0)), "edge")
    return View.of(padded.reshape(-1, PANEL, padded.shape[1]).transpose(0, 2, 1))


def _code_panels(logical: BlockWeights) -> View:
    format, codes = ENCODINGS[logical.encoding], logical.codes.array().view(UINT8)
    used, row_bytes = -(-logical.depth * format.bits // 8), -(-logical.depth // BLOCK_STEP) * 2 * format.bits
    panels = np.empty((-(-logical.rows // PANEL), row_bytes // format.step_bytes, PANEL, format.step_bytes), UINT8)
    for rows in row_chunks(len(panels) * PANEL, logical.depth, PANEL):
        chunk = codes[rows, :used]
        padded = np.pad(chunk, ((0, -len(chunk) % PANEL), (0, row_bytes - used)))
        steps = _as_stored(padded, logical.encoding).reshape(-1, PANEL, panels.shape[1], format.step_bytes)
        panels[rows.start // PANEL : rows.stop // PANEL] = steps.transpose(0, 2, 1, 3)
    return View.of(panels.reshape(len(panels), -1).view(INT32))


def _as_stored(codes: np.ndarray, encoding: int) -> np.ndarray:
    if encoding != Encoding.UINT4:
        return codes ^ 0x80 if encoding == Encoding.UINT8 else codes
    words = codes.view("<u4")
    # Two swaps take the nibbles 0 1 2 3 4 5 6 7 to 0 4 1 5 2 6 3 7.
    for shift, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):
        differences = (words ^ words >> shift) & mask
        words = words ^ differences ^ differences << shift
    return words.view(UINT8)
