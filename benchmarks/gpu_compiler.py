"""What XLA plans for a GPU, without the card: python -m benchmarks.gpu_compiler TARGET

TARGET is XLA's description of the card, in protobuf text. It needs jax[cuda13]. These are the
compiler's figures, never timings.
"""

import argparse
import re
import time
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import sva_jax as sva
from sva_jax.engine import chunks
from sva_jax.engine.views import AS_WRITTEN
from sva_jax.models.zoo import ZOO
from sva_jax.reporting.tables import markdown_table

_WORKS = "gradient", "mog+pgd", "fri+pgd", "auto"
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z\-]+)\((.*?)\)(?:, |$)")
_ARRAY = re.compile(r"(?:[a-z]+(\d+)|pred)\[([\d,]*)\]")
_KERNELS = "fusion", "custom-call", "copy", "sort"


def traffic(program: str) -> list[tuple[str, bool, int]]:
    """Each kernel's name, whether it multiplies matrices, and its operands' and results' bytes."""
    fused, sizes, kernels = set(re.findall(r"calls=%([\w.\-]+)", program)), {}, []
    for computation in program.split("\n}\n"):
        if fused & set(re.findall(r"^%(\S+) \(", computation, re.MULTILINE)):
            continue
        for found in filter(None, map(_INSTRUCTION.match, computation.splitlines())):
            name, result, operation, operands = found.groups()
            arrays = [
                int(bits or 8) // 8 * prod(map(int, filter(None, shape.split(","))))
                for bits, shape in _ARRAY.findall(result)
            ]
            is_call = operation == "custom-call"
            sizes[name] = sum(arrays[:1] if is_call else arrays)  # the second is its workspace
            if operation in _KERNELS:
                read = sum(sizes.get(one, 0) for one in re.findall(r"%([^\s,]+)", operands))
                is_product = is_call or bool(re.search("gemm|calls=%conv_", found.string))
                kernels.append((name, is_product, sizes[name] + read))
    return kernels


def compile_for(device: Any, model: sva.Classifier, work: str, batch: int) -> Any:
    def placed(x: Any) -> jax.ShapeDtypeStruct:
        on_device = jax.sharding.make_single_device_sharding(device)
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=on_device)

    attack = partial(sva.search_and_attack, num_frames=2, method=work)
    clips = jax.ShapeDtypeStruct((batch, *model.spec.shape), np.uint8)
    inputs = jax.tree.map(placed, (model, clips, np.zeros(batch, np.int32), jax.random.key(0)))
    lowered = jax.jit(sva.mog_scores if work == "gradient" else attack).lower(*inputs)
    return lowered.compile({"xla_gpu_autotune_level": 0})


def row(device: Any, name: str, work: str, batch: int | None, memory: float) -> list[str]:
    model, start = sva.load_model(name, "random"), time.process_time()
    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.object(chunks, "_accelerator_memory", lambda: int(0.75 * memory)),
    ):
        one = jax.ShapeDtypeStruct((1, *model.spec.shape), np.uint8)
        batch = batch or int(memory / AS_WRITTEN.gradient_bytes(model, one))
        compiled = compile_for(device, model, work, batch)
    seconds, kernels = time.process_time() - start, traffic(compiled.as_text())
    moved = (sum(size for _, kind, size in kernels if kind == wanted) for wanted in (True, False))
    plan = compiled.memory_analysis()
    used = plan.temp_size_in_bytes + plan.argument_size_in_bytes + plan.output_size_in_bytes
    sizes = (f"{size / 1e9:.1f}" for size in (*moved, used))
    counts = map(str, (batch, len(kernels)))
    return [name, work, *counts, *sizes, f"{used / memory:.0%}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--models", nargs="+", choices=ZOO, default=[*ZOO])
    parser.add_argument("--works", nargs="+", default=_WORKS, help="gradient, or methods at N = 2")
    parser.add_argument("--batch", type=int, help="by default, more clips than run at once")
    parser.add_argument("--gigabytes", type=float, default=80, help="the card's memory")
    options = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    target = {"target_config": options.target.read_text(), "topology": "1x1x1"}
    (device,) = topologies.get_topology_desc("card", "cuda", **target).devices
    moved = "GB moved by products", "GB moved by the rest"
    rows = [["Model", "Work", "Clips", "Kernels", *moved, "GB held", "Of the card", "Compiling, s"]]
    for name in options.models:
        for work in options.works:
            rows.append(row(device, name, work, options.batch, options.gigabytes * 1e9))
            print(*rows[-1], flush=True)
    print(markdown_table(rows, text_columns=2))


if __name__ == "__main__":
    main()
