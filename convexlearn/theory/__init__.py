"""Statistical learning theory: risks, capacity, generalization bounds, and the bias-variance decomposition."""

from convexlearn.theory.ball import Ball, enclosing_ball
from convexlearn.theory.bias_variance import BiasVariance, bias_variance
from convexlearn.theory.bounds import BoundsReport, model_bounds
from convexlearn.theory.losses import (
    absolute_loss,
    epsilon_insensitive_loss,
    hinge_loss,
    logarithmic_loss,
    squared_loss,
    zero_one_loss,
)
from convexlearn.theory.risk import empirical_risk, structural_risk
from convexlearn.theory.selection import Selection, structural_risk_minimisation
from convexlearn.theory.shattering import shatters
from convexlearn.theory.vc import vc_bound, vc_confidence, vc_dimension

__all__ = [
    "Ball",
    "BiasVariance",
    "BoundsReport",
    "Selection",
    "absolute_loss",
    "bias_variance",
    "empirical_risk",
    "enclosing_ball",
    "epsilon_insensitive_loss",
    "hinge_loss",
    "logarithmic_loss",
    "model_bounds",
    "shatters",
    "squared_loss",
    "structural_risk",
    "structural_risk_minimisation",
    "vc_bound",
    "vc_confidence",
    "vc_dimension",
    "zero_one_loss",
]
