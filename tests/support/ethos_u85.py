"""What the Ethos-U85 does otherwise than the U55, as Vela's generator of its commands and weights shows it."""

import itertools
from functools import lru_cache

import numpy as np
from ethosu import mlw_codec
from support.ethos_npu import Npu, averaged, convolved, signed

_COMMANDS = {
    7: "OP_RESIZE",
    264: "SET_IFM_BROADCAST",
    302: "SET_WEIGHT_FORMAT",
    **dict(enumerate(["SET_X_PARTS_M1", "SET_Y_PARTS_M1", "SET_X_OFFSET", "SET_Y_OFFSET"], 298)),
    **dict(enumerate(["SET_IFM_SCALE", "SET_IFM2_SCALE", "SET_SCALAR"], 0x4025)),
    **dict(enumerate([f"SET_DMA0_{end}_STRIDE{axis}" for end in ("SRC", "DST") for axis in (0, 1)], 0x4033)),
    **dict(enumerate([f"SET_WEIGHT{core}_{part}" for core in (2, 3) for part in ("BASE", "LENGTH")], 0x4092)),
    **dict(enumerate(["SET_X_STEP", "SET_Y_STEP"], 0x4096)),
}
_POOLS = "MAX", "AVERAGE", "REDUCE_SUM", "SUM", "NONE", "MIN"
_FUNCTIONS = np.multiply, np.add, np.subtract, np.minimum, np.maximum
_MUL, _CLZ, _SHR, _SHL = 0, 7, 8, 9
_ORDERS = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_MICRO_PIXELS = 1, 2, 4, 4, 8, 16
_CHAINED = 2


def rounded(product, shift, mode, early=0):
    """The double rounding's first is at bit 31, or `early` bits lower."""
    half, first = np.left_shift(1, shift) >> 1, (shift > 31 - early) << 30 - early
    nudges = {0: half + np.where(product < 0, -first, first), 1: half, 3: half - (product < 0) * (shift > 0), 5: 0}
    return (product + nudges[mode]) >> shift


def _fast_weights(stream):
    """A header of 32 bytes, and then bytes with an offset, or indices of 2 or 4 bits into a palette."""
    header, codes = int.from_bytes(stream[:32], "little"), np.frombuffer(stream[32:], np.uint8)
    if header & 1:
        return codes.view(np.int8).astype(int) - signed(header >> 104 & 255, 8)
    palette, bits = np.array([header >> 112 + 9 * at & 511 for at in range(16)]), 2 if header & 2 else 4
    indices = codes[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return np.where(palette & 1, -(palette >> 1), palette >> 1)[indices.ravel()]


def _taps(rows, columns, strides):
    """For each phase of the stride, along one row and back along the next."""
    for top, left in np.ndindex(*strides):
        for index, y in enumerate(rows[top :: strides[0]]):
            yield from ((y, x) for x in columns[left :: strides[1]][:: -1 if index % 2 else 1])


@lru_cache(256)
def decoded_weights(streams, shape, macs, block, micro, order, weight_format, input_bytes, strides, limits):
    """As [outputs, height, width, inputs]. The decoders take turns at four output channels each."""
    outputs, height, width, inputs = shape
    is_sparse, cores = bool(weight_format & 16), len(streams)
    lanes, spare = 16 if is_sparse else 8, 0
    if order == "depthwise":
        depth, micro_depth, lanes, group = 1, 1, 1, 10
        spare = 0 if input_bytes == 1 and macs <= 256 else 2 if macs <= 512 else 6
    elif order == "kernel":
        depth, micro_depth = 16, 8 if input_bytes == 2 and not is_sparse else 16
        group = 10 if input_bytes == 2 or is_sparse else 5
    else:
        depth = 32 if macs <= 256 and micro == 16 and not is_sparse else 128 if is_sparse and input_bytes == 1 else 64
        micro_depth, group, strides = depth, 1, (1, 1)
    if weight_format & 1:
        turn, values = micro * micro_depth * group // cores, _fast_weights(streams[0])
        values = np.resize(values, (-(-len(values) // (turn * cores)), cores, turn)).swapaxes(0, 1).reshape(cores, -1)
    else:
        decoded = [mlw_codec.decode(bytearray(stream)) for stream in streams]
        values = np.array(list(itertools.zip_longest(*decoded, fillvalue=0))).T
    weights, used = np.zeros((outputs + micro, height, width, inputs + depth)), 0
    for o in range(0, outputs, block):
        firsts = range(0, inputs, depth)[:: -1 if o // block % 2 else 1]
        for i, x, y in itertools.product(firsts, range(0, width, limits[1]), range(0, height, limits[0])):
            taps = list(_taps(range(height)[y : y + limits[0]], range(width)[x : x + limits[1]], strides))
            slices, blocks = -(-min(depth, inputs - i) // micro_depth), -(-min(block, outputs - o) // micro)
            layout = slices, blocks, -(-len(taps) // group), group + spare, micro_depth // lanes, micro // 4 // cores
            part = values[:, used : (used := used + np.prod(layout) * 4 * lanes)].reshape(cores, *layout, 4, lanes)
            part = part[:, :, :, :, :group].transpose(2, 6, 0, 7, 3, 4, 1, 5, 8)
            part = part.reshape(blocks * micro, -1, slices * micro_depth)[:, : len(taps)]
            weights[o : o + len(part), *zip(*taps, strict=True), i : i + part.shape[2]] = part
    return weights[:outputs, :, :, :inputs]


class U85(Npu):
    def __init__(self, config, regions):
        super().__init__(config, regions)
        self.macs, self.own_memory = 1 << (config & 15), np.zeros(2048, np.uint8)
        self.cores, self.chained, self.sums = min(max(self.macs // 256, 1), 4), {}, None

    def command(self, code):
        return _COMMANDS.get(code) or super().command(code)

    def operate(self, name, parameter):
        if name == "OP_ELEMENTWISE":
            return self.store(self.elementwise(parameter))
        if name == "OP_RESIZE":
            return self.store(self.nearest(parameter))
        if name == "OP_POOL":
            sums = self.pool(_POOLS[parameter])
        else:
            sums = self.convolution({"OP_CONV": False, "OP_DEPTHWISE": True}[name], has_computed_weights=parameter)
        if source := self.registers["ACC_FORMAT"] >> 4 & 3:
            sums = sums + (self.sums if source == 1 else self.load("IFM2", self.output_shape))
        self.sums = sums
        if not self.registers["ACC_FORMAT"] & 64:
            self.store(self.scaled(sums) if self.registers["OFM_PRECISION"] & 256 else self.scaled_by_channel(sums))

    # ---- memory ----

    def copy(self):
        r, axes = self.registers, self.registers["DMA0_SRC_REGION"] >> 9
        plane, row, byte = np.indices([r["DMA0_SIZE1"] if axes > 1 else 1, r["DMA0_SIZE0"], r["DMA0_LEN"]], sparse=True)
        source, target = (
            r[end] + plane * r[f"{end}_STRIDE1"] + row * r[f"{end}_STRIDE0"] + byte for end in ("DMA0_SRC", "DMA0_DST")
        )
        self.memory("DMA0_DST_REGION")[target] = self.memory("DMA0_SRC_REGION")[source]

    def load(self, port, shape):
        if self.registers[f"{port}_PRECISION"] >> 14 == _CHAINED:
            return self.chained[self.registers[f"{port}_REGION"]] - self.zero_point(port)
        return super().load(port, shape)

    def store(self, y):
        r, dtype, y = self.registers, self.dtype("OFM"), y + self.zero_point("OFM")
        if not r["ACTIVATION"] & 0x1000:
            y = y.clip(signed(r["ACTIVATION_MIN"], 16), signed(r["ACTIVATION_MAX"], 16))
        if function := r["ACTIVATION"] & 31:
            assert (function, dtype.name) in ((4, "int8"), (7, "int32"))
            y = self.own_memory.view(dtype).reshape(-1, 256)[r["ACTIVATION"] >> 5 & 7][y.clip(-128, 127) + 128]
        y = np.broadcast_to(y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), self.output_shape)
        y = y.transpose(_ORDERS[r["OFM_PRECISION"] >> 11 & 7])
        if r["OFM_PRECISION"] >> 14 == _CHAINED:
            self.chained[r["OFM_REGION"]] = y.astype(np.int64)
        else:
            region, where = self.elements("OFM", y.shape)
            region[where] = y

    # ---- arithmetic ----

    def scaled(self, x, port="OFM", has_multiplier=True):
        fields, multiplier = divmod(self.registers[f"{port}_SCALE"], 1 << 32)
        multiplier = multiplier if has_multiplier else 1
        assert np.abs(x * 1.0 * multiplier).max() < 2.0**63
        return rounded(x * multiplier, fields & 63, fields >> 13, fields >> 6 & 31)

    def scaled_by_channel(self, sums):
        """A bias and a multiplier have four bytes each, or six and two beside wide sums."""
        rows = self.span("SCALE_REGION", "SCALE_BASE", "SCALE_LENGTH")[: 10 * sums.shape[2]].reshape(-1, 10).astype(int)
        size, places = 6 if self.registers["ACC_FORMAT"] & 1 else 4, 256 ** np.arange(6)
        bias, multiplier = signed(rows[:, :size] @ places[:size], 8 * size), rows[:, size:8] @ places[: 8 - size]
        return rounded((sums + bias) * multiplier, rows[:, 8], self.registers["OFM_SCALE"] >> 45)

    def convolution(self, is_depthwise, has_computed_weights):
        r, x, outputs = self.registers, self.windows(0), self.output_shape[2]
        if has_computed_weights:
            return convolved(x, self.load("IFM2", (1, outputs, x.shape[2]))[0, :, None, None], False)
        names = [f"WEIGHT{core or ''}" for core in range(self.cores)]
        streams = tuple(self.span("WEIGHT_REGION", f"{name}_BASE", f"{name}_LENGTH").tobytes() for name in names)
        shape = outputs, *x.shape[3:], 1 if is_depthwise else x.shape[2]
        blocks = self.macs, r["OFM_BLK_DEPTH_M1"] + 1, self.macs // 8 // _MICRO_PIXELS[r["ACC_FORMAT"] >> 8]
        order = "depthwise" if is_depthwise else "kernel" if r["KERNEL_STRIDE"] & 4 else "depth"
        rest = r["WEIGHT_FORMAT"], self.dtype("IFM").itemsize, self.strides, tuple(8 // d for d in self.dilations)
        return convolved(x, decoded_weights(streams, shape, *blocks, order, *rest), is_depthwise)

    def pool(self, mode):
        if mode == "NONE":
            return 0
        if mode == "AVERAGE":
            return averaged(self.windows(np.nan))
        y = {"MAX": np.nanmax, "MIN": np.nanmin}.get(mode, np.nansum)(self.windows(np.nan), (3, 4)).astype(np.int64)
        return y.sum(2, keepdims=True) if mode == "REDUCE_SUM" else y

    def nearest(self, mode):
        r = self.registers
        assert (mode, r["OFM_SCALE"] & (1 << 38) - 1) == (2, 16 << 32 | 1)
        x = self.load("IFM", (r["KERNEL_HEIGHT_M1"] + 1, r["KERNEL_WIDTH_M1"] + 1, self.output_shape[2]))
        for axis, name in enumerate("YX"):
            parts, step = r[f"{name}_PARTS_M1"] + 1, r[f"{name}_STEP"]
            step = (step >> 32 & 15) * parts + (step & 0x7FF)
            positions = np.arange(self.output_shape[axis]) * step + signed(r[f"{name}_OFFSET"], 12)
            x = x.take((positions + parts // 2) // parts, axis, mode="clip")
        return x

    def operand(self, port):
        if (broadcast := self.registers[f"{port}_BROADCAST"]) & 8:
            return self.scaled(np.int64(signed(self.registers["SCALAR"], 32) - self.zero_point(port)), port)
        shape = [1 if broadcast >> axis & 1 else size for axis, size in enumerate(self.output_shape)]
        return self.scaled(self.load(port, shape), port)

    def elementwise(self, mode):
        if mode == _CLZ:
            return 32 - np.frexp(self.operand("IFM") % (1 << 32))[1].astype(np.int64)
        a, b = self.operand("IFM"), self.operand("IFM2")
        if mode in (_SHR, _SHL):
            return signed(a << b, 32) if mode == _SHL else rounded(a, b, self.registers["OFM_SCALE"] >> 45)
        return self.scaled(_FUNCTIONS[mode](a, b), has_multiplier=mode != _MUL or self.dtype("IFM").itemsize < 4)
