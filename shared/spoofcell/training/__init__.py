"""One training loop, and the networks that are fitted with it."""
