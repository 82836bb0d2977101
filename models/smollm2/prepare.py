#!/usr/bin/env python3
"""Fetches SmolLM2-135M-Instruct, and does the client's part for a text: cuts it into prompts, and embeds them."""

import argparse
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np

# Loaded by name, so that checking this file's types does not need them installed. The last teaches NumPy bfloat16.
hub, tokenizers = import_module("huggingface_hub"), import_module("tokenizers")
safetensors, _ = import_module("safetensors"), import_module("ml_dtypes")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each prompt begins with this token, as the model expects.
START = "<|im_start|>"
TOKENS = 16
TESTS = 20
SAMPLES = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="some 4,000 words of UTF-8 text, or more")
    parser.add_argument("folder", type=Path, help="where to write model.safetensors, calibration.npz and test.npz")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    tokeniser = tokenizers.Tokenizer.from_file(hub.hf_hub_download(MODEL, "tokenizer.json")).compile()
    ids = np.array(tokeniser.encode(" ".join(options.text.read_text(encoding="utf-8-sig").split())).ids)
    wanted = (TOKENS - 1) * (TESTS + SAMPLES)
    if len(ids) < wanted:
        parser.error(f"{options.text} has {len(ids)} tokens, and {wanted} are needed")
    passages = np.random.default_rng(0).permutation(ids[: len(ids) - len(ids) % (TOKENS - 1)].reshape(-1, TOKENS - 1))
    prompts = np.insert(passages, 0, tokeniser.token_to_id(START), axis=1)

    checkpoint = shutil.copyfile(hub.hf_hub_download(MODEL, "model.safetensors"), options.folder / "model.safetensors")
    with safetensors.safe_open(checkpoint, "numpy") as weights:
        embeddings = weights.get_tensor("model.embed_tokens.weight").astype(np.float32)
    for name, part in {"test.npz": prompts[:TESTS], "calibration.npz": prompts[TESTS:][:SAMPLES]}.items():
        np.savez(options.folder / name, tokens=embeddings[part], ids=part)


if __name__ == "__main__":
    main()
