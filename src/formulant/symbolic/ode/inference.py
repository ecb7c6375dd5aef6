"""Standard errors, confidence intervals and covariances of a fitted system's unknowns."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from formulant.arrays import Floats
from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.regression.factorization import BlockStructure
from formulant.symbolic.regression.records import ParameterEstimate


class TrajectoryInference:
    """Wald inference from the sensitivities. Each experiment is a group of a block-arrow fit."""

    def __init__(self, fit: TrajectoryFit, level: float) -> None:
        self._fit, data, noise = fit, fit.data, fit.noise
        rows, states = np.nonzero(data.is_observed)
        # Autocorrelated residuals hold less information, by the factor of an AR(1) process.
        inflations = (1 + noise.autocorrelations) / (1 - noise.autocorrelations)
        variances = (noise.variances + 1e-24) * inflations
        matrix = np.roll(fit.trajectory[rows, states], -1, axis=1).T
        matrix = matrix * np.sqrt(fit.weights[rows, states] / variances[states])
        sizes = np.diff(rows.searchsorted(data.grid.offsets))
        is_shared = np.arange(fit.unknowns.shape[1]) >= len(fit.system.states)
        self._is_known = fit.system.bounds[0] == fit.system.bounds[1]
        self._factors = BlockStructure(sizes[None], is_shared).factorize(matrix, self._is_known)
        degrees_of_freedom = len(rows) - float(self._factors.rank[0])
        self._scale = np.sqrt(len(rows) / degrees_of_freedom) if degrees_of_freedom > 0 else np.nan
        self._critical_value = stdtrit(degrees_of_freedom, (1 + level) / 2)
        self._normal_value = stdtrit(np.inf, (1 + level) / 2)

    @property
    def covariance_roots(self) -> Floats:
        """For each experiment a matrix R, such that R'R is the covariance of its unknowns.

        It is widened from the normal to Student's t, and is 0 along what is not identifiable.
        """
        factors = self._factors
        roots = (factors.transform * factors.is_kept[:, None])[:, :, 0].transpose(2, 0, 1)
        widening = self._scale * self._critical_value / self._normal_value
        return np.asarray(np.nan_to_num(roots * widening))

    def list_parameters(self, names: Mapping[str, str]) -> Iterator[ParameterEstimate]:
        """Estimate the parameters that are keys of `names`, under the names that it gives."""
        system = self._fit.system
        for name, public_name in names.items():
            index = len(system.states) + system.parameters.index(name)
            yield self._estimate_unknown(public_name, None, 0, index)

    def list_initial_states(self) -> Iterator[ParameterEstimate]:
        for number, experiment in enumerate(self._fit.data.experiments):
            for index, name in enumerate(self._fit.system.states):
                yield self._estimate_unknown(name, experiment.label or None, number, index)

    @cached_property
    def _standard_errors(self) -> Floats:
        """(unknown, experiment), with NaN for what the data do not determine."""
        separate, errors = self._factors.separate_groups(), np.empty(self._fit.unknowns.T.shape)
        for index, unit in enumerate(np.eye(len(errors))):
            vector, is_estimable = separate.project_gradient(unit[:, None, None])
            errors[index] = np.where(is_estimable, np.sqrt(separate.dot(vector, vector)), np.nan)
        return np.where(self._is_known[:, None], 0.0, errors * self._scale)

    def _estimate_unknown(
        self, name: str, group: str | None, experiment: int, index: int
    ) -> ParameterEstimate:
        value = float(self._fit.unknowns[experiment, index])
        if not np.isfinite(error := float(self._standard_errors[index, experiment])):
            return ParameterEstimate(name, group, value)
        margin = self._critical_value * error if error else 0.0
        limits = np.clip([value - margin, value + margin], *self._fit.system.bounds[:, index])
        return ParameterEstimate(name, group, value, error, *limits.tolist())
