"""The models whose data are in the repository."""

import json
from dataclasses import dataclass
from pathlib import Path

from .kit import MODELS


@dataclass(frozen=True)
class Model:
    # The program and the data are relative to this folder.
    folder: Path
    program: str
    # Flags of `cer`.
    secret_inputs: list[str]
    public_inputs: list[str]
    is_deep: bool


def described(name: str) -> Model:
    description = json.loads((MODELS / name / "model.json").read_text())

    def flags(kind: str) -> list[str]:
        return [f"--input={input}={data}" for input, data in description.get(kind, {}).items()]

    is_deep = description.get("deep", False)
    return Model(MODELS / name, description["program"], flags("inputs"), flags("public"), is_deep)


def names(deep: bool = False) -> list[str]:
    """A model whose data are elsewhere has no description. A deep one takes gigabytes of keys."""
    every = sorted(description.parent.name for description in MODELS.glob("*/model.json"))
    return [name for name in every if described(name).is_deep == deep]
