"""Interprets the command streams of the Ethos-U55 and U65, one whole operation at a time.

It has the arithmetic and the addressing. It knows nothing of timing, of hazards or of whether a block fits."""

import itertools
from collections import defaultdict
from functools import lru_cache

import numpy as np
from ethosu import mlw_codec
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1, elementwise_mode, pooling_mode, rounding

_HAS_WORD, _INTERNAL = 0x4000, 0x100
_TABLES_BYTES, _FIRST_TABLE = 2048, 16  # the tables are the end of the NPU's own memory
_SMALL_MEMORY = 1 << 14  # in which a layer with no table has its sums there


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def shifted(x, shift, mode, multiplier=1):
    assert np.abs(x * 1.0 * multiplier).max() < 2.0**63
    product, half = x * multiplier, np.left_shift(1, shift) >> 1
    if mode == rounding.TRUNCATE:
        return np.sign(product) * (np.abs(product) >> shift)
    if mode == rounding.TFL:  # as if rounded at bit 31, and then again with halves away from zero
        half = half + (shift > 31) * np.where(product < 0, -1 << 30, 1 << 30)
    return (product + half) >> shift


def convolved(windows, weights, is_depthwise):
    if is_depthwise:
        return np.einsum("hwcyx,cyx->hwc", windows, weights[..., 0]).astype(np.int64)
    return np.tensordot(windows, weights, ((3, 4, 2), (1, 2, 3))).astype(np.int64)


def averaged(windows):
    """NaN is padding. The NPU divides by itself, and its rounding is taken to be TFLite's."""
    sums, counts = np.nansum(windows, (3, 4)).astype(np.int64), (~np.isnan(windows)).sum((3, 4))
    return np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)


@lru_cache(256)
def decoded_weights(stream, shape, block, micro, is_depthwise, is_kernel_first, input_bytes, limits):
    """As [outputs, height, width, inputs]. The stream is in the order of the multipliers, padded with zeros."""
    outputs, height, width, inputs = shape
    values, used = np.array(mlw_codec.decode(bytearray(stream))), 0
    depth = 1 if is_depthwise else 16 if is_kernel_first or input_bytes == 2 else 32
    lanes, tap_group = min(depth, 8), 4 if is_depthwise else 4 // input_bytes if is_kernel_first else 1
    weights = np.zeros((outputs + 8, height, width, inputs + 32))
    for o, i, y, x in itertools.product(
        *map(range, [0] * 4, (outputs, inputs, height, width), (block, depth, *limits))
    ):
        rows, columns = min(limits[0], height - y), min(limits[1], width - x)
        groups, taps = -(-min(block, outputs - o) // micro), -(-rows * columns // tap_group) * tap_group
        slices = -(-min(depth, inputs - i) // lanes) if is_kernel_first else depth // lanes
        part = values[used : (used := used + groups * micro * taps * slices * lanes)]
        if is_kernel_first:
            part = part.reshape(slices, groups, taps, micro, lanes).transpose(1, 3, 2, 0, 4)
        else:
            part = part.reshape(groups, taps, slices, micro, lanes).transpose(0, 3, 1, 2, 4)
        part = part[:, :, : rows * columns].reshape(groups * micro, rows, columns, -1)
        weights[o : o + len(part), y : y + rows, x : x + columns, i : i + part.shape[3]] = part
    assert not values[used:].any()
    return weights[:outputs, :, :, :inputs]


class Npu:
    """`regions` has the bytes from each base address on."""

    def __init__(self, config, regions):
        macs = 1 << (config & 15)
        self.cores, self.micro_block = 1 + (macs == 512), 4 if macs == 32 else 8
        self.regions = dict(enumerate(regions))
        self.own_memory = np.zeros((config >> 8 & 255) * 1024 // self.cores, np.uint8)
        self.registers = defaultdict(int)  # a long command's parameter lies above its word

    def execute(self, words):
        for word in words:
            name, parameter = self.command(word & 0xFFFF), word >> 16
            if name.startswith("SET_"):
                self.registers[name[4:]] = parameter << 32 | next(words) if word & _HAS_WORD else parameter
            elif name == "OP_STOP":
                return
            elif name == "OP_DMA_START":
                self.copy()
            elif not name.endswith("_WAIT"):
                self.operate(name, parameter)
        raise AssertionError("the stream does not end")

    def command(self, code):
        return (cmd1 if code & _HAS_WORD else cmd0)(code & 0x3FF).name.removeprefix("NPU_")

    def operate(self, name, parameter):
        if name == "OP_POOL":
            self.store(self.pool(pooling_mode(parameter)))
        elif name == "OP_ELEMENTWISE":
            self.store(self.elementwise(elementwise_mode(parameter)))
        else:
            self.store(self.convolution({"OP_CONV": False, "OP_DEPTHWISE": True}[name]))

    # ---- memory ----

    def memory(self, region):
        return self.own_memory if self.registers[region] & _INTERNAL else self.regions[self.registers[region] & 7]

    def span(self, region, start, length):
        span = self.memory(region)[self.registers[start] :][: self.registers[length]]
        assert len(span) == self.registers[length], f"{start} reaches past its region"
        return span

    def copy(self):
        self.span("DMA0_DST_REGION", "DMA0_DST", "DMA0_LEN")[:] = self.span("DMA0_SRC_REGION", "DMA0_SRC", "DMA0_LEN")

    def dtype(self, port):
        precision = self.registers[f"{port}_PRECISION"]
        return np.dtype(f"<{'ui'[precision & 1]}{1 << (precision >> (1 if port == 'OFM' else 2) & 3)}")

    def zero_point(self, port):
        return signed(self.registers[f"{port}_ZERO_POINT"], 16)

    def elements(self, port, shape):
        """A region, and where in it a feature map lies: in up to four tiles, of pixels or of bricks of 16 channels."""
        own = {name[len(port) + 1 :]: value for name, value in self.registers.items() if name.startswith(f"{port}_")}
        size, (y, x, c) = self.dtype(port).itemsize, np.indices(shape, sparse=True)
        down, across, deep = (signed(own[f"STRIDE_{axis}"], 32) for axis in "YXC")
        across, deep = (16 * size, deep) if own["PRECISION"] & 64 else (across, 16 * size)
        is_right = x > own["WIDTH0_M1"]
        upper_rows = np.where(is_right, own["HEIGHT1_M1"], own["HEIGHT0_M1"]) + 1
        is_lower = y >= upper_rows
        pixels = np.array([own[f"BASE{tile}"] for tile in range(4)])[is_right + 2 * is_lower]
        pixels = pixels + (y - is_lower * upper_rows) * down + (x - is_right * (own["WIDTH0_M1"] + 1)) * across
        assert pixels.min() >= 0 and not (pixels % size).any()
        region = self.regions[own["REGION"]]
        return region[: len(region) // size * size].view(self.dtype(port)), (pixels + c // 16 * deep) // size + c % 16

    def load(self, port, shape):
        region, where = self.elements(port, shape)
        return region[where].astype(np.int64) - self.zero_point(port)

    @property
    def output_shape(self):
        return tuple(self.registers[f"OFM_{size}_M1"] + 1 for size in ("HEIGHT", "WIDTH", "DEPTH"))

    def store(self, y):
        dtype, forced_type = self.dtype("OFM"), self.registers["ACTIVATION"] >> 12
        function, y = self.registers["ACTIVATION"] & 31, y + self.zero_point("OFM")
        if dtype.itemsize < 4 or forced_type:
            y = y.clip(*(signed(self.registers[f"ACTIVATION_{end}"], 16) for end in ("MIN", "MAX")))
        if function >= _FIRST_TABLE:
            table = self.own_memory[-_TABLES_BYTES:][(function - _FIRST_TABLE) * 256 :]
            if dtype.itemsize == 2:  # 512 segments of a line
                start, slope = table.view("<i2").reshape(-1, 2)[(y >> 7) + 256].astype(np.int64).transpose(3, 0, 1, 2)
                y = start + ((slope * (y & 127) + 64) >> 7)
            else:
                y = table.view(dtype)[y + 128 * (dtype.kind == "i")]
        else:
            assert function == 0, "the NPU's own tanh and sigmoid are not published"
            if len(self.own_memory) <= _SMALL_MEMORY:
                self.own_memory[:] = 0
        region, where = self.elements("OFM", self.output_shape)
        region[where] = y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)

    # ---- arithmetic ----

    @property
    def rounding(self):
        return rounding(self.registers["OFM_PRECISION"] >> 14)

    def scaled(self, x):
        shift, multiplier = divmod(self.registers["OFM_SCALE"], 1 << 32)
        return shifted(x, shift, self.rounding, multiplier)

    @property
    def dilations(self):
        return tuple(1 + (self.registers["KERNEL_STRIDE"] >> bit & 1) for bit in (4, 3))

    @property
    def strides(self):
        bits = self.registers["KERNEL_STRIDE"]
        return 1 + (bits >> 1 & 1) + (bits >> 8 & 2), 1 + (bits & 1) + (bits >> 5 & 2)

    def windows(self, padding):
        """As [height, width, channels, rows, columns]."""
        r, strides = self.registers, self.strides
        window = r["KERNEL_HEIGHT_M1"] + 1, r["KERNEL_WIDTH_M1"] + 1
        pads = [(r[f"IFM_PAD_{a}"], r[f"IFM_PAD_{b}"]) for a, b in (("TOP", "BOTTOM"), ("LEFT", "RIGHT"))]
        height, width = (np.array(self.output_shape[:2]) - 1) * strides + window - np.sum(pads, 1)
        factor = 2 if r["IFM_UPSCALE"] else 1
        x = self.load("IFM", (-(-height // factor), -(-width // factor), r["IFM_DEPTH_M1"] + 1))
        x = x.repeat(factor, 0).repeat(factor, 1)[:height, :width].astype(float)
        if r["IFM_UPSCALE"] == 2:  # for a transposed convolution
            x[1::2] = x[:, 1::2] = 0
        x = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [*pads, (0, 0)], constant_values=padding), window, (0, 1)
        )
        return x[:: strides[0], :: strides[1], :, :: self.dilations[0], :: self.dilations[1]]

    def convolution(self, is_depthwise):
        x, y = self.windows(0), np.empty(self.output_shape, np.int64)
        is_kernel_first, limits = bool(self.registers["KERNEL_STRIDE"] & 4), tuple(8 // d for d in self.dilations)
        for core, suffix in enumerate(("", "1")[: min(self.cores, y.shape[2])]):
            channels = slice(core, None, self.cores)
            shape = y[0, 0, channels].size, *x.shape[3:], 1 if is_depthwise else x.shape[2]
            block = (self.registers["OFM_BLK_DEPTH_M1"] + self.cores - core) // self.cores
            stream = self.span("WEIGHT_REGION", f"WEIGHT{suffix}_BASE", f"WEIGHT{suffix}_LENGTH").tobytes()
            order = block, self.micro_block, is_depthwise, is_kernel_first, self.dtype("IFM").itemsize, limits
            weights = decoded_weights(stream, shape, *order)
            sums = convolved(x[:, :, channels] if is_depthwise else x, weights, is_depthwise)
            y[:, :, channels] = self.scaled_by_channel(sums, suffix)
        return y

    def scaled_by_channel(self, sums, suffix=""):
        """Each channel has a bias of five bytes, a multiplier of four, and a shift."""
        rows = self.span("SCALE_REGION", f"SCALE{suffix}_BASE", f"SCALE{suffix}_LENGTH")[: 10 * sums.shape[2]]
        rows, places = rows.reshape(-1, 10).astype(np.int64), 256 ** np.arange(5)
        return shifted(sums + signed(rows[:, :5] @ places, 40), rows[:, 9], self.rounding, rows[:, 5:9] @ places[:4])

    def pool(self, mode):
        x = self.windows(np.nan)
        if mode == pooling_mode.MAX:
            return np.nanmax(x, (3, 4)).astype(np.int64)
        sums = np.nansum(x, (3, 4)).astype(np.int64)
        if mode == pooling_mode.REDUCE_SUM:
            sums = sums.sum(2, keepdims=True)
        elif np.isnan(x).any():
            return averaged(x)
        return self.scaled(sums) if self.registers["OFM_PRECISION"] & 256 else self.scaled_by_channel(sums)

    def elementwise(self, mode):
        a, broadcast = self.load("IFM", self.output_shape), self.registers["IFM2_BROADCAST"]
        if mode.name == "LRELU":
            return np.where(a < 0, self.scaled(a), a)
        if mode.name == "ABS":
            return self.scaled(np.abs(a))
        if mode.name == "CLZ":
            return 32 - np.frexp(a % (1 << 32))[1].astype(np.int64)
        if broadcast & 128:
            b = np.array(self.registers["IFM2_SCALAR"]).astype(f"{self.dtype('IFM2').kind}2").astype(np.int64)
            b = np.broadcast_to(b - self.zero_point("IFM2"), a.shape)
        else:
            b = self.load("IFM2", [1 if broadcast >> axis & 1 else size for axis, size in enumerate(a.shape)])
        a, b = (b, a) if broadcast & 64 else (a, b)
        if mode.name in ("MIN", "MAX"):
            return np.minimum(a, b) if mode.name == "MIN" else np.maximum(a, b)
        if mode.name in ("SHL", "SHR"):
            return signed(a << b, 32) if mode.name == "SHL" else shifted(a, b, self.rounding)
        if self.dtype("IFM").itemsize == 4:  # such operands take no multiplier
            exact = {"MUL": np.multiply, "ADD": np.add, "SUB": np.subtract}[mode.name](a, b)
            return shifted(exact, self.registers["OFM_SCALE"] >> 32, self.rounding)
        if mode.name == "MUL":
            return self.scaled(a * b)
        a, b = self.aligned(a, b)
        return self.scaled(a + b if mode.name == "ADD" else a - b)

    def aligned(self, a, b):
        """A sum's operands on one scale. Both have multipliers of 16 bits, or one has 32 and the other is shifted."""
        shift, multiplier = divmod(self.registers["OPA_SCALE"], 1 << 32)
        precision, headroom = self.registers["IFM_PRECISION"], 20 if self.dtype("IFM").itemsize == 1 else 15
        if not (which := precision >> 8 & 3):
            return a * (multiplier & 0xFFFF), b * (self.registers["OPB_SCALE"] & 0xFFFF)
        fine = shifted((a if which == 1 else b) << headroom, shift + headroom, rounding(precision >> 14), multiplier)
        return (fine, b << headroom - 1) if which == 1 else (a << headroom - 1, fine)
