from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, Self, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    "command",
    "connect",
]

_Path: TypeAlias = str | PathLike[str]
_Bytes: TypeAlias = bytes | bytearray | memoryview
_Settings: TypeAlias = Mapping[str, float | str | PathLike[str]]
_Outputs: TypeAlias = dict[str, NDArray[np.float64]]

class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...

__version__: str

def command(arguments: Sequence[str]) -> int: ...

class Error(Exception): ...

class _Flagged(TypedDict):
    output: str
    sample: int | None
    places: list[str]
    reason: str

class BrokenPromiseError(Error):
    outputs: _Outputs
    flagged: list[_Flagged]

@final
class Program:
    @staticmethod
    def from_source(source: str, *, set: _Settings | None = None) -> Program: ...
    @staticmethod
    def from_file(path: _Path, *, set: _Settings | None = None) -> Program: ...
    @staticmethod
    def from_onnx(
        model: _Path | _Bytes | _Message,
        *,
        range: tuple[float, float] | Mapping[str, tuple[float, float]] | None = None,
        samples: ArrayLike | Mapping[str, ArrayLike] | None = None,
        margin: float | None = None,
        within: float | None = None,
        axes: Mapping[str, int] | None = None,
        label: bool = True,
        client_embeds: bool = False,
        set: _Settings | None = None,
    ) -> Program: ...
    @staticmethod
    def from_sklearn(
        pipeline: object,
        samples: ArrayLike,
        *,
        margin: float | None = None,
        within: float | None = None,
        label: bool = True,
        set: _Settings | None = None,
    ) -> Program: ...
    def general(
        self, *, depth: int | None = None, bootstrap: bool = False, insecure_test_ring: bool = False
    ) -> Client: ...
    def compile(
        self,
        *,
        batch: int | None = None,
        max_keys: int | None = None,
        calibrate: Mapping[str, ArrayLike] | None = None,
        compatible: Client | None = None,
        machine: str = "cpu",
        gpus: int = 1,
        log_n: int | None = None,
        clear_unused_slots: bool = True,
        insecure_test_ring: bool = False,
    ) -> Bundle: ...
    def eval(self, /, **inputs: ArrayLike) -> _Outputs: ...

@final
class Bundle:
    @staticmethod
    def load(folder: _Path) -> Bundle: ...
    def save(self, folder: _Path) -> None: ...
    @property
    def client(self) -> Client: ...
    @property
    def predicted_errors(self) -> dict[str, float]: ...

@final
class Client:
    @staticmethod
    def load(path: _Path, *, insecure_test_ring: bool = False) -> Client: ...
    @staticmethod
    def from_bytes(data: _Bytes, *, insecure_test_ring: bool = False) -> Client: ...
    def to_bytes(self) -> bytes: ...
    def save(self, path: _Path) -> None: ...
    @property
    def secret_inputs(self) -> dict[str, tuple[int, ...]]: ...
    @property
    def public_inputs(self) -> dict[str, tuple[int, ...]]: ...
    @property
    def outputs(self) -> dict[str, tuple[int, ...]]: ...
    def keygen(self, folder: _Path | None = None) -> Keys: ...
    def encrypt(
        self, key: PublicKey | SecretKey, table: ArrayLike | None = None, /, **inputs: ArrayLike
    ) -> Encrypted: ...
    def decrypt(
        self, key: SecretKey, result: Encrypted, *, flood: int | None = None, keep_flagged: bool = False
    ) -> _Outputs: ...

@final
class Server:
    def __new__(
        cls,
        bundle: Bundle,
        keys: EvalKeys,
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        threads: int | None = None,
    ) -> Self: ...
    @property
    def device(self) -> Literal["cpu", "cuda"]: ...
    def run(self, /, *queries: Encrypted, **inputs: ArrayLike | tuple[Encrypted, str]) -> Encrypted: ...

@final
class Remote:
    @property
    def client(self) -> Client: ...
    @property
    def secret_key(self) -> SecretKey: ...
    def query(self, table: ArrayLike | None = None, /, **inputs: ArrayLike) -> _Outputs: ...
    def run(self, table: ArrayLike | None = None, /, **inputs: ArrayLike) -> Encrypted: ...

def connect(
    url: str, keys: _Path, *, token: str | None = None, patience: float = 300.0, insecure_test_ring: bool = False
) -> Remote: ...

@final
class Keys:
    @staticmethod
    def load(folder: _Path) -> Keys: ...
    def save(self, folder: _Path) -> None: ...
    @property
    def secret(self) -> SecretKey: ...
    @property
    def public(self) -> PublicKey: ...
    @property
    def eval(self) -> EvalKeys: ...

@final
class SecretKey:
    @staticmethod
    def from_bytes(data: _Bytes) -> SecretKey: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def load(path: _Path) -> SecretKey: ...
    def save(self, path: _Path) -> None: ...

@final
class PublicKey:
    @staticmethod
    def from_bytes(data: _Bytes) -> PublicKey: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def load(path: _Path) -> PublicKey: ...
    def save(self, path: _Path) -> None: ...

@final
class EvalKeys:
    @staticmethod
    def from_bytes(data: _Bytes) -> EvalKeys: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def load(path: _Path) -> EvalKeys: ...
    def save(self, path: _Path) -> None: ...

@final
class Encrypted:
    @staticmethod
    def from_bytes(data: _Bytes) -> Encrypted: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def load(path: _Path) -> Encrypted: ...
    def save(self, path: _Path) -> None: ...

@final
class Context:
    def __new__(
        cls,
        slots: int,
        levels: int,
        bound: float,
        *,
        precision: int | None = None,
        rotations: Sequence[int] | None = None,
        bootstrap: bool = False,
        insecure_test_ring: bool = False,
    ) -> Self: ...
    @staticmethod
    def from_bytes(data: _Bytes, *, insecure_test_ring: bool = False) -> Context: ...
    def to_bytes(self) -> bytes: ...
    @property
    def slots(self) -> int: ...
    @property
    def levels(self) -> int: ...
    @property
    def bound(self) -> float: ...
    def keygen(self, folder: _Path | None = None) -> Keys: ...
    def encrypt(self, key: PublicKey | SecretKey, values: ArrayLike) -> Ciphertext: ...
    def decrypt(self, key: SecretKey, ciphertext: Ciphertext) -> NDArray[Any]: ...

@final
class Ciphertext:
    @staticmethod
    def from_bytes(context: Context, data: _Bytes) -> Ciphertext: ...
    def to_bytes(self) -> bytes: ...
    @property
    def levels(self) -> int: ...
    @property
    def is_real(self) -> bool: ...
    @property
    def bound(self) -> float: ...
    def assume(self, bound: float) -> Ciphertext: ...

@final
class Evaluator:
    def __new__(
        cls,
        context: Context,
        keys: EvalKeys,
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        threads: int | None = None,
    ) -> Self: ...
    @property
    def device(self) -> Literal["cpu", "cuda"]: ...
    def add(self, x: Ciphertext, y: Ciphertext | ArrayLike) -> Ciphertext: ...
    def subtract(self, x: Ciphertext, y: Ciphertext | ArrayLike) -> Ciphertext: ...
    def multiply(self, x: Ciphertext, y: Ciphertext | ArrayLike) -> Ciphertext: ...
    def negate(self, x: Ciphertext) -> Ciphertext: ...
    def rotate(self, x: Ciphertext, steps: int) -> Ciphertext: ...
    def conjugate(self, x: Ciphertext) -> Ciphertext: ...
    def bootstrap(self, x: Ciphertext) -> Ciphertext: ...
