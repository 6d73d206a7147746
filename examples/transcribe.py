"""Turn up to 30 seconds of speech into text, with Whisper (Xenova/whisper-tiny on Hugging Face).

    pip install '.[examples]'
    python examples/transcribe.py speech.wav

A folder from `optimum-cli export onnx --model openai/whisper-base FOLDER` serves as well.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import weebill

REPOSITORY = "Xenova/whisper-tiny"
ENCODER, DECODER = "encoder_model.onnx", "decoder_model_merged.onnx"


def transcribe(decoder: weebill.Session, heard: np.ndarray, prompt: list[int], settings: dict) -> list[int]:
    """Takes the likeliest token each time. The first run also computes the keys and values of what was heard."""
    tokens, new = [], prompt
    while decoder.cache_length + len(new) <= settings["max_length"]:
        logits = decoder.run({"input_ids": [new], "encoder_hidden_states": heard})["logits"][0, -1]
        logits[settings["suppress_tokens"]] = -np.inf
        new = [int(logits.argmax())]
        if new == [settings["eos_token_id"]]:
            break
        tokens += new
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sound", type=Path, help="a .wav or .flac file, at any rate")
    parser.add_argument("--language", default="en", help="its code, such as en, de or zh")
    parser.add_argument("--folder", type=Path, help="has Optimum's export of the model, so nothing is downloaded")
    parser.add_argument("--tokens", action="store_true", help="also print the tokens' numbers")
    arguments = parser.parse_args()
    files = ["*.json", f"onnx/{ENCODER}", f"onnx/{DECODER}"]
    folder = arguments.folder or Path(snapshot_download(REPOSITORY, allow_patterns=files))
    models = folder / "onnx" if (folder / "onnx").is_dir() else folder

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    words = "startoftranscript", arguments.language, "transcribe", "notimestamps"
    prompt = [tokenizer.token_to_id(f"<|{word}|>") for word in words]
    if None in prompt:
        parser.error(f"the model knows no language {arguments.language!r}")

    preprocess = {"preset": "whisper", "mels": json.loads((folder / "config.json").read_text("utf-8"))["num_mel_bins"]}
    try:
        samples = weebill.read_sound(arguments.sound)
        encoder = weebill.Session(weebill.compile(models / ENCODER, preprocess=preprocess))
        heard = encoder.run({"input_features": samples})["last_hidden_state"]
    except weebill.Error as error:
        parser.error(str(error))
    decoder = weebill.Session(weebill.compile(models / DECODER, state="auto", outputs=["logits"], last=["logits"]))
    tokens = transcribe(decoder, heard, prompt, json.loads((folder / "generation_config.json").read_text("utf-8")))
    print(tokenizer.decode(tokens).strip())
    if arguments.tokens:
        print(tokens)


if __name__ == "__main__":
    main()
