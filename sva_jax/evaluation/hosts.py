"""Several hosts. They agree once on what is left, and then each works through its share alone."""

import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public way to its key-value store

from sva_jax.runs.identity import differences, disagreements
from sva_jax.runs.store import Record

Message = dict[str, Any]
Settle = Callable[[Iterable[tuple[int, Message]]], Message]  # from each host's, as they come

LONGEST_WAIT = 3600  # seconds, for a host that is still loading its models or its records


class Hosts:
    """One host by itself. Subclasses reach others."""

    index, count = 0, 1

    def send(self, message: Message) -> None:
        """Each host sends one."""
        self._own = message

    def outcome(self, settle: Settle) -> Message:
        """What `settle` makes of all the messages."""
        return settle([(0, self._own)])

    @contextmanager
    def telling_of_failure(self) -> Iterator[None]:
        """Around all that precedes `agree`, so that no host waits for one that has failed."""
        try:
            yield
        except BaseException as error:
            self.send(failure(self.index, str(error).partition("\n")[0] or type(error).__name__))
            raise

    def agree(self, manifest: Record, labels: str, done: np.ndarray) -> np.ndarray:
        """Which records any host has, for they may share no disk. All must have the same run."""
        grid = {"settings": manifest["settings"], "videos and labels": labels}
        own = {"experiment": manifest["experiment"] | grid, "contents": manifest["contents"]}
        self.send(own | {"done": np.packbits(done).tobytes().hex()})
        outcome = self.outcome(partial(_settle, manifest["videos"]))
        if "failure" in outcome:
            raise ValueError(outcome["failure"])
        return np.unpackbits(_bits(outcome), count=done.size).reshape(done.shape).astype(bool)

    def own_share(self, positions: np.ndarray) -> list[int]:
        return positions[self.index :: self.count].tolist()


def failure(host: int, cause: str = "it was stopped, or has been silent for an hour.") -> Message:
    return {"failure": f"Host {host} failed before the run began: {cause}"}


def _settle(videos: list[str], arrivals: Iterable[tuple[int, Message]]) -> Message:
    messages = {}
    for host, message in arrivals:
        if "failure" in message:
            return message
        messages[host] = message
    first, known = messages[0]["experiment"], messages[0]["contents"]
    for host, message in sorted(messages.items()):
        different = differences(first, message["experiment"], {})
        if not different and (places := disagreements(known, message["contents"])):
            different = [f"videos by the same names, such as {videos[places[0]]}"]
        if different:
            return {"failure": f"The hosts differ: host {host} has other {', '.join(different)}."}
        # Of two that agree, the fuller.
        known = list(map(max, known, message["contents"], strict=True))
    return {"done": np.bitwise_or.reduce([*map(_bits, messages.values())]).tobytes().hex()}


def _bits(message: Message) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(message["done"]), np.uint8)


class JaxHosts(Hosts):
    """The processes of a program that has started `jax.distributed` itself."""

    _runs = itertools.count()

    def __init__(self) -> None:
        self.index, self.count = global_state.process_id, global_state.num_processes
        self._store: Any = global_state.client
        self._folder = f"sva_jax/{next(self._runs)}/"

    def send(self, message: Message) -> None:
        self._store.key_value_set(f"{self._folder}{self.index}", json.dumps(message))

    def outcome(self, settle: Settle) -> Message:
        return settle(self._arrivals())

    def _arrivals(self) -> Iterator[tuple[int, Message]]:
        awaited, deadline = set(range(self.count)), time.monotonic() + LONGEST_WAIT
        while awaited and time.monotonic() < deadline:
            for host in sorted(awaited):
                with suppress(jax.errors.JaxRuntimeError):  # it has sent nothing yet
                    text = self._store.key_value_try_get(f"{self._folder}{host}")
                    awaited.remove(host)
                    yield host, json.loads(text)
            time.sleep(0.2 if awaited else 0)
        yield from ((host, failure(host)) for host in awaited)


def hosts_of_this_program() -> Hosts:
    return JaxHosts() if jax.distributed.is_initialized() else Hosts()
