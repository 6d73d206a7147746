"""The presets of `preprocess` that take sound, one module each."""

from weebill.audio.front_end import FrontEnd
from weebill.audio.front_ends.kaldi_fbank import KaldiFbank
from weebill.audio.front_ends.log_mel import LogMel
from weebill.audio.front_ends.mfcc import Mfcc
from weebill.audio.front_ends.micro_speech import MicroSpeech
from weebill.audio.front_ends.waveform import Waveform
from weebill.audio.front_ends.whisper import Whisper
from weebill.support.errors import Error
from weebill.support.options import Options, preset_of
from weebill.vision.options import Preprocess

_CLASSES: list[type[FrontEnd]] = [
    MicroSpeech,
    Whisper,
    KaldiFbank,
    Mfcc,
    LogMel,
    Waveform,
]
FRONT_ENDS = {preset: kind for kind in _CLASSES for preset in kind.presets}


def front_end_for(options: Options) -> FrontEnd | None:
    """None if the options are not those of sound."""
    preset = preset_of(options)
    if not isinstance(preset, str) or preset in Preprocess.presets:
        return None
    if preset not in FRONT_ENDS:
        images, sounds = " or ".join(Preprocess.presets), ", ".join(FRONT_ENDS)
        raise Error(f"preprocess: preset must be {images}, not {preset!r}. For sound, there are {sounds}")
    return FRONT_ENDS[preset].parse(options)
