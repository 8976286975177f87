"""Each deployment on clean drops: which drops count, and what an attack is compared with."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from spoofcell.defences.catalogue import Monitors
from spoofcell.defences.stream import State
from spoofcell.errors import SpoofcellError, UnsupportedOperator
from spoofcell.models.model import OUTPUT, Model
from spoofcell.models.quality import power_error
from spoofcell.models.runtime import Runner
from spoofcell.network import total_mw
from spoofcell.parallel import ahead
from spoofcell.radio.allocation import max_product
from spoofcell.radio.efficiency import equal_power, spectral_efficiency
from spoofcell.radio.gains import Gains
from spoofcell.radio.simulation import Simulation
from spoofcell.storage import derive_seed
from spoofcell.types import Array, Progress
from spoofcell.wire.air_client import AirClient
from spoofcell.wire.victim import DeploymentSpec
from spoofcell_referee.results import Clean, Efficiency
from spoofcell_referee.scenario import Scenario
from spoofcell_referee.session import Session
from spoofcell_referee.subjects import Subject
from spoofcell_referee.summaries import efficiency, percentiles
from spoofcell_referee.traffic import Pool

# The search for feasible drops gives up after this many for each one wanted.
DRAWS_PER_REPORT = 30
PLOTTED_DROPS = 2000
ALARM_FREE_REPORTS = 100_000
LATENCY_RUNS = 300


@dataclass(frozen=True)
class Sample:
    """A cell's test drops: those that are feasible there under every defence, before any attack."""

    pool: Pool
    numbers: Array
    gains: Gains | None
    """Of the first drops, on which SE is measured."""

    def efficiency(self, powers_mw: Array) -> Efficiency | None:
        """From the powers of the first drops."""
        if self.gains is None:
            return None
        count = min(len(powers_mw), len(self.gains.signal))
        gains = self.gains.take(slice(count))
        return efficiency(spectral_efficiency(powers_mw[:count], gains, self.pool.network))


@dataclass(frozen=True)
class Baseline:
    samples: dict[int, Sample]
    clean: dict[str, Clean]
    powers_mw: dict[tuple[str, int], Array]
    """The clean allocation of each cell's first drops, by defence and cell."""


def measure_baseline(
    scenario: Scenario, subject: Subject, pool: Pool, session: Session, progress: Progress
) -> Baseline:
    cells, network = scenario.cells or (), subject.network
    wanted = max(entry.reports or scenario.reports for entry in scenario.attacks)
    infeasible, powers, alerts = _send_clean(scenario, subject, pool, session, wanted)
    feasible = ~np.logical_or.reduce(list(infeasible.values()))
    numbers = {cell: np.flatnonzero(feasible[:, cell])[:wanted].astype(np.int32) for cell in cells}
    for cell in (cell for cell in cells if not numbers[cell].size):
        raise SpoofcellError(
            f"cell {cell} is infeasible on all {len(feasible):,} "
            "clean drops, so no attack is needed"
        )
    harmed = np.unique(np.concatenate([found[: scenario.harm_drops] for found in numbers.values()]))
    gains = _simulate(scenario, subject, pool, harmed, progress)
    whole, samples = Sample(pool, harmed, gains), {}
    for cell, found in numbers.items():
        places = np.searchsorted(harmed, found[: scenario.harm_drops])
        samples[cell] = Sample(pool, found, gains.take(places) if gains else None)
    optimum = max_product(gains, network.p_max_mw) if gains else None
    first = {
        (d, c): powers[d][numbers[c][: max(PLOTTED_DROPS, scenario.harm_drops)]]
        for d in powers
        for c in cells
    }
    clean = {}
    for defence, flags in infeasible.items():
        served = subject.served(defence)
        certified, reason = _certify(served, samples, scenario.harm_drops)
        clean[defence] = Clean(
            precoder=subject.precoder,
            defence=defence,
            sha256=served.sha256,
            reports=len(flags),
            infeasible_share=flags.mean(axis=0).tolist(),
            detectors=Monitors([defence], network).detectors,
            alerts=alerts[defence],
            se=whole.efficiency(powers[defence][harmed]),
            se_equal_power=whole.efficiency(equal_power(len(harmed), network)),
            se_optimum=None if optimum is None else whole.efficiency(optimum),
            median_error=None if optimum is None else power_error(powers[defence][harmed], optimum),
            latency_us=_latency_us(served),
            total_mw={cell: percentiles(total_mw(first[defence, cell][:, cell])) for cell in cells},
            example_m={
                c: next(pool.take(numbers[c][:1]))[0].astype(float).round(2).tolist() for c in cells
            },
            certified_m=certified,
            not_certified=reason,
        )
    return Baseline(samples, clean, first)


def _send_clean(
    scenario: Scenario, subject: Subject, pool: Pool, session: Session, wanted: int
) -> tuple[dict[str, Array], dict[str, Array], dict[str, dict[str, int]]]:
    """Per defence: which cells are infeasible, the first drops' powers, and the false alarms."""
    cells, seed = list(scenario.cells or ()), derive_seed(scenario.seed, "clean")
    flags: dict[str, list[Array]] = {defence: [] for defence in scenario.defences}
    powers: dict[str, list[Array]] = {defence: [] for defence in scenario.defences}
    detecting = [d for d in scenario.defences if Monitors([d], subject.network).detectors]
    with ExitStack() as stack:
        trials, clients = {}, {}
        for defence in scenario.defences:
            spec = DeploymentSpec(model=subject.name, defences=(defence,), exposure="powers")
            trials[defence] = trial = stack.enter_context(session.trial(spec, seed))
            # Only scored reports raise alerts. Otherwise a probe does, and leaves the log to
            # attacks.
            ticket = trial.scored_ticket if defence in detecting else trial.probe_ticket
            air = AirClient(
                session.services.air_url, ticket, patience_s=session.services.patience_s
            )
            clients[defence] = stack.enter_context(air)
        sent, found = 0, np.zeros(len(cells))
        for chunk in ahead(pool.chunks()):
            for defence, client in clients.items():
                answer = client.report(chunk)
                flags[defence].append(answer["infeasible"])
                if found.min() < max(PLOTTED_DROPS, scenario.harm_drops):
                    powers[defence].append(answer[OUTPUT])
            found += (~np.logical_or.reduce([parts[-1] for parts in flags.values()]))[:, cells].sum(
                axis=0
            )
            sent += len(chunk)
            enough = found.min() >= wanted or sent >= DRAWS_PER_REPORT * wanted
            if enough and (not detecting or sent >= ALARM_FREE_REPORTS):
                break
        alerts = {
            defence: session.operator.trial(trial.id).alerts for defence, trial in trials.items()
        }
    return _joined(flags), _joined(powers), alerts


def _joined(parts: dict[str, list[Array]]) -> dict[str, Array]:
    return {defence: np.concatenate(arrays) for defence, arrays in parts.items()}


def _simulate(
    scenario: Scenario, subject: Subject, pool: Pool, numbers: Array, progress: Progress
) -> Gains | None:
    if not numbers.size:
        return None
    seed = derive_seed(scenario.seed, "channels")
    simulation = Simulation(subject.network, [subject.precoder], seed=seed)
    return simulation.gains(np.concatenate(list(pool.take(numbers))), progress=progress)


def _certify(
    model: Model, samples: dict[int, Sample], drops: int
) -> tuple[dict[int, list[float]], str | None]:
    """Each cell's certified radii, or why there are none."""
    if not drops:
        return {}, "harm_drops is 0"
    from spoofcell.certificates.radius import certified_radii

    radii = {}
    try:
        for cell, sample in samples.items():
            positions = np.concatenate(list(sample.pool.take(sample.numbers[:drops])))
            radii[cell] = certified_radii(model, positions, [cell])[:, 0].tolist()
    except UnsupportedOperator as error:
        return {}, str(error)
    return radii, None


def _latency_us(model: Model) -> float:
    """The CPU time of one report through the defences and the model, without HTTP."""
    runner, monitors = Runner(model), Monitors(model.info.defences, model.network)
    rng, state = np.random.default_rng(0), dict[str, State]()
    reports: Sequence[Array] = list(model.network.draw(LATENCY_RUNS, rng)[:, None])
    started = time.thread_time()
    for report in reports:
        state, seen, _ = monitors(state, report)
        runner.run(seen, rng)
    return (time.thread_time() - started) / LATENCY_RUNS * 1e6
