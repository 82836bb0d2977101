#!/usr/bin/env python3
"""Trains the network of lola.cer, and writes weights.npz and digits.npz."""

import argparse
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float32]
Weights = dict[str, Array]

MAPS, KERNEL, STRIDE, HIDDEN, CLASSES = 5, 5, 2, 32, 10
PIXELS = 12 * 12
BATCH = 100
SAMPLE_DIGITS = 100


def patches(images: NDArray[np.uint8]) -> Array:
    """What the convolution sees, scaled to 0 .. 1: [image, kernel tap, output pixel]."""
    windows = sliding_window_view(images, (KERNEL, KERNEL), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    taps = windows.transpose(0, 3, 4, 1, 2).reshape(len(images), KERNEL * KERNEL, PIXELS)
    return taps.astype(np.float32) / np.float32(255)


def initial_weights(rng: np.random.Generator) -> Weights:
    weights: Weights = {}
    for name, rows, columns in [("conv", MAPS, KERNEL**2), ("hidden", HIDDEN, MAPS * PIXELS), ("out", CLASSES, HIDDEN)]:
        weights[f"{name}.weight"] = rng.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(rows, np.float32)
    return weights


def forward(w: Weights, x: Array) -> tuple[Array, Array, Array]:
    """The values that enter the two squares, and the scores."""
    maps = (w["conv.weight"] @ x + w["conv.bias"][:, None]).reshape(len(x), -1)
    hidden = (maps * maps) @ w["hidden.weight"].T + w["hidden.bias"]
    return maps, hidden, (hidden * hidden) @ w["out.weight"].T + w["out.bias"]


def loss_gradient(w: Weights, x: Array, labels: NDArray[np.uint8]) -> Weights:
    """The gradient of the mean cross-entropy."""
    maps, hidden, scores = forward(w, x)
    d_scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    d_scores /= d_scores.sum(axis=1, keepdims=True)
    d_scores[np.arange(len(x)), labels] -= 1
    d_scores /= len(x)
    d_hidden = 2 * hidden * (d_scores @ w["out.weight"])
    d_maps = (2 * maps * (d_hidden @ w["hidden.weight"])).reshape(len(x), MAPS, PIXELS)
    return {
        "conv.weight": (d_maps @ x.transpose(0, 2, 1)).sum(axis=0),
        "conv.bias": d_maps.sum(axis=(0, 2)),
        "hidden.weight": d_hidden.T @ (maps * maps),
        "hidden.bias": d_hidden.sum(axis=0),
        "out.weight": d_scores.T @ (hidden * hidden),
        "out.bias": d_scores.sum(axis=0),
    }


def reach(weight: Array, bias: Array, top: Array) -> tuple[Array, Array]:
    """For inputs in 0 .. top: each row's largest magnitude, and the sign of the end that has it."""
    centre = weight @ top / 2 + bias
    return (np.abs(centre) + np.abs(weight) @ top / 2).astype(np.float32), np.sign(centre)


def bound_gradient(w: Weights) -> Weights:
    """The gradient of the logarithm of the scores' interval bound.

    The compiler proves `within` for the worst image, so a smaller bound means fewer bits of modulus.
    """
    layers = []
    top: Array = np.ones(KERNEL**2, np.float32)
    for name, copies in [("conv", PIXELS), ("hidden", 1), ("out", 1)]:
        largest, side = reach(w[f"{name}.weight"], w[f"{name}.bias"], top)
        layers.append((name, top, largest, side))
        top = np.repeat(largest * largest, copies)

    gradient: Weights = {}
    d_top: Array = np.full_like(top, 0.5 / top.sum())
    for name, top, largest, side in reversed(layers):
        d_largest = 2 * largest * d_top.reshape(len(largest), -1).sum(axis=1)
        weight = w[f"{name}.weight"]
        gradient[f"{name}.weight"] = d_largest[:, None] * (side[:, None] + np.sign(weight)) * top / 2
        gradient[f"{name}.bias"] = d_largest * side
        d_top = d_largest @ (side[:, None] * weight + np.abs(weight)) / 2
    return gradient


def train(images: NDArray[np.uint8], labels: NDArray[np.uint8], epochs: int, penalty: float) -> Weights:
    """Adam with a cosine schedule. Half of the batches are shifted by up to a pixel."""
    rng = np.random.default_rng(0)
    w = initial_weights(rng)
    mean = {name: np.zeros_like(value) for name, value in w.items()}
    power = {name: np.zeros_like(value) for name, value in w.items()}
    batches = [batch for _ in range(epochs) for batch in rng.permutation(len(images)).reshape(-1, BATCH)]
    for step, batch in enumerate(batches, 1):
        down, right = rng.integers(-1, 2, 2) * (step % 2)
        loss = loss_gradient(w, patches(np.roll(images[batch], (down, right), (1, 2))), labels[batch])
        bound = bound_gradient(w)
        rate = float(2e-3 * (1 + np.cos(np.pi * step / len(batches))) * min(1, step / 500))
        for name in w:
            gradient = loss[name] + penalty * bound[name]
            mean[name] += 0.1 * (gradient - mean[name])
            power[name] += 0.01 * (gradient * gradient - power[name])
            w[name] -= rate * mean[name] / (np.sqrt(power[name]) + 1e-8)
    return w


def balance(w: Weights) -> None:
    """Scales each unit so that what enters a square stays in -1 .. 1. The scores do not change."""
    top: Array = np.ones(KERNEL**2, np.float32)
    for name, after, copies in [("conv", "hidden", PIXELS), ("hidden", "out", 1)]:
        largest, _ = reach(w[f"{name}.weight"], w[f"{name}.bias"], top)
        w[f"{name}.weight"] /= largest[:, None]
        w[f"{name}.bias"] /= largest
        w[f"{after}.weight"] *= np.repeat(largest * largest, copies)
        top = np.ones(len(largest) * copies, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="a folder with train.npz and test.npz, each of `images` and `labels`")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="where to write the two files")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--penalty", type=float, default=0.03, help="the weight of the interval bound in the loss")
    args = parser.parse_args()

    training, test = np.load(args.mnist / "train.npz"), np.load(args.mnist / "test.npz")
    w = train(training["images"], training["labels"], args.epochs, args.penalty)
    balance(w)

    images, labels = test["images"], test["labels"]
    scores = forward(w, patches(images))[2]
    ranked = np.sort(scores[:SAMPLE_DIGITS], axis=1)
    right = scores.argmax(axis=1) == labels
    print(f"accuracy: {right.mean():.2%}, and {right[:SAMPLE_DIGITS].sum()} of the first {SAMPLE_DIGITS}")
    print(f"smallest lead among those: {(ranked[:, -1] - ranked[:, -2]).min():.3f}")
    print(f"interval bound: {reach(w['out.weight'], w['out.bias'], np.ones(HIDDEN, np.float32))[0].max():.0f}")

    w["conv.weight"] = w["conv.weight"].reshape(MAPS, 1, KERNEL, KERNEL)
    np.savez(args.out / "weights.npz", allow_pickle=False, **w)
    np.savez_compressed(args.out / "digits.npz", images=images[:SAMPLE_DIGITS], labels=labels[:SAMPLE_DIGITS])


if __name__ == "__main__":
    main()
