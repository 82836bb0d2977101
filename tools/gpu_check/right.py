"""The call `right`: plans for an H100 must give the CPU's bytes on CUDA."""

import hashlib
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from . import models, sanitizer
from .cer import BOOTSTRAPS, LARGE_WORKLOADS, SMALL_WORKLOADS, VARIANTS, Variants, different, variant_flags
from .kit import FOR_H100, Kit
from .step import Json, Status, Step, Stop

LOLA = "lola-mnist"
# Of the first ten digits of MNIST's test set.
LABELS = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
MOST_GPUS = 8

# Eight random plans take each ring from 2^10 to 2^17 once.
# The plans for an H100 have none, but `cer tune` may choose it.
WITH_CACHE_BATCHING = "--machine=rtx5090"
SELF_TEST_FLAGS = {"kernels": [], "random": ["--log-n=17", "--plans=8"], "collectives": []}
SMALL_SELF_TEST_FLAGS = {
    "kernels": ["--log-n=11"],
    "random": ["--log-n=11", "--plans=2"],
    "collectives": [],
}


def steps(kit: Kit) -> list[Step]:
    bench = Bench(kit)
    # The first workload is a bootstrap, unless the kit is small.
    first, *others = SMALL_WORKLOADS if kit.small else (*BOOTSTRAPS, *LARGE_WORKLOADS, *SMALL_WORKLOADS)
    # The emulator compiles every kernel again for each set, and `tuned` tries the variants one by one as well.
    each: Mapping[str, Variants] = {} if kit.small else {variant: (variant,) for variant in VARIANTS}
    together = {"all": kit.host.variants()}
    deep_models = [] if kit.small else models.names(deep=True)

    def self_tests(case: str, sets: Mapping[str, Variants]) -> list[Step]:
        return [Step(f"variant/{name}/{case}", 90, partial(self_test, kit, case, sets[name])) for name in sets]

    def benches(sets: Mapping[str, Variants]) -> list[Step]:
        return [Step(f"variant/{name}/{first}", 90, partial(bench.compare, first, sets[name])) for name in sets]

    return [
        Step("self-test/kernels", 90, partial(self_test, kit, "kernels")),
        Step("lola-digits", 45, partial(lola_digits, kit)),
        Step(f"bench/{first}", 120, partial(bench.compare, first)),
        Step("self-test/random", 90, partial(self_test, kit, "random")),
        Step("self-test/collectives", 45, partial(self_test, kit, "collectives")),
        *(Step(f"model/{name}", 45, partial(compare_model, kit, name, 1)) for name in models.names()),
        *(Step(f"bench/{name}", 90, partial(bench.compare, name)) for name in others),
        *self_tests("kernels", {**each, **together}),
        *benches(together),
        *split_models(kit),
        *sanitizer.steps(kit),
        *(Step(f"model/{name}", 180, partial(compare_model, kit, name, 1)) for name in deep_models),
        # These matter most where the variants failed together, so they yield to the deadline first.
        *self_tests("random", together),
        *benches(each),
        Step(f"cache-batching/{first}", 120, partial(bench.compare, first, machine=WITH_CACHE_BATCHING)),
    ]


def split_models(kit: Kit) -> list[Step]:
    gpus = min(kit.host.gpus(), MOST_GPUS)
    return [
        Step(f"split/{name}/{count}", 60, partial(compare_model, kit, name, count))
        for count in (sorted({2, gpus}) if gpus > 1 else [])
        for name in ([LOLA] if kit.small else models.names())
    ]


def self_test(kit: Kit, case: str, variants: Variants = ()) -> Json:
    kit.host.require_variants(variants)
    if case == "collectives":
        kit.host.require_nccl()
    flags = SMALL_SELF_TEST_FLAGS if kit.small else SELF_TEST_FLAGS
    return kit.cer.self_test(case, *flags[case], *variant_flags(variants))


def lola_digits(kit: Kit) -> Json:
    """The README's command, on CUDA."""
    lola = models.described(LOLA)
    flags = [*lola.secret_inputs, *kit.model_ring(), FOR_H100, "--device=cuda", f"--limit={len(LABELS)}"]
    result = kit.cer.call("try", lola.program, *flags, folder=lola.folder)
    (samples,) = result["outputs"].values()
    labels = [scores.index(max(scores)) for scores in samples]
    if labels != LABELS:
        raise Stop(Status.WRONG, f"it reads the digits {LABELS} as {labels}")
    return {"labels": labels, "max_error": result["max_error"]}


def compare_model(kit: Kit, name: str, gpus: int) -> Json:
    """One query goes to both devices. It has two samples, since a second run meets what the first left in memory."""
    if gpus > 1:
        kit.host.require_nccl()
    model = models.described(name)
    call = partial(kit.cer.call, folder=model.folder)
    insecure = ["--insecure-test-ring"] if kit.small else []
    digests = {}
    with tempfile.TemporaryDirectory(prefix="cer-gpu-check-") as temporary:
        bundle = Path(temporary, "bundle")
        keys = Path(temporary, "keys")
        query = Path(temporary, "query.ct")
        call("compile", model.program, FOR_H100, *kit.model_ring(), f"--gpus={gpus}", "-o", bundle)
        call("keygen", bundle, *insecure, "-o", keys)
        call("encrypt", bundle, *insecure, "--key", keys / "public.key", *model.secret_inputs, "--limit=2", "-o", query)
        for device in ("cuda", "cpu"):
            result = Path(temporary, f"{device}.ct")
            flags = [*model.public_inputs, f"--device={device}"]
            call("run", bundle, "--keys", keys / "eval.keys", query, *flags, "-o", result)
            digests[device] = hashlib.sha256(result.read_bytes()).hexdigest()[:32]
    return agreed(**digests)


class Bench:
    """No variant changes a byte, so the CPU runs each workload once for each machine, on the plain plan."""

    def __init__(self, kit: Kit) -> None:
        self.kit = kit
        self.cpu_digests: dict[tuple[str, str], str] = {}

    def compare(self, workload: str, variants: Variants = (), machine: str = FOR_H100) -> Json:
        self.kit.host.require_variants(variants)
        cuda = self.digest(workload, "cuda", machine, *variant_flags(variants))
        if (workload, machine) not in self.cpu_digests:
            self.cpu_digests[workload, machine] = self.digest(workload, "cpu", machine)
        return agreed(self.cpu_digests[workload, machine], cuda)

    def digest(self, workload: str, device: str, *flags: str) -> str:
        result = self.kit.cer.call("bench", workload, f"--device={device}", "--seed=1", "--repeat=1", *flags)
        return str(result["digest"])


def agreed(cpu: str, cuda: str) -> Json:
    if cpu != cuda:
        raise different(cpu, cuda)
    return {"digests": {"cpu": cpu, "cuda": cuda}}
