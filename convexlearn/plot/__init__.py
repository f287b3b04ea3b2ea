"""Plots of models and results. Each function draws on `ax`, or on a new figure, and returns the axes.

They require matplotlib, which `pip install "convexlearn[plot]"` provides. It is imported on first use.
"""

from convexlearn.plot.convergence import gap, objectives
from convexlearn.plot.decisions import boundary, tube
from convexlearn.plot.multipliers import slackness
from convexlearn.plot.results import comparison, path, structural_risk
from convexlearn.plot.style import COLOURS

__all__ = [
    "COLOURS",
    "boundary",
    "comparison",
    "gap",
    "objectives",
    "path",
    "slackness",
    "structural_risk",
    "tube",
]
