"""Attacks, and the budgets, goals and targets that they work with."""
