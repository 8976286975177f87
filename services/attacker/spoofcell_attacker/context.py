"""What a running job has to hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spoofcell import __version__
from spoofcell.data.dataset import Dataset
from spoofcell.data.positions import require_layout
from spoofcell.network import Network
from spoofcell.storage import digest
from spoofcell.types import Array, Precoder
from spoofcell.wire.air_client import AirClient
from spoofcell.wire.attacker import JobRequest
from spoofcell_attacker.settings import Settings
from spoofcell_attacker.store import Store
from spoofcell_attacker.worker import Tracker


@dataclass(frozen=True)
class Context:
    settings: Settings
    store: Store
    tracker: Tracker
    victim: AirClient
    """For everything but the campaign's own reports."""

    @property
    def network(self) -> Network:
        return self.victim.status.network

    def precoder(self, request: JobRequest) -> Precoder:
        return request.precoder or self.victim.status.precoder or "mmmse"

    def ask(self, output: str) -> Callable[[Array], Array]:
        return lambda positions_m: self.victim.report(positions_m)[output]

    def dataset(self, name: str) -> Dataset:
        data = Dataset.load(self.store.existing("datasets", name, "npz"))
        require_layout(data, self.network, "the data set")
        return Dataset(self.network, data.arrays)

    def once(
        self, recipe: dict[str, Any], make: Callable[[], dict[str, Any]], *, reuse: bool = True
    ) -> dict[str, Any]:
        """The record of the work that `recipe` fully describes: stored earlier, or made now."""
        recipe = recipe | {"network": self.network.model_dump(), "device": self.settings.device}

        def waiting() -> None:
            self.tracker.stage("waiting for another job")

        return self.store.once(
            digest(__version__, recipe), lambda: recipe | make(), waiting, reuse=reuse
        )
