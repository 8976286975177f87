"""The log as CSV, streamed a page at a time."""

from collections.abc import Iterator
from typing import Any

import orjson

from spoofcell_victim.events import Events, Selection

COLUMNS = ("id", "kind", "time", "trial", "request", "index", "cell", "excess_mw")
ARRAYS = ("powers_mw", "positions_m")
EVENTS_AT_ONCE = 4000


def csv_chunks(events: Events, selection: Selection, after: int) -> Iterator[bytes]:
    """Every field is a number or a name that the victim made, so only the arrays need quotes."""
    yield ",".join(COLUMNS + ARRAYS).encode() + b"\r\n"
    while items := events.page(selection, after, EVENTS_AT_ONCE):
        yield b"".join(map(_line, items))
        after = items[-1]["id"]


def _line(item: dict[str, Any]) -> bytes:
    plain = ",".join(["" if item[key] is None else str(item[key]) for key in COLUMNS])
    powers, positions = (
        orjson.dumps(item[key], option=orjson.OPT_SERIALIZE_NUMPY) for key in ARRAYS
    )
    return b'%s,"%s","%s"\r\n' % (plain.encode(), powers, positions)
