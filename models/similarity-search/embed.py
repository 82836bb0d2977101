#!/usr/bin/env python3
"""Embeds each line of a text with all-MiniLM-L6-v2, as a row of length 1."""

import argparse
from importlib import import_module
from pathlib import Path

import numpy as np

# Loaded by name, so that checking this file's types does not need them installed.
torch, transformers = import_module("torch"), import_module("transformers")

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LINES_AT_ONCE = 64
# The model was trained on no longer texts.
MOST_TOKENS = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8 text with a sentence on each line; blank lines are passed over")
    parser.add_argument("rows", type=Path, help="the .npy file to write")
    options = parser.parse_args()
    lines = [line for line in options.text.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if not lines:
        parser.error(f"{options.text} has no sentence")

    tokeniser = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)
    rows = []
    for first in range(0, len(lines), LINES_AT_ONCE):
        some = lines[first : first + LINES_AT_ONCE]
        tokens = tokeniser(some, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        with torch.no_grad():
            states = model(**tokens).last_hidden_state
        rows.append(torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1)).numpy())
    np.save(options.rows, np.concatenate(rows).astype(np.float16))


if __name__ == "__main__":
    main()
