"""Run by tests in processes of their own, which have several devices or hosts."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import chex
import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from sva_jax.runs.store import Store

GRID = {"methods": ["mog+pgd", "random+fgsm"], "frames": [1, 2], "eps": "8/255", "batch_size": 1}
TRAINING = {"model": "demo", "data": {"kind": "motions", "count": 8}, "batch_size": 4}


def sharded_arrays():
    from tests import toys

    spec = sva.ClipSpec(num_frames=16, resize=8, crop=8)
    cases = [
        (toys.perceptron(), toys.clips(batch=16)),
        (sva.load_model("demo"), draw_motions(spec, 8)[0]),
    ]
    for (model, clips), kind in zip(cases, (AxisType.Explicit, AxisType.Auto), strict=True):
        split = NamedSharding(jax.make_mesh((8,), ("clips",), (kind,)), PartitionSpec("clips"))
        spread, labels = jax.device_put(clips, split), model(clips).argmax(-1)

        def attack(model, clips, labels):
            return sva.search_and_attack(
                model, clips, labels, toys.KEY, num_frames=2, method="fri+fgsm"
            )

        expected, result = attack(model, clips, labels), attack(model, spread, labels)
        assert result.adversarial.sharding.is_equivalent_to(split, 5)
        assert (result.frames == jax.device_get(expected.frames)).all()
        chex.assert_trees_all_close(*jax.device_get((result.logits, expected.logits)), atol=1e-2)
        program = (
            jax.jit(attack).lower(model, spread, jax.device_put(labels, split)).compile().as_text()
        )
        assert not re.search("all-gather|all-reduce|all-to-all|collective-permute", program)


def evaluate(videos, out, kill_after="inf", coordinator=None, host=None):
    if coordinator:
        jax.distributed.initialize(
            coordinator,
            2,
            int(host),
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate",
        )
    from tests import toys

    def maybe_die(finished, total):
        if finished >= float(kill_after):
            os.kill(os.getpid(), signal.SIGKILL)

    models = {"toy": toys.reads_videos(toys.perceptron())}
    sva.evaluate(out=out, data=Path(videos), classifiers=models, on_progress=maybe_die, **GRID)


def model():
    """A factory for the command, which goes wrong as $MISHAP says."""
    from tests import toys

    mishap, toy = os.environ.get("MISHAP"), toys.reads_videos(toys.perceptron())
    if mishap == "fails":
        raise ValueError("Its weights are gone.")
    if mishap == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if mishap == "is late":
        time.sleep(35)  # JAX's collectives give up after 30
    if mishap == "is terminated":
        append = Store.append

        def append_and_stop(store, kind, entries):
            append(store, kind, entries)
            if kind == "records":
                os.kill(os.getpid(), signal.SIGTERM)

        Store.append = append_and_stop
    return toy


def finetune(out, epochs):
    sva.finetune(TRAINING, out=out, epochs=int(epochs))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
