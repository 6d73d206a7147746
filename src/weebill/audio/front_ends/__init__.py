"""The presets of `preprocess` that take sound, one module each."""

from weebill.audio.front_end import FrontEnd
from weebill.audio.front_ends.waveform import Waveform
from weebill.support.options import Options, preset_of

_CLASSES: list[type[FrontEnd]] = [
    Waveform,
]
FRONT_ENDS = {preset: kind for kind in _CLASSES for preset in kind.presets}


def front_end_for(options: Options) -> FrontEnd | None:
    """None if the options are not those of sound."""
    preset = preset_of(options)
    return FRONT_ENDS[preset].parse(options) if isinstance(preset, str) and preset in FRONT_ENDS else None
