"""Computes on encrypted data: compiles tensor programs and ONNX models to CKKS, and runs them.

>>> import cer
>>> bundle = cer.Program.from_source("input x: secret[2] in 0 .. 4\\noutput y = x @ x").compile()
>>> keys = bundle.client.keygen()
>>> result = cer.Server(bundle, keys.eval).run(bundle.client.encrypt(keys.public, x=[3, 4]))
>>> round(float(bundle.client.decrypt(keys.secret, result)["y"]), 2)
25.0

`connect` asks a running `cer serve`. `Context` and `Evaluator` have single operations on ciphertexts, with no program.
"""

from cer._native import (
    BrokenPromiseError,
    Bundle,
    Ciphertext,
    Client,
    Context,
    Encrypted,
    Error,
    EvalKeys,
    Evaluator,
    Keys,
    Program,
    PublicKey,
    Remote,
    SecretKey,
    Server,
    __version__,
    connect,
)

__all__ = [
    "BrokenPromiseError",
    "Bundle",
    "Ciphertext",
    "Client",
    "Context",
    "Encrypted",
    "Error",
    "EvalKeys",
    "Evaluator",
    "Keys",
    "Program",
    "PublicKey",
    "Remote",
    "SecretKey",
    "Server",
    "__version__",
    "connect",
]
