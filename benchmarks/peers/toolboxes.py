"""ART, Foolbox and torchattacks on one cell's network. Runs in the peers' own environment."""

import itertools
import json
import sys
import time
import types
import warnings

import numpy as np
import torch

warnings.simplefilter("ignore")
torch.set_num_threads(1)
torch.manual_seed(0)
np.random.seed(0)
# torchattacks imports torchvision for one image attack, which is not used here.
sys.modules["torchvision"] = types.SimpleNamespace(transforms=None)
sys.modules["torchvision.transforms"] = types.SimpleNamespace()

import foolbox  # noqa: E402
import torchattacks  # noqa: E402
from art.attacks import evasion  # noqa: E402
from art.estimators.classification import PyTorchClassifier  # noqa: E402

# The toolboxes assume inputs in [0, 1], so scores in ±4 are mapped there.
SPAN = 8
EPSILON = 0.3 / SPAN
TASK = np.load(sys.argv[2])


class Classifier(torch.nn.Module):
    """Class 1 is "infeasible". The rescaling is folded into the first layer."""

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.queries, self.scale = torch.nn.Sequential(), 0, float(TASK["scale"])
        for index in range(5):
            weight, bias = (torch.tensor(TASK[f"arr_{2 * index + part}"]) for part in (0, 1))
            if not index:
                weight, bias = weight * SPAN, bias - weight.sum(0) * SPAN / 2
            self.layers.extend([linear := torch.nn.Linear(*weight.shape), torch.nn.ELU()])
            linear.weight.data, linear.bias.data = weight.T.contiguous(), bias
        self.requires_grad_(False).eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.queries += len(x)
        excess = (self.layers(x.flatten(1)).sum(1, keepdim=True) * self.scale - 500.0005) / 100
        return torch.nn.functional.pad(excess, (1, 0))


MODEL = Classifier()
DROPS = torch.tensor(TASK["scores"]) / SPAN + 0.5
ART = PyTorchClassifier(MODEL, torch.nn.CrossEntropyLoss(), (40,), 2, clip_values=(0, 1))
FOOLBOX = foolbox.PyTorchModel(MODEL, bounds=(0, 1))


def feasible(x: torch.Tensor) -> torch.Tensor:
    return torch.zeros(len(x), dtype=torch.long)


def rate(spoofed: torch.Tensor, true: torch.Tensor) -> float:
    within = true + (spoofed.reshape(true.shape) - true).clamp(-EPSILON, EPSILON)
    return MODEL(within).argmax(1).float().mean().item()


def run_pgd(peer: str, x: torch.Tensor, steps: int, size: float) -> torch.Tensor:
    if peer == "ART":
        attack = evasion.ProjectedGradientDescent(
            ART, eps=EPSILON, eps_step=size, max_iter=steps, batch_size=1024, verbose=False
        )
        return torch.tensor(attack.generate(x.numpy(), np.eye(2)[feasible(x)]))
    if peer == "Foolbox":
        attack = foolbox.attacks.LinfPGD(abs_stepsize=size, steps=steps, random_start=False)
        return torch.cat(
            [attack.run(FOOLBOX, part, feasible(part), epsilon=EPSILON) for part in x.split(1024)]
        )
    attack = torchattacks.PGD(MODEL, EPSILON, size, steps, random_start=False)
    return torch.cat([attack(part, feasible(part)) for part in x.split(1024)])


def pgd() -> list[dict[str, object]]:
    """Each peer at each number of steps, with the step size that does best on the first drops."""
    found, few = [], DROPS[:500]
    for steps, peer in itertools.product((40, 10), ("torchattacks", "Foolbox", "ART")):
        sizes = [EPSILON * reach / steps for reach in (1.25, 2.5, 5)]
        size = max(sizes, key=lambda size: rate(run_pgd(peer, few, steps, size), few))
        times = []
        for _ in range(5 if len(DROPS) < 5000 else 1):
            started = time.process_time()
            spoofed = run_pgd(peer, DROPS, steps, size)
            times.append(time.process_time() - started)
        found.append(
            {"peer": peer, "steps": steps, "seconds": min(times), "rate": rate(spoofed, DROPS)}
        )
    return found


def universal() -> dict[str, float]:
    """One pass of ART's fastest inner attack. The first 1,500 drops craft and the rest test."""
    attack = evasion.UniversalPerturbation(
        ART, "fgsm", {"eps": EPSILON / 4}, max_iter=1, eps=EPSILON, batch_size=1024, verbose=False
    )
    started = time.process_time()
    attack.generate(DROPS[:1500].numpy())
    seconds, test = time.process_time() - started, DROPS[1500:]
    return {"seconds": seconds, "rate": rate(test + torch.tensor(attack.noise), test)}


def counted(attack: object) -> dict[str, float]:
    MODEL.queries = 0
    spoofed, queries = attack(), MODEL.queries
    return {"queries": queries / len(DROPS), "rate": rate(spoofed, DROPS)}


def square() -> dict[str, float]:
    """The better of two ways to see a report as an image."""
    attack = torchattacks.Square(MODEL, eps=EPSILON, n_queries=int(TASK["limit"]), seed=0)
    runs = [
        counted(lambda shape=shape: attack(DROPS.reshape(-1, *shape), feasible(DROPS)))
        for shape in ((1, 8, 5), (2, 4, 5))
    ]
    return max(runs, key=lambda run: run["rate"])


def hopskipjump() -> dict[str, float]:
    """Foolbox gives up if its own start fails on one drop, so it gets a start for free."""
    starts = DROPS.clone()
    while (left := MODEL(starts).argmax(1) == 0).any():
        starts[left] = (DROPS[left] + torch.randn_like(DROPS[left]).sign() / SPAN).clamp(0, 1)
    attack = foolbox.attacks.HopSkipJumpAttack(constraint="linf", steps=int(TASK["steps"]))
    return counted(lambda: attack.run(FOOLBOX, DROPS, feasible(DROPS), starting_points=starts))


print(
    json.dumps(
        {"pgd": pgd, "universal": universal, "square": square, "hopskipjump": hopskipjump}[
            sys.argv[1]
        ]()
    )
)
