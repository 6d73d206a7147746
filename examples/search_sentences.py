"""Find the lines of a text file that are nearest in meaning to a query, with MiniLM (Xenova/all-MiniLM-L6-v2).

pip install '.[examples]'
python examples/search_sentences.py notes.txt "when is the dentist?"
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import weebill

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL, TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"
MAX_TOKENS = 256  # as the model was evaluated


def embed(session: weebill.Session, tokenizer: Tokenizer, sentence: str) -> np.ndarray:
    """The mean of its tokens' vectors, scaled to length 1. One sentence at a time needs no padding."""
    ids = np.array([tokenizer.encode(sentence).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(feed)["last_hidden_state"][0].mean(0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a file with a sentence on each line")
    parser.add_argument("query")
    parser.add_argument("--folder", type=Path, help=f"has {MODEL} and {TOKENIZER}, so nothing is downloaded")
    arguments = parser.parse_args()
    sentences = [line for line in arguments.text.read_text(encoding="utf-8").splitlines() if line.strip()]
    if not sentences:
        parser.error(f"{arguments.text} has no sentences")

    folder = arguments.folder or Path(snapshot_download(REPOSITORY, allow_patterns=[MODEL, TOKENIZER]))
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    session = weebill.Session(folder / MODEL)
    query, *vectors = (embed(session, tokenizer, sentence) for sentence in (arguments.query, *sentences))
    cosines = np.array(vectors) @ query
    for index in np.argsort(-cosines)[:5]:
        print(f"{cosines[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
