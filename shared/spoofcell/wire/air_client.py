"""Clients that send position reports: to our victim, or to any Open Inference Protocol server."""

import secrets
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np

from spoofcell.errors import Forbidden, NotFound, SpoofcellError, reading
from spoofcell.models.model import INPUT, OUTPUT, Model
from spoofcell.network import Network
from spoofcell.storage import digest
from spoofcell.types import Array
from spoofcell.wire import tensors
from spoofcell.wire import victim as wire
from spoofcell.wire.client import Client

BATCH_COORDINATES = 400_000


def batch_size(network: Network) -> int:
    """Reports per request: 10,000 on the default network."""
    return min(BATCH_COORDINATES // network.coordinates, wire.MAX_BATCH_REPORTS)


class AirClient(Client):
    """Stays with the deployment that it first meets. Numbered batches make retries count once."""

    service = "the victim"

    def __init__(self, url: str, ticket: str | None = None, *, patience_s: float = 0) -> None:
        headers = (
            {wire.TICKET_HEADER: ticket} if ticket else {wire.STREAM_HEADER: secrets.token_hex(12)}
        )
        super().__init__(url, headers=headers, patience_s=patience_s)
        self._batches = 0

    @cached_property
    def status(self) -> wire.Status:
        try:
            return wire.Status.parse(self._request("GET", "/v1/status").content)
        except NotFound as error:
            raise NotFound(
                f"{self.url} is not a spoofcell air listener; for another Open Inference Protocol "
                "server, name its model with --victim-model"
            ) from error

    def model(self) -> Model:
        response = self._request("GET", "/v1/model", headers=self._pinned())
        return Model.from_bytes(response.content, self.status.network)

    def report(self, positions_m: Array) -> dict[str, Array]:
        """Send any number of reports. Returns `powers_mw` and `infeasible`, as far as exposed."""
        answers = [self._send(batch) for batch in self._split(positions_m)]
        return {name: np.concatenate([part[name] for part in answers]) for name in answers[0]}

    def _split(self, positions_m: Array) -> Iterator[Array]:
        size = batch_size(self.status.network)
        for start in range(0, len(positions_m), size):
            yield np.asarray(positions_m[start : start + size], np.float32)

    def _send(self, positions_m: Array) -> dict[str, Array]:
        fields = {"parameters": {"binary_data_output": True}}
        body, headers = tensors.encode(fields, "inputs", {INPUT: positions_m}, [INPUT])
        headers[wire.SEQUENCE_HEADER] = str(self.status.next_sequence + self._batches)
        path = f"/v2/models/{wire.MODEL_NAME}/infer"
        response = self._request(
            "POST", path, safe=True, content=body, headers=headers | self._pinned()
        )
        self._batches += 1
        return tensors.decode(response.content, response.headers, "outputs")[1]

    def _pinned(self) -> dict[str, str]:
        return {wire.DEPLOYMENT_HEADER: self.status.deployment}


class ForeignClient(AirClient):
    """Another server's model `name`, which maps positions in metres to powers in mW."""

    def __init__(self, url: str, name: str, network: Network) -> None:
        super().__init__(url)
        self._path, self._network = f"/v2/models/{quote(name, safe='')}", network
        self._input, self._flat = INPUT, False

    @cached_property
    def status(self) -> wire.Status:
        response = self._request("GET", self._path)
        with reading(self.url, "Open Inference Protocol server"):
            if declared := response.json().get("inputs"):
                self._input, self._flat = declared[0]["name"], len(declared[0]["shape"]) == 2
        # Nothing tells when such a server's model changes, so work on it is never taken as current.
        unique = digest(secrets.token_hex(8))
        return wire.Status(
            network=self._network, precoder=None, exposure="powers", deployment=unique
        )

    def model(self) -> Model:
        raise Forbidden("an Open Inference Protocol server does not hand out its model")

    def _send(self, positions_m: Array) -> dict[str, Array]:
        count, (cells, users, _) = len(positions_m), self._network.shape
        shaped: Any = positions_m.reshape(count, -1) if self._flat else positions_m
        body, headers = tensors.encode({}, "inputs", {self._input: shaped}, ())
        response = self._request("POST", f"{self._path}/infer", content=body, headers=headers)
        outputs = tensors.decode(response.content, response.headers, "outputs")[1]
        powers = outputs.get(OUTPUT, next(iter(outputs.values()), np.zeros(0)))
        if powers.size != count * cells * users:
            raise SpoofcellError(
                f"the server answered {count} reports with shape {list(powers.shape)}, "
                f"not {cells * users} powers for each"
            )
        powers = powers.reshape(count, cells, users).astype(np.float32)
        return {OUTPUT: powers, "infeasible": self._network.infeasible(powers)}
