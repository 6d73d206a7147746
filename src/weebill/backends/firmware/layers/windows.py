"""How a sliding window finds its input: through a pointer to each of its rows, which may lie in a ring."""

from weebill.backends.firmware.c_text import loop, plus
from weebill.backends.firmware.memory.row_accesses import window_fields
from weebill.backends.firmware.unit import TensorPointer
from weebill.ir.graph import dims
from weebill.program.operations import Window

MAX_UNROLLED = 16


class SlidingWindow:
    """Its C uses `b`, `y` and `x` for the output pixel, and `i` and `j` for the tap."""

    def __init__(self, window: Window, x: TensorPointer) -> None:
        self.window, self.input = window, x
        self.height, self.width = dims.as_int(window.output_height), dims.as_int(window.output_width)
        self.top, self.left = dims.as_int(window.top), dims.as_int(window.left)
        self.taps = window.height * window.width
        self.column = plus(("x", window.stride_x), ("j", window.dilation_x), (-self.left, 1))
        self.row_field, self.column_field = window_fields(window)
        self.pads_rows = self.top > 0 or self.row_field.stop(self.height) > x.shape[1]
        # The pixels of a row whose windows have no column in the padding.
        first = min(-(-self.left // window.stride_x), self.width)
        stop = min((x.shape[2] - self.column_field.last) // window.stride_x, self.width)
        self.inner = range(first, max(stop, first))
        self.pads_columns = len(self.inner) < self.width

    def rows(self, outside: str = "NULL") -> str:
        w, x = self.window, self.input
        pointer = x.at("b", "row")
        if self.pads_rows:
            pointer = f"row >= 0 && row < {x.shape[1]} ? {pointer} : {outside}"
        row = f"const int row = {plus(('y', w.stride_y), ('i', w.dilation_y), (-self.top, 1))};"
        body = f"{row if 'row' in pointer else ''}\nrows[i] = {pointer};"
        return f"const {x.type} *rows[{w.height}];\n{loop('i', w.height, body, w.height <= MAX_UNROLLED)}"

    def inside(self, checks_rows: bool = True, checks_columns: bool = True) -> str:
        """The condition that tap (i, j) is no padding, or nothing if it never is."""
        columns = [f"{self.column} >= 0", f"{self.column} < {self.input.shape[2]}"]
        rows = ["rows[i]"] * (self.pads_rows and checks_rows)
        return " && ".join(rows + columns * (self.pads_columns and checks_columns))

    def tap(self, outside: str, checks_rows: bool = True, checks_columns: bool = True) -> str:
        """A pointer to the first channel of tap (i, j)."""
        pointer = f"&rows[i][{plus((self.column, self.input.strides[2]))}]"
        inside = self.inside(checks_rows, checks_columns)
        return f"{inside} ? {pointer} : {outside}" if inside else pointer

    def each_tap(self, body: str, unrolled: bool = False) -> str:
        unrolled = unrolled and self.taps <= MAX_UNROLLED
        return loop("i", self.window.height, loop("j", self.window.width, body, unrolled), unrolled)
