"""Winograd's one-dimensional transforms, as inline functions over the vector header's types."""

from collections.abc import Sequence

from weebill.backends.cpu.winograd_matrices import TRANSFORMS, Matrix

Terms = list[tuple[int, str]]


def header() -> str:
    floats, integers = [], []
    for tile, transforms in TRANSFORMS.items():
        floats += [_input(tile, transforms.input, "vf"), _output(tile, transforms.output, "vf")]
        integers += [_input(tile, transforms.input, "vs"), _output(tile, transforms.output, "vi")]
    return "\n".join([*floats, "#ifndef HALVES", *integers, "#endif"])


def _input(tile: int, matrix: Matrix, vector: str) -> str:
    """The rows for points p and -p are the sum and the difference of the same two halves."""
    names = [f"x[{index}]" for index in range(len(matrix))]
    lines = [f"y[{row}] = {_combine(vector, _terms(matrix[row], names))};" for row in (0, tile + 1)]
    for row in range(1, tile, 2):
        pairs = list(zip(matrix[row], matrix[row + 1], strict=True))
        even, odd = _terms([(a + b) // 2 for a, b in pairs], names), _terms([(a - b) // 2 for a, b in pairs], names)
        factor = min(abs(c) for c, _ in odd)
        lines.append(f"{vector} even{row} = {_combine(vector, even)};")
        lines.append(f"{vector} odd{row} = {_combine(vector, [(c // factor, name) for c, name in odd])};")
        for target, sign in ((row, 1), (row + 1, -1)):
            lines.append(f"y[{target}] = {_combine(vector, [(1, f'even{row}'), (sign * factor, f'odd{row}')])};")
    return _function(f"{vector}_winograd_input_{tile}", vector, lines)


def _output(tile: int, matrix: Matrix, vector: str) -> str:
    """The columns for points p and -p enter only as their sum or their difference."""
    lines, names = [], [f"x[{index}]" for index in range(tile + 2)]
    for column in range(1, tile, 2):
        lines.append(f"{vector} sum{column} = {vector}_add(x[{column}], x[{column + 1}]);")
        lines.append(f"{vector} difference{column} = {vector}_sub(x[{column}], x[{column + 1}]);")
    for index, row in enumerate(matrix):
        terms = _terms([row[0], row[-1]], [names[0], names[-1]])
        terms += [(row[c], f"{'sum' if row[c] == row[c + 1] else 'difference'}{c}") for c in range(1, tile, 2)]
        lines.append(f"y[{index}] = {_combine(vector, terms)};")
    return _function(f"{vector}_winograd_output_{tile}", vector, lines)


def _terms(coefficients: Sequence[int], names: list[str]) -> Terms:
    return [(c, name) for c, name in zip(coefficients, names, strict=True) if c]


def _combine(vector: str, terms: Terms) -> str:
    """A weighted sum, of which some weight is 1."""
    (one, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    assert one == 1
    for coefficient, name in rest:
        size = abs(coefficient)
        if size != 1 and vector == "vf":
            total = f"vf_fma({name}, vf_splat({coefficient}.0f), {total})"
            continue
        if size & (size - 1):
            name = f"{vector}_mul({name}, {vector}_splat({size}))"
        elif size != 1:
            name = f"{vector}_shift_left({name}, {size.bit_length() - 1})"
        total = f"{vector}_{'add' if coefficient > 0 else 'sub'}({total}, {name})"
    return total


def _function(name: str, vector: str, lines: list[str]) -> str:
    return "\n  ".join([f"WB_INLINE void {name}(const {vector} *x, {vector} *y) {{", *lines]) + "\n}"
