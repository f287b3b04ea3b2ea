"""The primals of 28 published learners on small seeded data, as a user would write them."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import convexlearn as cl

CLASS_COUNT = 3


class LearnerPrimals:
    """Each method `build_<learner>` returns a `cvxpy.Problem`. `functions` collects their `cl.Function`s."""

    def __init__(self, row_count=30):
        self.rng, self.n = np.random.default_rng(5), row_count
        self.X = self.rng.normal(size=(row_count, 4))
        self.targets = self.X @ [1.0, -0.5, 0.25, 0.0] + 0.7 * self.rng.normal(size=row_count)
        self.y = np.where(self.targets > 0, 1.0, -1.0)
        self.grades = np.digitize(self.targets, [-0.5, 0.5])
        self.Y = np.eye(CLASS_COUNT)[self.grades]
        self.w, self.b = cp.Variable(4, name="w"), cp.Variable(name="b")
        self.xi = cp.Variable(row_count, name="xi")
        self.scores = self.X @ self.w + self.b
        self.functions = []

    def create_function(self, points=None, **settings):
        self.functions.append(cl.Function(self.X if points is None else points, gamma=0.3, **settings))
        return self.functions[-1]

    def sum_hinges(self, scores, rows=slice(None)):
        return cp.sum(cp.pos(1 - cp.multiply(self.y[rows], scores)))

    def build_soft_margin(self):
        f = self.create_function()
        margin = cp.multiply(self.y, f(self.X)) + self.xi >= 1
        return cp.Problem(cp.Minimize(0.5 * f.squared_norm + 2 * cp.sum(self.xi)), [margin, self.xi >= 0])

    def build_representer_svm(self):
        K, coefficients = cl.Gram(self.X, gamma=0.3), cp.Variable(self.n, name="c")
        penalty = 0.5 * cp.quad_form(coefficients, K)
        return cp.Problem(cp.Minimize(penalty + self.sum_hinges(K @ coefficients + self.b)))

    def build_kernel_logistic(self):
        f = self.create_function()
        return cp.Problem(
            cp.Minimize(f.squared_norm + 3 * cp.sum(cp.logistic(cp.multiply(-self.y, f(self.X)))))
        )

    def build_kernel_huber(self):
        f = self.create_function()
        return cp.Problem(cp.Minimize(f.squared_norm + cp.sum(cp.huber(f(self.X) - self.targets, 0.3))))

    def build_fair_svm(self):
        f, is_protected = self.create_function(), self.X[:, 0] > 0
        disparity = cp.mean(f(self.X)[is_protected]) - cp.mean(f(self.X)[~is_protected])
        return cp.Problem(
            cp.Minimize(f.squared_norm / 2 + self.sum_hinges(f(self.X))), [cp.abs(disparity) <= 0.05]
        )

    def build_ranking_svm(self):
        f, order = self.create_function(fit_intercept=False), np.argsort(self.targets)
        differences = f(self.X)[order[5:]] - f(self.X)[order[:-5]]
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.pos(1 - differences))))

    def build_ordinal_svm(self):
        f, theta = self.create_function(fit_intercept=False), cp.Variable(CLASS_COUNT - 1, name="theta")
        losses = [
            cp.sum(cp.pos(1 - sign * (f(self.X)[self.grades == grade + (sign > 0)] - theta[grade])))
            for grade in range(CLASS_COUNT - 1)
            for sign in (-1, 1)
        ]
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + sum(losses)), [cp.diff(theta) >= 0])

    def build_crammer_singer(self):
        f = self.create_function(n_outputs=CLASS_COUNT, fit_intercept=False)
        losses = cp.max(f(self.X) + (1 - self.Y), axis=1) - cp.sum(cp.multiply(self.Y, f(self.X)), axis=1)
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(losses)))

    def build_svm_plus(self):
        public, private = self.X[:, :2], self.X[:, 2:]
        f, g = self.create_function(public), self.create_function(private, name="g")
        constraints = [cp.multiply(self.y, f(public)) + g(private) >= 1, g(private) >= 0]
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + g.squared_norm + cp.sum(g(private))), constraints)

    def build_universum_svm(self):
        universum = self.rng.normal(size=(6, 4))
        f = self.create_function(np.vstack([self.X, universum]))
        tube = cp.sum(cp.pos(cp.abs(f(universum)) - 0.05))
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + self.sum_hinges(f(self.X)) + 0.3 * tube))

    def build_laplacian_svm(self):
        f, labeled = self.create_function(), slice(10)
        path_incidence = sp.eye_array(self.n - 1, self.n, k=1) - sp.eye_array(self.n - 1, self.n)
        roughness = cp.sum_squares(path_incidence @ f(self.X))
        loss = self.sum_hinges(f(self.X)[labeled], labeled)
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + loss + roughness / 20))

    def build_noncrossing_quantiles(self):
        low, high, objective = self.create_function(name="g"), self.create_function(name="h"), 0
        for f, level in ((low, 0.4), (high, 0.6)):
            residuals = self.targets - f(self.X)
            objective += f.squared_norm / 20 + cp.sum(cp.maximum(level * residuals, (level - 1) * residuals))
        return cp.Problem(cp.Minimize(objective), [low(self.X) <= high(self.X)])

    def build_monotone_svr(self):
        moved = self.X[:5] + np.array([0, 0.2, 0, 0])
        f = self.create_function(np.vstack([self.X, moved]))
        loss = cp.sum(cp.pos(cp.abs(f(self.X) - self.targets) - 0.2))
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + loss), [f(self.X[:5]) <= f(moved)])

    def build_multiple_kernel_svm(self):
        left, right = self.X[:, :2], self.X[:, 2:]
        f, g = self.create_function(left), self.create_function(right, fit_intercept=False, name="g")
        return cp.Problem(cp.Minimize((f.norm + g.norm) ** 2 / 2 + self.sum_hinges(f(left) + g(right))))

    def build_robust_svm(self):
        f = self.create_function()
        worst_margins = cp.multiply(self.y, f(self.X)) - 0.05 * f.norm
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.pos(1 - worst_margins))))

    def build_distance_weighted_discrimination(self):
        f = self.create_function()
        distances = cp.multiply(self.y, f(self.X)) + self.xi
        objective = cp.sum(cp.inv_pos(distances) + 5 * self.xi)
        return cp.Problem(cp.Minimize(objective), [f.norm <= 2, self.xi >= 0])

    def build_linear_svm(self):
        return cp.Problem(cp.Minimize(cp.sum_squares(self.w) / 2 + self.sum_hinges(self.scores)))

    def build_l1_svm(self):
        return cp.Problem(cp.Minimize(cp.norm(self.w, 1) + self.sum_hinges(self.scores)))

    def build_logistic_regression(self):
        loss = cp.sum(cp.logistic(self.scores)) - (self.y > 0) @ self.scores
        return cp.Problem(cp.Minimize(cp.norm(self.w) ** 2 / 2 + loss))

    def build_linear_robust_svm(self):
        slack = cp.Variable(self.n, name="s", nonneg=True)
        margin = cp.multiply(self.y, self.scores) + slack >= 1 + 0.2 * cp.norm(self.w)
        return cp.Problem(cp.Minimize(cp.sum_squares(self.w) / 2 + cp.sum(slack)), [margin])

    def build_cvar_svm(self):
        threshold = cp.Variable(name="t")
        excess = cp.pos(-cp.multiply(self.y, self.scores) - threshold)
        return cp.Problem(cp.Minimize(cp.sum_squares(self.w) / 20 + threshold + cp.mean(excess) / 0.9))

    def build_lpboost(self):
        votes = np.hstack([np.sign(self.X), -np.sign(self.X)])
        mixture, margin = cp.Variable(8, name="a", nonneg=True), cp.Variable(name="rho")
        constraints = [
            cp.multiply(self.y, votes @ mixture) + self.xi >= margin,
            self.xi >= 0,
            cp.sum(mixture) == 1,
        ]
        return cp.Problem(cp.Maximize(margin - cp.mean(self.xi) / 0.9), constraints)

    def build_weston_watkins(self):
        W, b = cp.Variable((4, CLASS_COUNT), name="W"), cp.Variable((1, CLASS_COUNT), name="b")
        scores = self.X @ W + b
        own_scores = scores[np.arange(self.n), self.grades][:, None]
        losses = cp.multiply(1 - self.Y, cp.pos(1 + scores - own_scores))
        return cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + cp.sum(losses)))

    def build_elastic_net(self):
        penalty = 0.1 * cp.norm1(self.w) + 0.05 * cp.sum_squares(self.w)
        return cp.Problem(cp.Minimize(cp.mean(cp.square(self.targets - self.scores)) + penalty))

    def build_group_lasso(self):
        penalty = cp.norm(self.w[[0, 1]]) + cp.norm(self.w[2:])
        return cp.Problem(cp.Minimize(cp.sum_squares(self.targets - self.scores) + 20 * penalty))

    def build_nonnegative_least_squares(self):
        return cp.Problem(cp.Minimize(cp.sum_squares(self.targets - self.X @ self.w)), [self.w >= 0])

    def build_quantile_regression(self):
        residuals = self.targets - self.scores
        return cp.Problem(cp.Minimize(cp.sum(0.8 * cp.pos(residuals) + 0.2 * cp.neg(residuals))))

    def build_poisson_regression(self):
        log_likelihood = self.grades @ self.scores - cp.sum(cp.exp(self.scores))
        return cp.Problem(cp.Maximize(log_likelihood - cp.sum_squares(self.w)))


LEARNERS = [name.removeprefix("build_") for name in vars(LearnerPrimals) if name.startswith("build_")]


def build_primal(learner, row_count=30):
    """Return the primal of a learner and the `LearnerPrimals` that holds its data and functions."""
    primals = LearnerPrimals(row_count)
    return getattr(primals, f"build_{learner}")(), primals
