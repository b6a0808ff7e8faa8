"""Measurements that need no PyTorch. Each function returns the rows of one table."""

import dataclasses
from functools import partial

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import sva_jax as sva
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload, seeded_model
from benchmarks.timing import Runner, race


def gains(load: Workload, rounds: int) -> list[Row]:
    """The input gradient without jit, and without the fast forms. Keep the clips small."""

    def gradient(model: sva.Classifier, clips: jax.Array) -> jax.Array:
        return jax.grad(lambda clips: model.apply_fn(model.params, clips)[:, 0].sum())(clips)

    plain = seeded_model(load.name, plain=True)
    runners = {
        "ours": partial(jax.jit(gradient), load.model),
        "without jit": partial(gradient, load.model),
        "plain": partial(jax.jit(gradient), plain),
    }
    runners = {name: Runner(partial(work, load.clips)) for name, work in runners.items()}
    return [{"load": str(load), **race(runners, rounds)}]


def throughput(load: Workload, batches: list[int], rounds: int) -> list[Row]:
    """`mog+pgd` by batch size on each device, and by number of devices."""
    rows, devices = [], jax.local_devices()
    for count in sorted({1, len(devices)}):
        mesh = jax.make_mesh((count,), ("clips",), (AxisType.Auto,), devices=devices[:count])
        for batch in batches:
            spread = dataclasses.replace(load, batch=batch * count)
            clips = jax.device_put(spread.clips, NamedSharding(mesh, PartitionSpec("clips")))
            inputs = load.model, clips, spread.labels, jax.random.key(0)
            attack = partial(sva.search_and_attack, *inputs, num_frames=8, method="mog+pgd")
            seconds = race({"ours": Runner(attack)}, rounds)["ours"]["median"]
            row = {"load": str(load), "devices": count, "batch": spread.batch}
            rows.append({**row, "clips_per_second": spread.batch / seconds})
    return rows


def footprint(load: Workload, method: str, count: int) -> list[Row]:
    """Compiles without running, and asks XLA for the memory that the program will take."""
    jax.clear_caches()
    compiled, seconds = load.compile(method, count)
    memory = compiled.memory_analysis()
    total = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return [
        {"load": str(load), "work": f"{method}, N = {count}", "compile": seconds, "bytes": total}
    ]
