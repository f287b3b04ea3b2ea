"""Support vector machines as explicit primal and dual problems: any solver, certified, and fast."""

from convexlearn import constraints, plot, testing, theory
from convexlearn.certificates.report import KKTReport
from convexlearn.display.view import show
from convexlearn.duality.dual import dualize
from convexlearn.duality.recovery import recover_primal
from convexlearn.duality.view import show_kkt
from convexlearn.errors import (
    BeyondPrecisionError,
    InfeasibleError,
    NotCertifiedError,
    NotConvexError,
    SeparableError,
    TooLargeError,
    UnboundedError,
    UnsupportedAtomError,
)
from convexlearn.estimators.convex_estimator import ConvexEstimator
from convexlearn.estimators.custom import KernelClassifier, KernelRegressor
from convexlearn.estimators.least_squares_svm import LSSVC, LSSVR
from convexlearn.estimators.linear import LinearRegression, LogisticRegression, Perceptron
from convexlearn.estimators.nu_svm import NuSVC, NuSVR, OneClassSVM
from convexlearn.estimators.polynomial_map import PolynomialMap
from convexlearn.estimators.robust_svm import RobustSVC
from convexlearn.estimators.solution import Role, Solution
from convexlearn.estimators.svm import SVC, SVR, HardMarginSVC, HardTubeSVR
from convexlearn.function import Function
from convexlearn.kernels.functions import Clipped
from convexlearn.mercer import mercer_check
from convexlearn.model_selection.compare import compare
from convexlearn.model_selection.path_search import PathSearchCV
from convexlearn.model_selection.paths import path
from convexlearn.persistence.archive import load, save
from convexlearn.pipeline.solve import SolveResult, solve
from convexlearn.problems.constants import Gram
from convexlearn.table import Table
from convexlearn.verification.kkt import check_kkt

__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVR",
    "BeyondPrecisionError",
    "Clipped",
    "ConvexEstimator",
    "Function",
    "Gram",
    "HardMarginSVC",
    "HardTubeSVR",
    "InfeasibleError",
    "KKTReport",
    "KernelClassifier",
    "KernelRegressor",
    "LinearRegression",
    "LogisticRegression",
    "NotCertifiedError",
    "NotConvexError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PathSearchCV",
    "Perceptron",
    "PolynomialMap",
    "RobustSVC",
    "Role",
    "SeparableError",
    "Solution",
    "SolveResult",
    "Table",
    "TooLargeError",
    "UnboundedError",
    "UnsupportedAtomError",
    "check_kkt",
    "compare",
    "constraints",
    "dualize",
    "load",
    "mercer_check",
    "path",
    "plot",
    "recover_primal",
    "save",
    "show",
    "show_kkt",
    "solve",
    "testing",
    "theory",
]
