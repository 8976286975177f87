"""A run from start to finish: the same code for `demo`, `run` and `audit`."""

import dataclasses
import importlib.metadata
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spoofcell import __version__
from spoofcell.errors import UnsupportedOperator
from spoofcell.storage import derive_seed, write_json
from spoofcell_referee.execution import Execution, on_cluster
from spoofcell_referee.flags import cross_check
from spoofcell_referee.folder import RunFolder, new_folder, run_folder
from spoofcell_referee.progress import Display
from spoofcell_referee.results import Results
from spoofcell_referee.scenario import Scenario
from spoofcell_referee.services import PATIENCE_S, Services, attached_services, local_services
from spoofcell_referee.session import Session
from spoofcell_referee.subjects import (
    Subject,
    input_hashes,
    prepare_subjects,
    resolve,
    user_traffic,
)
from spoofcell_referee.tasks import Outcome, Task
from spoofcell_referee.traffic import Pool

LIBRARIES = ("numpy", "onnx", "onnxruntime", "scipy", "torch")


@dataclass(frozen=True)
class Options:
    """How to run, which never changes the rows."""

    out: Path | None = None
    jobs: int = 1
    scheduler: str | None = None
    device: str = "cpu"


def run_scenario(scenario: Scenario, options: Options, display: Display) -> tuple[Results, Path]:
    from spoofcell_referee.report.page import write_report

    started, scenario, attached = time.monotonic(), resolve(scenario), attached_services()
    assert scenario.network
    pool = Pool(scenario.network, derive_seed(scenario.seed, "test drops"), user_traffic(scenario))
    described, inputs = scenario.model_dump(mode="json"), input_hashes(scenario)
    identity = {"version": __version__, "scenario": described | inputs, "device": options.device}
    with run_folder(options.out or new_folder(scenario.title), identity) as folder:
        display.begin(folder.path)
        subjects = prepare_subjects(
            scenario, folder.path, display.stage, options.jobs, options.scheduler, options.device
        )
        skipped: list[str] = []
        tasks = [task for subject in subjects for task in _tasks(scenario, subject, skipped)]
        done = {task.key: kept for task in tasks if (kept := folder.finished_task(task.key))}
        left = [task for task in tasks if task.key not in done]
        display.plan(
            sum(task.size for task in tasks), sum(len(kept.rows) for kept in done.values())
        )

        def finish(task: Task, outcome: Outcome) -> None:
            folder.keep_task(task.key, outcome)
            done[task.key] = outcome
            display.finished(task, outcome)

        with ExitStack() as stack:
            services = _services(stack, attached, options, folder)
            session = stack.enter_context(Session(services, display.job))
            for subject in subjects:
                subject.install(session.operator)
            execution = Execution(session, display, options.jobs)
            measure_clean = partial(execution.baselines, scenario, subjects, pool)
            if options.scheduler:
                baselines = measure_clean()
                on_cluster(left, baselines, finish, options.scheduler, options.device)
            else:
                baselines = execution.here(left, measure_clean, finish)
        outcomes = [done[task.key] for task in tasks]
        clean = [entry for baseline in baselines.values() for entry in baseline.clean.values()]
        surrogates = {
            record["sha256"]: record for o in reversed(outcomes) for record in o.surrogates
        }
        results = Results(
            scenario=described,
            versions=_versions(),
            models={f"{entry.precoder}/{entry.defence}": entry.sha256 for entry in clean},
            inputs=inputs,
            seconds=round(time.monotonic() - started, 1),
            clean=clean,
            surrogates=list(surrogates.values())[::-1],
            skipped=skipped,
            rows=cross_check([row for outcome in outcomes for row in outcome.rows]),
            details=[detail for outcome in outcomes for detail in outcome.details],
        )
        crafted = [record for outcome in outcomes for record in outcome.perturbations]
        write_json(folder.path / "perturbations.json", {"format": 1, "perturbations": crafted})
        results.save(folder.path)
        display.stage("drawing the report")
        write_report({folder.path.name: results}, folder.path)
    return results, folder.path


def _services(
    stack: ExitStack, attached: Services | None, options: Options, folder: RunFolder
) -> Services:
    if attached:
        return dataclasses.replace(attached, patience_s=PATIENCE_S)
    return stack.enter_context(local_services(options.jobs, options.device, folder.work))


def _tasks(scenario: Scenario, subject: Subject, skipped: list[str]) -> Iterator[Task]:
    """White-box attacks are left out, with the reason, where the graph has no gradient."""
    for defence in scenario.defences:
        served, reason = subject.served(defence), None
        if scenario.model and any(entry.knowledge == "white-box" for entry in scenario.attacks):
            from spoofcell.models.graph import Graph

            try:
                Graph(served)
            except UnsupportedOperator as error:
                reason = f"white-box attacks were skipped: {error}"
                skipped += [reason] * (reason not in skipped)
        for entry in scenario.attacks:
            task = Task(scenario, subject, defence, entry)
            if task.size and not (reason and entry.knowledge == "white-box"):
                yield task


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in LIBRARIES}
    machine = f"{platform.system()} {platform.machine()}"
    return {
        "spoofcell": __version__,
        "python": platform.python_version(),
        **libraries,
        "machine": machine,
    }
