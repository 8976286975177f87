"""Craft one universal shift, and judge it on drops that it has not seen.

Usage: python craft_and_evaluate.py MODEL.onnx
"""

import sys

import numpy as np

import spoofcell

model = spoofcell.load_model(sys.argv[1])
rng = np.random.default_rng(0)
own_drops, test_drops = model.network.draw(2000, rng), model.network.draw(2000, rng)

for attack, drops in (("random", test_drops), ("uap-optimized", own_drops)):
    shifts_m = spoofcell.craft(attack, model, drops, epsilon_m=145)
    print(f"{attack}: {spoofcell.evaluate(model, test_drops, shifts_m).rate:.1%} infeasible")
print(f"proven safe: {np.median(spoofcell.certified_radii(model, test_drops[:100])):.1f} m")
