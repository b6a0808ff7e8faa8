"""Clips a second on accelerators."""

import dataclasses
from functools import partial

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import sva_jax as sva
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload
from benchmarks.timing import Runner, race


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
