"""The Whisper and chat examples, run as a user runs them, on tiny models of the same shape."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from support.decoder_models import VOCABULARY, Peer, decoder, encoder, token_feed
from support.onnx_models import reference
from tokenizers import Tokenizer, models, pre_tokenizers

EXAMPLES = Path(__file__).parents[1] / "examples"
SPECIAL = ["<|end|>", "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>", "user", "assistant"]
WORDS = [*SPECIAL, *(f"w{index}" for index in range(len(SPECIAL), VOCABULARY))]


def output_of(example, folder, *arguments, typed=""):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[-1]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    command = [sys.executable, EXAMPLES / example, "--folder", folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, input=typed)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def continued(logits_of, prompt, count):
    """The likeliest tokens, each from a first run on all that is before it."""
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count and (token := int(logits_of(tokens)[0, -1].argmax())):
        tokens.append(token)
    return tokens[len(prompt) :]


def test_transcribe(tmp_path):
    import soundfile
    import soxr
    from transformers import WhisperFeatureExtractor  # slow, and every process of a run imports this file

    onnx.save(encoder(80), tmp_path / "encoder_model.onnx")
    onnx.save(merged := decoder(crosses=True, is_merged=True), tmp_path / "decoder_model_merged.onnx")
    extractor = WhisperFeatureExtractor()
    (tmp_path / "config.json").write_text(json.dumps({"num_mel_bins": 80}))
    settings = {"max_length": 12, "eos_token_id": 0, "suppress_tokens": []}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    sound = np.sin(np.arange(22050) ** 1.5 / 2000, dtype=np.float32) / 2
    soundfile.write(tmp_path / "sound.wav", np.stack([sound, sound], 1), 22050, "FLOAT")

    features = extractor(
        np.rint(soxr.resample(sound, 22050, 16000) * 32768) / 32768, sampling_rate=16000, return_tensors="np"
    )
    (heard,) = reference(encoder(80), dict(features))
    given = {"encoder_hidden_states": heard}
    expected = continued(lambda tokens: Peer(merged).logits(token_feed(tokens, 0) | given), [1, 2, 3, 4], 9)
    assert len(set(expected)) > 1
    text = " ".join(WORDS[token] for token in expected)
    assert output_of("transcribe.py", tmp_path, tmp_path / "sound.wav", "--tokens") == [text, str(expected)]


def test_chat(tmp_path):
    onnx.save(model := decoder(), tmp_path / "model.onnx")
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} <|end|> {% endfor %}assistant"
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": WORDS[0], "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    messages, said, expected = ["w9 w12 w20", "w15"], [], []
    for message in messages:
        said += map(WORDS.index, f"user {message} <|end|> assistant".split())
        answer = continued(lambda tokens: Peer(model).logits(token_feed(tokens, 0)), said, 5)
        expected.append(" ".join(WORDS[token] for token in answer))
        said += [*answer, 0]
    assert all(expected)
    assert output_of("chat.py", tmp_path, "--max-tokens", "5", typed="\n".join(messages)) == expected
