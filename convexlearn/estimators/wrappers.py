"""Access to the final estimator of pipelines and searches."""

from typing import Any

from sklearn.pipeline import Pipeline


def get_final_estimator(model: Any) -> Any:
    """Return a pipeline's final step, a search's best estimator, or else the model itself."""
    if hasattr(model, "best_estimator_"):
        return get_final_estimator(model.best_estimator_)
    return get_final_estimator(model[-1]) if isinstance(model, Pipeline) else model


def transform_for_final_estimator(model: Any, X: Any) -> Any:
    """Apply to X the transformers that precede `get_final_estimator(model)`."""
    if hasattr(model, "best_estimator_"):
        return transform_for_final_estimator(model.best_estimator_, X)
    if not isinstance(model, Pipeline):
        return X
    for _, step in model.steps[:-1]:
        X = X if step in (None, "passthrough") else step.transform(X)
    return transform_for_final_estimator(model[-1], X)
