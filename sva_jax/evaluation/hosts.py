"""Several hosts. They agree once on what is left, then each works through its own share alone."""

import hashlib
import json
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

_WEEK = 7 * 24 * 3600


def join_hosts(coordinator: str | None, hosts: int | None, host: int | None) -> None:
    """Starts `jax.distributed`, from these three values or, without them, the cluster's."""
    options: dict[str, Any] = {"shutdown_timeout_seconds": _WEEK}  # hosts finish at different times
    if (coordinator, hosts, host) != (None, None, None):
        if coordinator is None or hosts is None or host is None or not 0 <= host < hosts:
            raise ValueError("Give all of --coordinator, --hosts and --host, which counts from 0.")
        options["cluster_detection_method"] = "deactivate"  # it would ask a cloud's metadata server
        if coordinator.startswith(("127.", "localhost:")):  # or JAX listens on every interface
            options["coordinator_bind_address"] = coordinator
    jax.distributed.initialize(coordinator, hosts, host, **options)


def check_same_everywhere(experiment: dict[str, Any]) -> None:
    digest = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).digest()
    digests = _from_every_host(np.frombuffer(digest, np.uint8))
    if (digests != digests[0]).any():
        raise ValueError("The hosts differ in their config, weights or list of videos.")


def done_anywhere(done_here: np.ndarray) -> np.ndarray:
    """Hosts may share no disk, so each tells the others which records it has."""
    merged = np.bitwise_or.reduce(_from_every_host(np.packbits(done_here)), axis=0)
    return np.unpackbits(merged, count=done_here.size).reshape(done_here.shape).astype(bool)


def own_share(positions: np.ndarray) -> list[int]:
    return positions[jax.process_index() :: jax.process_count()].tolist()


def _from_every_host(values: np.ndarray) -> np.ndarray:
    return multihost_utils.process_allgather(values) if jax.process_count() > 1 else values[None]
