"""Where tasks run: in threads against one pair of services, or on a cluster with a pair each."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spoofcell.parallel import run_tasks
from spoofcell.types import BY_SURROGATE
from spoofcell_referee.baseline import Baseline, measure_baseline
from spoofcell_referee.progress import Display
from spoofcell_referee.scenario import Scenario
from spoofcell_referee.services import local_services
from spoofcell_referee.session import Session
from spoofcell_referee.subjects import Subject
from spoofcell_referee.tasks import Outcome, Prepared, Task
from spoofcell_referee.traffic import Pool


@dataclass(frozen=True)
class Execution:
    session: Session
    display: Display
    jobs: int

    def baselines(
        self, scenario: Scenario, subjects: Sequence[Subject], pool: Pool
    ) -> dict[str, Baseline]:
        def progress(share: float) -> None:
            self.session.check()
            shown(share)

        measured: dict[str, Baseline] = {}
        for subject in subjects:
            shown = self.display.stage(f"measuring clean {subject.precoder} drops")
            measured[subject.precoder] = measure_baseline(
                scenario, subject, pool, self.session, progress
            )
        return measured

    def here(
        self,
        tasks: Sequence[Task],
        baselines: Callable[[], dict[str, Baseline]],
        finish: Callable[[Task, Outcome], None],
    ) -> dict[str, Baseline]:
        """Every universal perturbation is stored before the attacker is given any test drop."""
        # Tasks that wait for a surrogate go last, so that they do not hold a thread meanwhile.
        waiting_last = sorted(tasks, key=lambda task: task.entry.knowledge in BY_SURROGATE)
        sources = {task.surrogate_key: task for task in waiting_last}
        with self._threads() as threads:
            clean = threads.submit(baselines)
            trained = [threads.submit(t.prepare_surrogates, self.session) for t in sources.values()]
            preparing = {threads.submit(task.prepare, self.session): task for task in waiting_last}
            first_half: list[Future[Any]] = [clean, *trained, *preparing]
            for future in as_completed(first_half):
                future.result()
            prepared: dict[str, Prepared] = {
                t.key: future.result() for future, t in preparing.items()
            }
            measuring = {
                threads.submit(
                    t.measure, self.session, prepared[t.key], clean.result()[t.subject.precoder]
                ): t
                for t in tasks
            }
            for measured in as_completed(measuring):
                finish(measuring[measured], measured.result())
        return clean.result()

    @contextmanager
    def _threads(self) -> Iterator[ThreadPoolExecutor]:
        """One more than the attacker has workers, so that it is busy while the referee scores."""
        threads = ThreadPoolExecutor(self.jobs + 1)
        try:
            yield threads
        except BaseException:
            self.session.stopping.set()
            raise
        finally:
            threads.shutdown(cancel_futures=True)


def on_cluster(
    tasks: Sequence[Task],
    baselines: dict[str, Baseline],
    finish: Callable[[Task, Outcome], None],
    scheduler: str,
    device: str,
) -> None:
    files = {task.subject.public_data for task in tasks}
    data = {path: path.read_bytes() for path in files if path}
    parcels = [
        (t, baselines[t.subject.precoder], data.get(t.subject.public_data or Path())) for t in tasks
    ]
    for (task, _, _), outcome in run_tasks(partial(_alone, device), parcels, 1, scheduler):
        finish(task, outcome)


def _alone(device: str, parcel: tuple[Task, Baseline, bytes | None]) -> Outcome:
    """A whole task on a cluster's worker, which shares no file with the referee."""
    task, baseline, data = parcel
    with tempfile.TemporaryDirectory(prefix="spoofcell-") as name:
        if data:
            (path := Path(name, "data.npz")).write_bytes(data)
            task = dataclasses.replace(
                task, subject=dataclasses.replace(task.subject, public_data=path)
            )
        with local_services(1, device, Path(name)) as services, Session(services) as session:
            task.subject.install(session.operator)
            return task.measure(session, task.prepare(session), baseline)
