"""The public Python names, the C header, the commands' flags and the .wb schema keep what surface.txt lists."""

from support.compatibility import surface


def test_nothing_was_removed_or_changed():
    listed = surface.listed()
    assert {entry.split()[0] for entry in listed} == {"python", "c", "command", "format"}
    gone = "\n".join(sorted(listed - surface.present()))
    assert not gone, f"users rely on these, which are gone or changed:\n{gone}"


def test_additions_are_listed():
    new = "\n".join(sorted(surface.present() - surface.listed()))
    advice = "make them private, or promise them with `python -m support.compatibility surface` in tests/"
    assert not new, f"these are new; {advice}:\n{new}"
