import json
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
from support.onnx_models import reference
from support.speech_models import tiny_voice

EXAMPLE = Path(__file__).parents[1] / "examples/speak.py"


def test_the_wav_holds_what_onnxruntime_computes(tmp_path):
    onnx.save(tiny_voice(), tmp_path / "voice.onnx")
    config = {
        "audio": {"sample_rate": 8000},
        "inference": {"noise_scale": 0, "length_scale": 2, "noise_w": 0},
        "phoneme_id_map": {sound: [index] for index, sound in enumerate("_^$wib")},
    }
    (tmp_path / "voice.onnx.json").write_text(json.dumps(config))
    arguments = ["wi?b", "--phonemes", "--voice", "voice.onnx", "-o", "out.wav"]
    subprocess.run([sys.executable, EXAMPLE, *arguments], cwd=tmp_path, check=True)
    feed = {"input": [[1, 0, 3, 0, 4, 0, 5, 0, 2]], "input_lengths": [9], "scales": np.float32([0, 2, 0])}
    (expected,) = reference(tiny_voice(), feed)
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (file.getframerate(), file.getnchannels()) == (8000, 1)
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    np.testing.assert_allclose(samples, expected.reshape(-1) * 32767, atol=2, rtol=0, equal_nan=False)
