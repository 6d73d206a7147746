"""Numbers and names as the terminal and the pages both show them."""

from collections.abc import Sequence


def size_text(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count} bytes"


def names_text(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def count_text(count: float) -> str:
    for unit, prefix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if count >= unit:
            return f"{count / unit:.2f} {prefix}"
    return f"{count:.0f}" if count else ""


def percent(fraction: float | None) -> str:
    if fraction is None:
        return ""
    if fraction < 1e-5:
        return "<0.001%" if fraction else "0"
    if fraction > 100:
        return ">10000%"
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def shape_text(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
