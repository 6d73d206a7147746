"""Turn text into a WAV file with a Piper voice (rhasspy/piper-voices on Hugging Face).

    pip install '.[examples]'    # and espeak-ng, which knows the phonemes
    python examples/speak.py "The weebill is a small bird." -o bird.wav

The voice decides how long each sound lasts, so the output's length comes from the data.
"""

import argparse
import json
import unicodedata
import wave
from pathlib import Path

import numpy as np

import weebill

REPOSITORY = "rhasspy/piper-voices"
START, BLANK, END = "^", "_", "$"
DIALECTS = {"en": "en-gb", "fr": "fr-fr"}  # espeak-ng's short names, which phonemizer does not take


def download(voice: str) -> Path:
    from huggingface_hub import hf_hub_download

    locale, name, quality = voice.split("-")
    path = f"{locale.partition('_')[0]}/{locale}/{name}/{quality}/{voice}.onnx"
    hf_hub_download(REPOSITORY, f"{path}.json")
    return Path(hf_hub_download(REPOSITORY, path))


def phonemes_of(text: str, language: str) -> str:
    from phonemizer import phonemize

    language = DIALECTS.get(language, language)
    phonemes = phonemize(text, language, with_stress=True, preserve_punctuation=True, strip=True)
    return unicodedata.normalize("NFD", phonemes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"))
    parser.add_argument(
        "--voice", default="en_US-ljspeech-medium", help="a name, or a .onnx file beside its .onnx.json"
    )
    parser.add_argument("--phonemes", action="store_true", help="the text is in IPA already")
    parser.add_argument("--seed", type=int, default=0, help="another gives another intonation")
    arguments = parser.parse_args()

    voice = Path(arguments.voice) if arguments.voice.endswith(".onnx") else download(arguments.voice)
    config = json.loads(Path(f"{voice}.json").read_text(encoding="utf-8"))
    phonemes = arguments.text if arguments.phonemes else phonemes_of(arguments.text, config["espeak"]["voice"])
    ids, settings = config["phoneme_id_map"], config["inference"]
    tokens = [token for sound in START + phonemes if sound in ids for token in ids[sound] + ids[BLANK]] + ids[END]
    feed = {
        "input": [tokens],
        "input_lengths": [len(tokens)],
        "scales": [float(settings[name]) for name in ("noise_scale", "length_scale", "noise_w")],
        "sid": [0],  # the first speaker, of a voice that has several
    }
    session = weebill.Session(voice, seed=arguments.seed)
    samples = session.run({name: feed[name] for name in session.inputs})["output"].reshape(-1)

    rate = config["audio"]["sample_rate"]
    with wave.open(str(arguments.output), "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes(np.rint(samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"{arguments.output}: {len(samples) / rate:.2f} s")


if __name__ == "__main__":
    main()
