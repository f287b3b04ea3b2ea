"""scikit-learn's metadata routing for side data, whose names are not in the signature of `fit`."""

from typing import Any, Self

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNCHANGED


class SideDataRouting(BaseEstimator):
    """An estimator whose `set_fit_request` accepts any name."""

    #: Replaced, never mutated, so copies may share it.
    _fit_requests: dict[str, bool | str | None] = {}  # noqa: RUF012

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Request `sample_weight`, or side data of any name, under scikit-learn's metadata routing.

        Each value is True to receive the metadata, False to ignore it, None to raise an error if it is passed,
        or the alias under which the meta-estimator receives it.
        """
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("set_fit_request requires sklearn.set_config(enable_metadata_routing=True).")
        requests = {name: alias for name, alias in requests.items() if alias != UNCHANGED}
        _add_fit_requests(self.get_metadata_routing(), requests)  # Validates the aliases.
        self._fit_requests = self._fit_requests | requests
        return self

    def get_metadata_routing(self) -> Any:
        """Return the estimator's `MetadataRequest`. As in scikit-learn, `sample_weight` is auto-requested."""
        routing = super().get_metadata_routing()
        for method in (routing.fit, routing.score):
            if "sample_weight" in method.requests:
                method.add_auto_request("sample_weight")
        return _add_fit_requests(routing, self._fit_requests)

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        if self._fit_requests:
            cloned._fit_requests = self._fit_requests
        return cloned


def _add_fit_requests(routing: Any, requests: dict[str, bool | str | None]) -> Any:
    for name, alias in requests.items():
        routing.fit.add_request(param=name, alias=alias)
    return routing
