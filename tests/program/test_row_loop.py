import numpy as np
import pytest

from weebill.program.memory.receptive_field import ReceptiveField
from weebill.program.memory.row_loop import RowInput, RowLoop

SAME_ROW = ReceptiveField()


def reads(source, field, height):
    return RowInput(source, [(field, height)])


def line_buffer(loop, progress):
    return (progress.done - loop.before(progress.done - progress.kept)).max()


@pytest.mark.parametrize("taps, stride, dilation, padding", [(1, 1, 1, 0), (3, 2, 1, 1), (1, 3, 1, 0), (5, 1, 2, 4)])
def test_a_window_needs_the_rows_from_its_first_tap_to_its_last(taps, stride, dilation, padding):
    field = ReceptiveField.of_window(taps, stride, dilation, padding)
    seen = [row * stride - padding + tap * dilation for row in range(2, 7) for tap in range(taps)]
    assert (field.start(2), field.stop(7), field.span(5)) == (min(seen), max(seen) + 1, max(seen) + 1 - min(seen))


def test_an_inverted_residual_keeps_three_rows_of_its_expansion():
    loop, window = RowLoop([14]), ReceptiveField.of_window(3, padding=1)
    project = loop.prepend("project", 14, [reads("depthwise", SAME_ROW, 14)], sets_pace=True)
    depthwise = loop.prepend("depthwise", 14, [reads("expand", window, 14)], sets_pace=False)
    expand = loop.prepend("expand", 14, [], sets_pace=False)
    assert project.done[-1] == 14
    assert (line_buffer(loop, expand), line_buffer(loop, depthwise)) == (3, 1)


def test_a_hastened_shortcut_runs_before_it_is_needed_but_never_before_its_input():
    loop, halving = RowLoop([32]), ReceptiveField.of_window(1, 2)
    total = loop.prepend("sum", 8, [reads("shortcut", SAME_ROW, 8), reads("long", SAME_ROW, 8)], sets_pace=True)
    loop.prepend("long", 8, [reads("x", ReceptiveField.of_window(7, 2, padding=2), 16)], sets_pace=False)
    shortcut = loop.prepend("shortcut", 8, [reads("x", halving, 16)], sets_pace=False)
    x = loop.prepend("x", 16, [], sets_pace=False)
    early = loop.hastened("shortcut")
    assert np.any(early > shortcut.done)
    assert np.all(halving.stop(early) <= x.done)
    assert np.all(early - loop.before(total.done) <= 1)
