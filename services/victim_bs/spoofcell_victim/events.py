"""The log of violations and alerts.

One row holds all the events of one kind, in one cell, from one request, as packed arrays. Each
event has its own id: a row's ids count up to its `last_id`.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from spoofcell.network import Network, total_mw
from spoofcell.types import Array
from spoofcell_victim.database import Database

VIOLATION = "violation"
ROWS_PER_PRUNE = 2000


class Block(NamedTuple):
    kind: str
    cell: int
    indices: Array
    excess_mw: Array
    powers_mw: Array
    positions_m: Array


def blocks(
    kind: str, flagged: Array, positions_m: Array, powers_mw: Array, network: Network, first: int
) -> Iterator[Block]:
    """The events for `flagged` [n, L], with the reports numbered from `first`."""
    for cell, column in enumerate(flagged.T):
        if not (rows := column.nonzero()[0]).size:
            continue
        powers = powers_mw[:, cell].take(rows, axis=0)
        excess = total_mw(powers) - network.p_max_mw
        yield Block(kind, cell, rows + first, excess, powers, positions_m.take(rows, axis=0))


@dataclass(frozen=True)
class Selection:
    kind: str
    trial: str | None = None
    cell: int | None = None

    def where(self) -> tuple[str, list[Any]]:
        given = {key: value for key, value in vars(self).items() if value is not None}
        # SQLite uses the partial index on alerts only when the query repeats its condition.
        alert = [] if self.kind == VIOLATION else [f"kind != '{VIOLATION}'"]
        return " AND ".join([f"{key} = ?" for key in given] + alert), list(given.values())


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database
        newest = database.read("SELECT max(last_id) FROM events")[0][0]
        self._last_id: int = max(newest or 0, database.setting("pruned") or 0)

    def insert(
        self,
        db: sqlite3.Connection,
        found: Sequence[Block],
        time: float,
        trial: str | None,
        request: str,
    ) -> None:
        """Runs within a write, so one thread at a time."""
        for kind, cell, *arrays in found:
            count, users = arrays[2].shape
            self._last_id += count
            row = [self._last_id, count, kind, trial, cell, time, request, users]
            packed = [array.data for array in arrays]
            db.execute("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", row + packed)

    def total(self, selection: Selection) -> int:
        where, values = selection.where()
        return (
            self._database.read(f"SELECT sum(count) FROM totals WHERE {where}", values)[0][0] or 0
        )

    def counts(self, trial: str | None = None) -> list[tuple[str, int, int]]:
        """(kind, cell, events), in one trial or in the whole log."""
        where, values = ("WHERE trial = ?", [trial]) if trial else ("", [])
        query = f"SELECT kind, cell, sum(count) FROM totals {where} GROUP BY kind, cell"
        return self._database.read(query, values)

    def page(self, selection: Selection, after: int, limit: int) -> list[dict[str, Any]]:
        """The first `limit` events with an id above `after`."""

        def take(rows: sqlite3.Cursor) -> list[dict[str, Any]]:
            items: list[dict[str, Any]] = []
            for row in rows:
                items += _unpack(row, after, limit - len(items))
                if len(items) == limit:
                    break
            return items

        where, values = selection.where()
        query = f"SELECT * FROM events WHERE {where} AND last_id > ? ORDER BY last_id"
        return self._database.scan(query, [*values, after], take)

    def prune(self, selection: Selection, through: int) -> int:
        """Delete the selected events with ids up to `through`, and return their number.

        A row that also holds later events stays whole.
        """
        where, values = selection.where()

        def delete_some(db: sqlite3.Connection) -> int:
            db.execute("REPLACE INTO settings VALUES ('pruned', ?)", [self._last_id])
            oldest = (
                f"SELECT last_id FROM events WHERE {where} AND last_id "
                "<= ? ORDER BY last_id LIMIT ?"
            )
            query = f"DELETE FROM events WHERE last_id IN ({oldest}) RETURNING count"
            return sum(count for (count,) in db.execute(query, [*values, through, ROWS_PER_PRUNE]))

        return sum(iter(lambda: self._database.free(delete_some), 0))


def _unpack(row: Sequence[Any], after: int, limit: int) -> Iterator[dict[str, Any]]:
    last_id, count, kind, trial, cell, time, request, users, indices, excess, powers, positions = (
        row
    )
    first_id = last_id - count + 1
    start = max(after + 1 - first_id, 0)
    part = slice(start, min(start + limit, count))
    stamp = datetime.fromtimestamp(time, UTC).isoformat()
    for id_, index, over, asked, reported in zip(
        range(first_id, last_id + 1)[part],
        np.frombuffer(indices, "<i8")[part].tolist(),
        np.frombuffer(excess, "<f8")[part].tolist(),
        np.frombuffer(powers, "<f4").reshape(count, users)[part],
        np.frombuffer(positions, "<f4").reshape(count, -1, users, 2)[part],
        strict=True,
    ):
        yield {
            "id": id_,
            "kind": kind,
            "time": stamp,
            "trial": trial,
            "request": request,
            "index": index,
            "cell": cell,
            "excess_mw": over,
            "powers_mw": asked,
            "positions_m": reported,
        }
