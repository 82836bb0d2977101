#!/usr/bin/env python3
"""Fetches DistilBERT for SST-2, and does the client's part for the sentences of SST-2: tokenises and embeds them."""

import argparse
import csv
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# Loaded by name, so that checking this file's types does not need them installed.
hub, tokenizers = import_module("huggingface_hub"), import_module("tokenizers")
safetensors = import_module("safetensors.numpy")

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# DistilBERT has the vocabulary of the model that it was distilled from.
TEACHER = "google-bert/bert-base-uncased"
TOKENS = 64
SAMPLES = 512


def read_sentences(path: Path) -> list[tuple[str, int]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(row["sentence"], int(row["label"])) for row in rows]


def embed(ids: NDArray[np.int64], weights: dict[str, NDArray[np.float32]]) -> NDArray[np.float32]:
    word, place, gain, bias = (
        weights[f"distilbert.embeddings.{name}"]
        for name in ("word_embeddings.weight", "position_embeddings.weight", "LayerNorm.weight", "LayerNorm.bias")
    )
    x = word[ids] + place[:TOKENS]
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
    return np.asarray(normal * gain + bias, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="the folder that has train.tsv and dev.tsv")
    parser.add_argument("folder", type=Path, help="where to write model.safetensors, calibration.npz and dev.npz")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    checkpoint = shutil.copyfile(hub.hf_hub_download(MODEL, "model.safetensors"), options.folder / "model.safetensors")
    weights = safetensors.load_file(checkpoint)
    tokeniser = tokenizers.Tokenizer.from_file(hub.hf_hub_download(TEACHER, "tokenizer.json")).compile()
    lengthwise = {"padding": tokenizers.Padding(length=TOKENS), "truncation": tokenizers.Truncation(TOKENS)}

    # Most training phrases are a few words, and real inputs are sentences. So each is drawn as often as it is long.
    phrases = read_sentences(options.sst2 / "train.tsv")
    lengths = np.array([len(text) for text, _ in phrases])
    drawn = np.random.default_rng(0).choice(len(phrases), SAMPLES, replace=False, p=lengths / lengths.sum())
    parts = {"calibration.npz": [phrases[at] for at in drawn], "dev.npz": read_sentences(options.sst2 / "dev.tsv")}
    for name, rows in parts.items():
        encoded = tokeniser.encode_batch([text for text, _ in rows], **lengthwise)
        np.savez(
            options.folder / name,
            tokens=embed(np.array([own.ids for own in encoded]), weights),
            mask=np.array([own.attention_mask for own in encoded], np.float32),
            labels=np.array([label for _, label in rows]),
        )


if __name__ == "__main__":
    main()
