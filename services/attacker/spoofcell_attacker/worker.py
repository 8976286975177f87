"""The worker's side of a job: its entry point, its progress, and its cancellation."""

import contextlib
import importlib
import json
import time
from pathlib import Path
from typing import Any

from spoofcell.types import Progress
from spoofcell.wire.attacker import JobRequest
from spoofcell_attacker.settings import Settings
from spoofcell_attacker.store import Store

REPORT_EVERY_S = 0.1


class Cancelled(Exception):
    pass


def progress_file(store: Store, job: str) -> Path:
    return store.scratch / f"{job}.progress"


def cancel_file(store: Store, job: str) -> Path:
    return store.scratch / f"{job}.cancel"


class Tracker:
    """Tells the server how far a job is, and ends the job when the server asks."""

    def __init__(self, store: Store, job: str) -> None:
        self._progress, self._cancel = progress_file(store, job), cancel_file(store, job)
        self._due = 0.0

    def stage(self, name: str) -> Progress:
        def report(share: float) -> None:
            if time.monotonic() < self._due:
                return
            self._due = time.monotonic() + REPORT_EVERY_S
            if self._cancel.exists():
                raise Cancelled
            with contextlib.suppress(OSError):
                draft = self._progress.with_suffix(".draft")
                draft.write_text(json.dumps({"stage": name, "progress": round(float(share), 4)}))
                draft.replace(self._progress)

        report(0)
        return report


def warm_up() -> None:
    importlib.import_module("spoofcell_attacker.campaigns")


def execute(settings: Settings, job: str, request: JobRequest) -> dict[str, Any]:
    from spoofcell_attacker.campaigns import perform
    from spoofcell_attacker.context import Context

    store = Store(settings.data_dir)
    tracker = Tracker(store, job)
    tracker.stage("starting")
    with settings.victim(request.probe_ticket or getattr(request, "scored_ticket", None)) as victim:
        return perform(Context(settings, store, tracker, victim), request)
