"""Linear least squares on a block-arrow Jacobian, in time linear in the number of groups.

Arrays have one row for each parameter and one column for each observation. The first `local_count`
parameters have a value in each group, and the others are shared.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.factorization import BlockStructure


@dataclass(frozen=True)
class Grouping:
    """Consecutive observations form a group. No group is empty."""

    sizes: Integers

    def sum(self, values: Floats) -> Floats:
        """Sum the last axis within each group."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1)

    def expand(self, values: Floats) -> Floats:
        """Make the last axis, with a value for each group, broadcast against the observations."""
        return values if len(self.sizes) == 1 else np.repeat(values, self.sizes, axis=-1)

    def compute_gram(self, columns: Floats, weights: Floats) -> Floats:
        """Return the weighted Gram matrix of each group, with the groups on the first axis."""
        weighted = columns * weights
        if len(self.sizes) == 1:
            return (weighted @ columns.T)[None]
        return np.moveaxis(self.sum(weighted[:, None] * columns), -1, 0)


@dataclass(frozen=True)
class OrthogonalFit:
    """The residuals of a fit, and an orthonormal basis of the span of its Jacobian."""

    grouping: Grouping
    local_count: int
    basis: Floats
    transforms: Floats
    """For each group, the matrix from coordinates in `basis` to changes of the parameters."""
    is_determined: Booleans
    """By group and parameter. An undetermined parameter has a zero vector in `basis`."""
    residuals: Floats

    @classmethod
    def from_jacobian(
        cls, jacobian: Floats, residuals: Floats, grouping: Grouping, local_count: int
    ) -> Self:
        """Orthonormalize the Jacobian, since normal equations square the condition number."""
        scales = np.abs(jacobian).max(axis=1, initial=np.finfo(float).tiny)[:, None]
        structure = BlockStructure(grouping.sizes[None], np.arange(len(jacobian)) >= local_count)
        factors = structure.factorize(np.vstack([jacobian / scales, residuals]))
        is_determined = factors.is_kept[:, 0].T
        transforms = factors.transform[:, :, 0].T * is_determined[:, None] / scales
        return cls(grouping, local_count, factors.basis, transforms, is_determined, residuals)

    @property
    def degrees_of_freedom(self) -> int:
        local, shared = np.split(self.is_determined, [self.local_count], axis=1)
        return len(self.residuals) - int(local.sum() + shared[0].sum())

    def project_residuals(self) -> Floats:
        """Return the Gauss-Newton step of each group, as coordinates in `basis`."""
        steps = self.grouping.sum(self.basis * self.residuals).T
        steps[:, self.local_count :] = steps[:, self.local_count :].sum(axis=0)
        return steps

    def compute_covariances(self, variances: Floats) -> Floats:
        """Return the covariance of each group's step, given the variance of each residual."""
        gram, start = self.grouping.compute_gram(self.basis, variances), self.local_count
        gram[:, start:, start:] = gram[:, start:, start:].sum(axis=0)
        return gram

    def solve_weighted(self, weights: Floats) -> tuple[Floats, Floats]:
        """Solve the least-squares problem for each row of `weights`.

        Return the log-determinants of the normal matrices, and the residual sums of squares.
        """
        columns, start = np.vstack([self.basis, self.residuals]), self.local_count
        gram = np.stack([self.grouping.compute_gram(columns, row) for row in weights])
        diagonal = np.arange(len(self.basis))
        gram[..., diagonal, diagonal] += ~self.is_determined
        local, coupling = gram[..., :start, :start], gram[..., :start, start:]
        eliminated = coupling.mT @ np.linalg.solve(local, coupling)
        schur = (gram[..., start:, start:] - eliminated).sum(axis=1)
        shared_log_determinants = np.linalg.slogdet(schur[:, :-1, :-1]).logabsdet
        return (
            np.linalg.slogdet(local).logabsdet.sum(axis=1) + shared_log_determinants,
            np.exp(np.linalg.slogdet(schur).logabsdet - shared_log_determinants),
        )
