"""Chat with SmolLM2 (HuggingFaceTB/SmolLM2-135M-Instruct on Hugging Face). Each line that you type is a message.

    pip install '.[examples]'
    python examples/chat.py

A folder from `optimum-cli export onnx --model HuggingFaceTB/SmolLM2-360M-Instruct FOLDER` serves as well.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, TextStreamer

import weebill

REPOSITORY, MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "onnx/model_q4.onnx"


def reply(session: weebill.Session, new: list[int], end: int, limit: int) -> Iterator[int]:
    """Takes the likeliest token each time. The session's cache holds all that came before `new`."""
    for _ in range(limit):
        positions = np.arange(session.cache_length + len(new))[None]
        feed = {
            "input_ids": [new],
            "attention_mask": np.ones_like(positions),
            "position_ids": positions[:, -len(new) :],
        }
        new = [int(session.run({name: feed[name] for name in session.inputs})["logits"].argmax())]
        if new == [end]:
            return
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="has model.onnx and its tokenizer, so nothing is downloaded")
    parser.add_argument("--max-tokens", type=int, default=256, metavar="N", help="the longest reply")
    arguments = parser.parse_args()
    folder = arguments.folder or Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.jinja", MODEL]))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    source = folder / ("model.onnx" if arguments.folder else MODEL)
    session = weebill.Session(weebill.compile(source, state="auto", last=["logits"]))

    messages, seen = [], []
    print("Type a message, or Ctrl-D to end (on Windows, Ctrl-Z and Enter).", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        # The template may spell the last reply with other tokens, so the cache is kept only as far as it agrees.
        kept = min(session.cache_length, len(prompt) - 1)
        while seen[:kept] != prompt[:kept]:
            kept -= 1
        session.truncate_cache(kept)
        printer, answer = TextStreamer(tokenizer), []
        for token in reply(session, prompt[kept:], tokenizer.eos_token_id, arguments.max_tokens):
            printer.put(np.array([token]))
            answer.append(token)
        printer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})
        seen = prompt + answer


if __name__ == "__main__":
    main()
