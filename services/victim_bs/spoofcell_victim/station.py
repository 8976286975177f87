"""What happens to a report: defences, the model, the log, and only then an answer."""

import random
import sqlite3
import threading
import time
import weakref
import zlib
from collections import Counter
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import orjson

from spoofcell.errors import Conflict, TooLarge
from spoofcell.serving.process import log_line
from spoofcell.storage import derive_seed
from spoofcell.types import Array
from spoofcell.wire.victim import MAX_BATCH_REPORTS, DeploymentSpec, Status
from spoofcell_victim.database import Database, Write
from spoofcell_victim.deployments import Default, Deployments, Served
from spoofcell_victim.events import VIOLATION, Block, Events, blocks
from spoofcell_victim.trials import Receipt, Ticket, Trials, advance_ticket, store_batch

# A request's name only has to be distinct, and the system's generator costs a call to the kernel.
_NAMES = random.Random()


class Sender(NamedTuple):
    """What a request says about itself. Ordinary traffic says nothing."""

    ticket: str | None = None
    stream: str | None = None
    sequence: int | None = None
    deployment: str | None = None


class Answer(NamedTuple):
    request: str
    served: Served
    powers_mw: Array
    infeasible: Array
    requested_mw: list[Array]
    """The powers before a defence corrected them, if one does."""


class Station:
    def __init__(self, database: Database, deployments: Deployments) -> None:
        self.database, self.deployments = database, deployments
        self.events = Events(database)
        self.trials = Trials(database, self.events)
        self.received = Counter[str]()
        self._rng = np.random.default_rng()
        self._turns: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def meet(self, sender: Sender) -> tuple[Served, Ticket | None]:
        """The deployment that answers this sender."""
        ticket = self.trials.ticket(sender.ticket) if sender.ticket else None
        served = self._serve_trial(ticket) if ticket else self.deployments.default.served
        _check_unchanged(sender.deployment, served)
        return served, ticket

    def status(self, sender: Sender) -> Status:
        served, ticket = self.meet(sender)
        public = served.description.model_dump(include={"network", "precoder", "exposure"})
        next_sequence = ticket.next_sequence if ticket else 0
        return Status(**public, deployment=served.description.id, next_sequence=next_sequence)

    def receive(self, positions_m: Array, sender: Sender) -> Answer:
        """Answer once everything about these reports is on disk."""
        self.database.require_room()
        if sender.ticket or sender.stream:
            with self._lock:
                turn = self._turns.setdefault(
                    sender.ticket or sender.stream or "", threading.Lock()
                )
            with turn:
                return self._receive_numbered(positions_m, sender)
        answer, logged = self.receive_ordinary(positions_m, sender)
        if logged:
            self.database.flush()
            logged.result()
        return answer

    def receive_ordinary(
        self, positions_m: Array, sender: Sender
    ) -> tuple[Answer, "Future[Any] | None"]:
        """The answer to unnumbered reports. It may leave once a flush has ended the future."""
        default = self.deployments.default
        _check_unchanged(sender.deployment, default.served)
        positions = _checked(positions_m, default.served)
        _, seen, alarms = _watch_default(default, positions)
        answer = _allocate(default.served, seen, self._rng)
        found = _to_log(answer, positions, alarms, 0)
        self._count("ordinary", len(positions))
        return answer, self._queue(answer, found, None) if found else None

    def _receive_numbered(self, positions_m: Array, sender: Sender) -> Answer:
        default, (served, ticket) = self.deployments.default, self.meet(sender)
        positions = _checked(positions_m, served)
        stream = sender.ticket or f"stream:{sender.stream}"
        sequence = (
            (ticket.next_sequence if ticket else 0) if sender.sequence is None else sender.sequence
        )
        origin = (ticket.seed, ticket.scored) if ticket else (self.database.secret, stream)
        rng = np.random.default_rng(derive_seed(*origin, sequence))
        checksum = zlib.crc32(positions.data, zlib.crc32(served.description.id.encode()))

        if earlier := self.trials.receipt(stream, sequence):
            if (earlier.checksum, earlier.reports) != (checksum, len(positions)):
                raise Conflict(f"sequence number {sequence} was already used for other reports")
            _, seen, _ = served.monitors(_thaw(earlier.state), positions)
            return _allocate(served, seen, rng)._replace(request=earlier.request)

        if ticket:
            before = _thaw(ticket.state)
            after, seen, alarms = served.monitors(before, positions)
        else:
            _check_unchanged(served.description.id, default.served)
            before, seen, alarms = _watch_default(default, positions)
        answer = _allocate(served, seen, rng)
        receipt = Receipt(answer.request, checksum, len(positions), _freeze(before))
        recorded = (positions, answer.powers_mw) if ticket and ticket.scored else ()

        def record(db: sqlite3.Connection) -> None:
            store_batch(db, stream, sequence, receipt, *recorded)
            if ticket:
                advance_ticket(db, stream, sequence, len(positions), _freeze(after))

        traffic = "ordinary" if not ticket else "scored" if ticket.scored else "probe"
        first = ticket.reports if ticket else 0
        found = [] if traffic == "probe" else _to_log(answer, positions, alarms, first)
        size = sum(array.nbytes for array in recorded)
        logged = self._queue(answer, found, ticket.trial if ticket else None, record, size)
        self.database.flush()
        logged.result()
        self._count(traffic, len(positions))
        return answer

    def _queue(
        self,
        answer: Answer,
        found: list[Block],
        trial: str | None,
        also: Write | None = None,
        size: int = 0,
    ) -> "Future[Any]":
        now = time.time()

        def write(db: sqlite3.Connection) -> None:
            if also:
                also(db)
            self.events.insert(db, found, now, trial, answer.request)

        def summarise(future: "Future[Any]") -> None:
            if not future.exception():
                _summarise(answer, found, trial)

        size += sum(2 * block.positions_m.nbytes for block in found)
        future = self.database.submit(write, size)
        future.add_done_callback(summarise)
        return future

    def _serve_trial(self, ticket: Ticket) -> Served:
        spec = ticket.deployment.model_dump(include=set(DeploymentSpec.model_fields))
        served = self.deployments.serve(DeploymentSpec(**spec))
        _check_unchanged(ticket.deployment.id, served)
        return served

    def _count(self, traffic: str, reports: int) -> None:
        with self._lock:
            self.received[traffic] += reports


def _check_unchanged(expected: str | None, served: Served) -> None:
    if expected and expected != served.description.id:
        raise Conflict("the deployment has changed since this campaign began")


def _checked(positions_m: Array, served: Served) -> Array:
    if len(positions_m) > MAX_BATCH_REPORTS:
        raise TooLarge(f"a batch is limited to {MAX_BATCH_REPORTS:,} reports")
    return served.network.check_positions(positions_m)


def _watch_default(default: Default, positions: Array) -> tuple[Any, Array, dict[str, Array]]:
    """Advance the default deployment's monitors. The first result is their state before."""
    with default.lock:
        before = default.state
        default.state, seen, alarms = default.served.monitors(before, positions)
    return before, seen, alarms


def _allocate(served: Served, seen: Array, rng: np.random.Generator) -> Answer:
    """Run the model on the positions `seen` after the monitors."""
    powers, *requested = served.runner.run(seen, rng)
    name = f"r{_NAMES.getrandbits(64):016x}"
    return Answer(name, served, powers, served.network.infeasible(powers), requested)


def _to_log(answer: Answer, positions: Array, alarms: dict[str, Array], first: int) -> list[Block]:
    """The violations, interventions and alerts, with the reports numbered from `first`."""
    network, powers, infeasible = answer.served.network, answer.powers_mw, answer.infeasible
    flagged = [(VIOLATION, infeasible, powers)]
    flagged += [("rescale", network.infeasible(asked), asked) for asked in answer.requested_mw]
    for detector, places in alarms.items():
        flags = np.zeros_like(infeasible)
        flags[places[:, 0], places[:, 1]] = True
        flagged.append((detector, flags, powers))
    return [
        block
        for kind, flags, asked in flagged
        if np.count_nonzero(flags)
        for block in blocks(kind, flags, positions, asked, network, first)
    ]


def _summarise(answer: Answer, found: list[Block], trial: str | None) -> None:
    for kind in dict.fromkeys(block.kind for block in found):
        same = [block for block in found if block.kind == kind]
        log_line(
            "infeasible" if kind == VIOLATION else kind,
            trial=trial,
            request=answer.request,
            reports=len(answer.powers_mw),
            cells={str(block.cell): len(block.indices) for block in same},
            max_excess_mw=round(max(float(block.excess_mw.max()) for block in same), 3),
        )


def _freeze(state: Any) -> bytes | None:
    return orjson.dumps(state, option=orjson.OPT_SERIALIZE_NUMPY) if state else None


def _thaw(stored: bytes | None) -> dict[str, Any]:
    states = orjson.loads(stored or b"{}")
    return {name: {key: np.array(v) for key, v in state.items()} for name, state in states.items()}
