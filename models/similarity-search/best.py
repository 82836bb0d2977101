#!/usr/bin/env python3
"""Prints the sentences with the highest scores, for each query."""

import argparse
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path, help="the .json file that `cer decrypt` wrote")
    parser.add_argument("text", type=Path, help="the text that the table was made from")
    parser.add_argument("--count", type=int, default=3, help="of sentences for each query")
    options = parser.parse_args()
    lines = [line for line in options.text.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    scores = json.loads(options.scores.read_text(encoding="utf-8"))["scores"]
    for number, own in enumerate(scores if isinstance(scores[0], list) else [scores]):
        if len(own) < len(lines):
            parser.error(f"{options.text} has {len(lines)} sentences, and there are only {len(own)} scores")
        for score, line in sorted(zip(own, lines, strict=False), reverse=True)[: options.count]:
            print(f"query {number}  {score:.3f}  {line}")


if __name__ == "__main__":
    main()
