"""How the command's hosts reach each other: lines of JSON, by way of host 0.

Under `jax.distributed`, one host's death aborts the others, and each waits for the slowest before
it may exit. Hosts that meet only once need neither.
"""

import json
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import jax
from jax._src.distributed import global_state

from sva_jax.evaluation.hosts import LONGEST_WAIT, Hosts, Message, Settle, failure

JOINING_WAIT = 900  # seconds, for a host to start
_GREETING_WAIT = 5
_LONGEST_LINE = 2**30


def join(coordinator: str | None, count: int | None, index: int | None) -> Hosts:
    """Waits for all the hosts. Without arguments, a TPU pod or Slurm tells where they are."""
    if (coordinator, count, index) == (None, None, None):
        coordinator, count, index = _ask_the_cluster()
    if coordinator is None or count is None or index is None or not 0 <= index < count:
        raise ValueError("Give all of --coordinator, --hosts and --host, which counts from 0.")
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"The coordinator is ADDRESS:PORT, not {coordinator!r}.")
    address = name.strip("[]"), int(port)
    return _Follower(address, count, index) if index else _Coordinator(address, count)


def _ask_the_cluster() -> tuple[str | None, int, int]:
    """JAX also gives each process its own devices. Then its port is free for us."""
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(initialization_timeout=JOINING_WAIT)
    found = global_state.coordinator_address, global_state.num_processes, global_state.process_id
    jax.devices()
    jax.distributed.shutdown()
    return found


class _Link:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._lines = connection, connection.makefile("rb")

    def send(self, message: Message) -> None:
        self.connection.settimeout(LONGEST_WAIT)
        with suppress(OSError):  # the next `receive` tells
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float) -> Message:
        """Empty if the other end is gone, silent, or no host of ours."""
        self.connection.settimeout(seconds)
        with suppress(OSError, ValueError, RecursionError):
            if isinstance(message := json.loads(self._lines.readline(_LONGEST_LINE)), dict):
                return message
        return {}

    def close(self) -> None:
        self._lines.close()
        self.connection.close()


class _Coordinator(Hosts):
    def __init__(self, address: tuple[str, int], count: int) -> None:
        self.count = count
        self._links: dict[int, _Link] = {}
        name, port = address
        is_local = name.startswith("127.") or name in ("localhost", "::1")
        is_dual = not is_local and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in name else socket.AF_INET
        own = name if is_local else "", port
        deadline = time.monotonic() + JOINING_WAIT
        with socket.create_server(own, family=family, dualstack_ipv6=is_dual) as server:
            while absent := set(range(1, count)) - set(self._links):
                server.settimeout(max(deadline - time.monotonic(), 1e-3))
                try:
                    self._greet(_Link(server.accept()[0]), absent)
                except TimeoutError:
                    raise TimeoutError(
                        f"Host {min(absent)} has not joined in {JOINING_WAIT // 60} minutes."
                    ) from None

    def _greet(self, link: _Link, absent: set[int]) -> None:
        greeting = link.receive(_GREETING_WAIT)
        if not isinstance(host := greeting.get("host"), int):
            return link.close()
        link.send({"hosts": self.count})
        if greeting.get("hosts") != self.count or host not in absent:
            raise ValueError(f"Host {host} joined twice, or with other --hosts than {self.count}.")
        self._links[host] = link

    def send(self, message: Message) -> None:
        self._own = message
        if "failure" in message:
            self._announce(message)

    def outcome(self, settle: Settle) -> Message:
        self._announce(outcome := settle(self._arrivals()))
        return outcome

    def _arrivals(self) -> Iterator[tuple[int, Message]]:
        yield 0, self._own
        with selectors.DefaultSelector() as awaited:
            for host, link in self._links.items():
                awaited.register(link.connection, selectors.EVENT_READ, host)
            while awaited.get_map() and (ready := awaited.select(LONGEST_WAIT)):
                for key, _ in ready:
                    awaited.unregister(key.fileobj)
                    yield key.data, self._links[key.data].receive(LONGEST_WAIT) or failure(key.data)
            yield from ((key.data, failure(key.data)) for key in awaited.get_map().values())

    def _announce(self, message: Message) -> None:
        for link in self._links.values():
            link.send(message)
            link.close()


class _Follower(Hosts):
    def __init__(self, address: tuple[str, int], count: int, index: int) -> None:
        self.index, self.count = index, count
        deadline = time.monotonic() + JOINING_WAIT
        while time.monotonic() < deadline:
            with suppress(OSError):  # host 0 is not there yet
                self._link = _Link(socket.create_connection(address, _GREETING_WAIT))
                self._link.send({"host": index, "hosts": count})
                if "hosts" in self._link.receive(10 * _GREETING_WAIT):
                    return
                self._link.close()
            time.sleep(0.5)
        place = ":".join(map(str, address))
        raise TimeoutError(f"Host 0 has not answered at {place} in {JOINING_WAIT // 60} minutes.")

    def send(self, message: Message) -> None:
        self._link.send(message)

    def outcome(self, settle: Settle) -> Message:
        with closing(self._link):
            return self._link.receive(2 * LONGEST_WAIT) or failure(0)
