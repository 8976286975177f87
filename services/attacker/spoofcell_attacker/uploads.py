"""Users' traffic and public data, checked and stored in one form each."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from spoofcell.data.positions import load_drops
from spoofcell.errors import SpoofcellError, reading
from spoofcell.network import Network
from spoofcell.storage import replacing
from spoofcell.types import Array
from spoofcell.wire.attacker import Upload
from spoofcell_attacker.store import Store

SUFFIXES = {"traffic": "npy", "datasets": "npz"}
CHECKED_AT_ONCE = 20_000


def accept(store: Store, kind: str, received: Path) -> Upload:
    """Keep the drops of the file `received`. A data set is named after its content."""
    try:
        if kind == "datasets":
            data = load_drops(received)
            with received.open("rb") as file:
                name = hashlib.file_digest(file, "sha256").hexdigest()[:24]
            data.save(store.path(kind, name, SUFFIXES[kind]))
            shape = data.positions_m.shape
        else:
            name = secrets.token_hex(12)
            shape = _keep_traffic(received, store.path(kind, name, SUFFIXES[kind]))
    except SpoofcellError as error:
        raise type(error)(str(error).replace(str(received), "the upload")) from error
    return Upload(id=name, drops=shape[0], cells=shape[1], users=shape[2])


def _keep_traffic(received: Path, path: Path) -> tuple[int, ...]:
    if received.suffix != ".npy":
        positions = load_drops(received).positions_m
        with replacing(path) as file:
            np.save(file, positions)
        return positions.shape
    with reading(received, "npy file"):
        shape = traffic_shape(received)
        if len(shape) != 4 or not shape[0]:
            raise SpoofcellError(f"positions have shape {list(shape)}, not [drops, L, K, 2]")
        network = Network.parse({"cells": shape[1], "users": shape[2]})
        for chunk in traffic_chunks(received, shape[0], CHECKED_AT_ONCE):
            network.check_positions(chunk)
    with received.open("rb") as file:
        os.fsync(file.fileno())
    received.replace(path)
    return shape


def traffic_shape(path: Path) -> tuple[int, ...]:
    return tuple(open_memmap(path, "r").shape)


def traffic_chunks(path: Path, count: int, size: int) -> Iterator[Array]:
    """Mapping the file anew for each chunk keeps the process's memory flat."""
    for start in range(0, count, size):
        yield np.asarray(open_memmap(path, "r")[start : min(start + size, count)])
