"""An attack of your own. Usage: python own_attack.py MODEL.onnx"""

import sys

import numpy as np

import spoofcell


def two_steps(target, positions_m, budget, rng, *, first=0.5):
    """A short step along the gradient, then a full one from there."""
    drops = np.arange(len(positions_m))
    _, gradient = target.gradient(positions_m, drops)
    shifts_m = first * budget.epsilon_m * budget.direction(gradient)
    _, gradient = target.gradient(positions_m + shifts_m, drops)
    return shifts_m + budget.epsilon_m * budget.direction(gradient)


model = spoofcell.load_model(sys.argv[1])
positions_m = model.network.draw(1000, np.random.default_rng(0))
shifts_m = spoofcell.craft(spoofcell.Attack(two_steps), model, positions_m, epsilon_m=44)
print(f"two_steps: {spoofcell.evaluate(model, positions_m, shifts_m).rate:.1%} infeasible")
