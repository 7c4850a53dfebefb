"""Finds which curves and pairs a model needs, and how strongly to penalise each.

The result is a ridge problem, which the usual solvers then solve on all rows. The search itself
runs on the CPU, on a sample that fits in memory, with the folds and the whole sample as L problems
side by side. Each problem makes its own choices from its own training rows.
"""
