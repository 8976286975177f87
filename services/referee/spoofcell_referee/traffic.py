"""The test drops. They are made again from the seed when needed, so memory stays flat."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from spoofcell.network import Network
from spoofcell.types import Array
from spoofcell.wire.air_client import batch_size

FIRST_CHUNK_DROPS = 1000


@dataclass(frozen=True)
class Pool:
    """An endless sequence of fresh drops, or else the user's own."""

    network: Network
    seed: int
    given: Array | None = None

    def chunks(self) -> Iterator[Array]:
        """Chunks double up to one batch, so that a small run draws few drops."""
        rng, largest, start = np.random.default_rng(self.seed), batch_size(self.network), 0
        while self.given is None or start < len(self.given):
            size = min(max(start, FIRST_CHUNK_DROPS), largest)
            yield (
                self.network.draw(size, rng)
                if self.given is None
                else self.given[start : start + size]
            )
            start += size

    def take(self, numbers: Array) -> Iterator[Array]:
        """The drops with these increasing numbers, in chunks."""
        start, chunks = 0, self.chunks()
        while len(numbers) and start <= numbers[-1]:
            chunk = next(chunks)
            low, high = numbers.searchsorted(np.array([start, start + len(chunk)], numbers.dtype))
            if low < high:
                yield chunk.take(numbers[low:high] - start, axis=0)
            start += len(chunk)


def in_step(
    expected: Iterable[Array], pages: Iterable[tuple[Array, Array]]
) -> Iterator[tuple[Array, Array, Array]]:
    """Pair each recorded page with as many expected drops: (true, reported, powers)."""
    chunks, held = iter(expected), list[Array]()
    for reported, powers in pages:
        while sum(map(len, held)) < len(reported):
            held.append(next(chunks))
        joined = held[0] if len(held) == 1 else np.concatenate(held)
        held = [joined[len(reported) :]] if len(joined) > len(reported) else []
        yield joined[: len(reported)], reported, powers
