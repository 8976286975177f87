"""The victims of a scenario: built in, the user's own, or trained for another network."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spoofcell.attacks.budget import Budget
from spoofcell.data.positions import load_drops, load_drops_for
from spoofcell.defences.catalogue import defend
from spoofcell.errors import SpoofcellError
from spoofcell.models.model import Model
from spoofcell.models.plausible import require_plausible
from spoofcell.network import Network
from spoofcell.radio.simulation import Simulation
from spoofcell.storage import derive_seed
from spoofcell.types import Array, Precoder, Progress
from spoofcell.wire.operator_client import OperatorClient
from spoofcell_referee.scenario import Scenario
from spoofcell_victim.weights import built_in_models, model_path, named_model, shipped

Stage = Callable[[str], Progress]


@dataclass(frozen=True)
class Subject:
    """One undefended victim, and the precoder that it allocates for."""

    precoder: Precoder
    model: Model
    name: str
    """What the victim service calls the model."""
    public_data: Path | None = None

    @property
    def network(self) -> Network:
        return self.model.network

    def install(self, operator: OperatorClient) -> None:
        """Give the victim service this model, unless it is built in."""
        if self.name == self.model.sha256:
            operator.upload(self.model)

    def served(self, defence: str) -> Model:
        return defend(self.model, [defence], shipped)


def resolve(scenario: Scenario) -> Scenario:
    """The scenario with its network, precoders and cells spelled out, and checked against them."""
    network, precoder = scenario.network or Network(), None
    if scenario.model:
        model = named_model(scenario.model, scenario.network)
        if scenario.network and model.network != scenario.network:
            raise SpoofcellError(f"{scenario.model} is for {model.network}, not {scenario.network}")
        network, precoder = model.network, model.info.precoder
        if len(scenario.precoders or ()) > 1:
            raise SpoofcellError(
                "a model allocates for one precoder, and the scenario names several"
            )
        if precoder and scenario.precoders and scenario.precoders != (precoder,):
            raise SpoofcellError(
                f"{scenario.model} is for the precoder {precoder}, not {scenario.precoders[0]}"
            )
        require_plausible(model)
    for cell in scenario.cells or ():
        network.check_cell(cell)
    for entry, defence in itertools.product(scenario.attacks, scenario.defences):
        budgets = scenario.budgets_for(entry, network, defence)
        Budget(network, [metres for metres, _ in budgets], entry.limits)
    resolved = {
        "network": network,
        "precoders": scenario.precoders or (precoder or "mmmse",),
        "cells": scenario.cells or tuple(range(network.cells)),
    }
    return scenario.model_copy(update=resolved)


def input_hashes(scenario: Scenario) -> dict[str, str]:
    """The SHA-256 of each file that the scenario names."""
    hashes = {}
    for key in ("model", "dataset", "traffic"):
        if name := getattr(scenario, key):
            with model_path(name).open("rb") as file:
                hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def user_traffic(scenario: Scenario) -> Array | None:
    if not (scenario.traffic and scenario.network):
        return None
    return load_drops_for(scenario.network, Path(scenario.traffic)).positions_m


def prepare_subjects(
    scenario: Scenario, folder: Path, stage: Stage, jobs: int, scheduler: str | None, device: str
) -> list[Subject]:
    """What has to be simulated or trained is kept in `folder`, with the run's results."""
    network, precoders = scenario.network, scenario.precoders
    assert network and precoders
    ready_made = network == Network() and all(f"m1-{p}" in built_in_models() for p in precoders)
    data = folder / "data.npz"
    if scenario.dataset:
        load_drops_for(network, Path(scenario.dataset)).save(data)
    needs_data = not scenario.model or any(e.knowledge == "surrogate" for e in scenario.attacks)
    if needs_data and not ready_made and not data.exists():
        simulation = Simulation(network, precoders, seed=derive_seed(scenario.seed, "data"))
        simulation.run(
            simulation.draw(scenario.training_drops),
            jobs=jobs,
            scheduler=scheduler,
            checkpoints=folder / "work" / "drops",
            progress=stage("simulating the network"),
        ).save(data)

    subjects = []
    for precoder in precoders:
        if scenario.model:
            model = named_model(scenario.model, network)
            if Model.from_bytes(model.content).network != network:
                model = Model.stamp(model.proto(), model.info)
        elif ready_made:
            model = named_model(f"m1-{precoder}")
        else:
            model = _trained(scenario, precoder, data, stage(f"training M1 for {precoder}"), device)
        name = f"m1-{precoder}" if ready_made and not scenario.model else model.sha256
        subjects.append(Subject(precoder, model, name, data if data.exists() else None))
    return subjects


def _trained(
    scenario: Scenario, precoder: Precoder, data: Path, progress: Progress, device: str
) -> Model:
    from spoofcell.training.plan import Plan
    from spoofcell.training.train import train

    path = data.with_name(f"m1-{precoder}.onnx")
    if not path.exists():
        seed = derive_seed(scenario.seed, "victim")
        plan = Plan(precoder=precoder, steps=scenario.training_steps, seed=seed)
        train(load_drops(data), plan, device=device, progress=progress).save(path)
    return Model.load(path)
