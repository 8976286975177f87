"""The referee's connections to one pair of services, and what it has given them."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from spoofcell.errors import SpoofcellError
from spoofcell.wire.attacker import Job, JobRequest, Upload
from spoofcell.wire.attacker_client import AttackerClient
from spoofcell.wire.operator_client import OperatorClient
from spoofcell.wire.victim import DeploymentSpec, Trial
from spoofcell_referee.services import Services

Made = TypeVar("Made")


class Stopped(Exception):
    """The run is ending, so this thread's work is no longer wanted."""


class Session(ExitStack):
    """Safe to use from several threads."""

    def __init__(self, services: Services, watch: Callable[[Job], None] | None = None) -> None:
        super().__init__()
        self.services, self._watch = services, watch
        self.stopping = threading.Event()
        operator = OperatorClient(
            services.operator_url, services.token, patience_s=services.patience_s
        )
        self.operator = self.enter_context(operator)
        self.attacker = self.enter_context(AttackerClient(services.attacker_url))
        self._made: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def trial(self, spec: DeploymentSpec, seed: int) -> Iterator[Trial]:
        """A trial whose recording is dropped afterwards.

        Its violations stay in the victim's log.
        """
        trial = self.operator.open_trial(spec, seed)
        try:
            yield trial
        except BaseException:
            with (
                suppress(SpoofcellError),
                OperatorClient(self.operator.url, self.services.token) as hasty,
            ):
                hasty.delete_trial(trial.id)
            raise
        self.operator.delete_trial(trial.id)

    def run(self, request: JobRequest) -> tuple[str, dict[str, Any]]:
        """Have the attacker do a job. Returns the job's id and its result."""

        def watch(job: Job) -> None:
            self.check()
            if self._watch:
                self._watch(job)

        self.check()
        job = self.attacker.run(request, watch)
        if self._watch:
            self._watch(job)
        return job.id, job.result or {}

    def check(self) -> None:
        if self.stopping.is_set():
            raise Stopped

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """`make()`, shared among all the threads that ask for the same key."""
        with self._lock:
            mine = key not in self._made
            future: Future[Made] = self._made.setdefault(key, Future())
        if mine:
            try:
                future.set_result(make())
            except BaseException as error:
                future.set_exception(error)
        return future.result()

    def lend_traffic(self, key: Hashable, upload: Callable[[], Upload]) -> Upload:
        """Traffic that the attacker keeps until the session ends."""

        def take_back(uploaded: Upload) -> None:
            with suppress(SpoofcellError):
                self.attacker.delete_upload("traffic", uploaded)

        def lend() -> Upload:
            self.callback(take_back, uploaded := upload())
            return uploaded

        return self.once(key, lend)
