"""The attacker: trains surrogates, crafts perturbations and injects spoofed reports."""
