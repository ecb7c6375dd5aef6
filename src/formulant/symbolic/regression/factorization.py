"""QR factorisations of block-arrow Jacobians, in time linear in the number of groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulant.arrays import Booleans, Floats, Integers

# A column of the Jacobian is linearly dependent if orthogonalisation leaves less of its norm.
_RANK_TOLERANCE = 1e-11
# A gradient may have this relative component in the null space, from rounding errors.
_NULL_SPACE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class BlockStructure:
    """Independent problems, the members, each of which has the rows of one or more groups.

    Rows are ordered by member and group. Parameter values have the axes (parameter, member, group).
    """

    sizes: Integers  # (member, group): the number of rows, at least 1
    is_shared: Booleans  # the parameters that have one value for all groups of a member

    @cached_property
    def member_sizes(self) -> Integers:
        return np.asarray(self.sizes.sum(axis=1))

    @cached_property
    def _group_offsets(self) -> Integers:
        return np.asarray(np.cumsum(self.sizes) - self.sizes.ravel())

    @cached_property
    def _common_size(self) -> int | None:
        return None if np.ptp(self.sizes) else int(self.sizes[0, 0])

    def get_rows(self, members: Integers) -> Integers:
        """Return the row indices of `members`, which may repeat."""
        sizes = self.member_sizes[members]
        starts = self._group_offsets[:: self.sizes.shape[1]][members]
        offsets: Integers = np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
        return offsets + np.arange(len(offsets))

    def sum_groups(self, values: Floats) -> Floats:
        """Reduce a last axis of rows to the axes (member, group)."""
        if size := self._common_size:  # several times faster
            sums = values.reshape(-1, size) @ np.ones(size)
        else:
            sums = np.add.reduceat(values, self._group_offsets, axis=-1)
        return sums.reshape(*values.shape[:-1], *self.sizes.shape)

    def sum_members(self, values: Floats) -> Floats:
        return np.asarray(self.sum_groups(values).sum(axis=-1))

    def expand_groups(self, values: Floats) -> Floats:
        """Repeat the last axes (member, group) for each row."""
        repeats = self._common_size or self.sizes.ravel()
        return np.repeat(values.reshape(*values.shape[:-2], self.sizes.size), repeats, -1)

    def factorize(self, matrix: Floats, is_fixed: Booleans | None = None) -> Factorization:
        """Orthogonalise the Jacobian in `matrix` by modified Gram-Schmidt, which is stable.

        Group-specific parameters come first, so the block-arrow structure causes no fill-in.
        `is_fixed` has the first axis, or all axes, of parameter values.
        """
        if is_fixed is not None and is_fixed.ndim == 1:
            is_fixed = np.tile(is_fixed[:, None, None], self.sizes.shape)
        count = len(matrix) - 1
        order = [*np.argsort(self.is_shared, kind="stable"), count]
        basis = matrix[order]
        if is_fixed is not None:
            basis[:count] *= self.expand_groups((~is_fixed[order[:-1]]).astype(float))
        is_shared = self.is_shared[order[:-1]]
        # Each vector of `basis` is this combination of the columns of the Jacobian.
        transform = np.zeros((count + 1, count, *self.sizes.shape))
        transform[np.arange(count), order[:-1]] = 1
        squares = self.sum_groups(np.square(basis[:count]))
        squares[is_shared] = squares[is_shared].sum(axis=-1, keepdims=True)
        is_kept, log_determinant = np.empty(squares.shape, bool), np.zeros(len(self.sizes))
        coordinates = np.empty(squares.shape)
        for index in range(count):
            products = self.sum_groups(basis[index] * basis[index:])
            if is_shared[index]:
                products[:] = products.sum(axis=-1, keepdims=True)
            is_kept[index] = kept = products[0] > _RANK_TOLERANCE**2 * squares[index]
            square = np.where(kept, products[0], 1.0)
            inverse_norm = np.where(kept, 1 / np.sqrt(square), 0.0)
            projections = products[1:] * np.square(inverse_norm)
            basis[index + 1 :] -= self.expand_groups(projections) * basis[index]
            transform[index + 1 :] -= projections[:, None] * transform[index]
            basis[index] *= self.expand_groups(inverse_norm)
            transform[index] /= np.sqrt(square)
            coordinates[index] = products[-1] * inverse_norm
            log_determinant += np.log(square[:, :1] if is_shared[index] else square).sum(axis=1)
        if is_fixed is not None:
            transform *= ~is_fixed
        return Factorization(
            basis[:count],
            basis[count],
            coordinates,
            transform[:count],
            np.sqrt(squares),
            is_kept,
            is_shared,
            log_determinant,
        )


@dataclass(frozen=True)
class Factorization:
    """A QR factorisation. A vector in its basis has the axes (vector, member, group)."""

    basis: Floats  # (vector, row): Q, with zeros in place of a linearly dependent column
    residual: Floats  # what remains after the Gauss-Newton step
    coordinates: Floats  # the Gauss-Newton step in the basis
    transform: Floats  # (vector, parameter, member, group): the inverse of R, or a null vector
    norms: Floats  # of the columns of the Jacobian
    is_kept: Booleans
    is_shared: Booleans  # of each vector
    log_determinant: Floats  # of each member's J'J

    @property
    def rank(self) -> Floats:
        return self.dot(self.is_kept.astype(float), self.is_kept.astype(float))

    def separate_groups(self) -> Factorization:
        """Make each group a member, with the marginal covariance of its parameters."""

        def reshape(array: Any) -> Any:
            return array.reshape(*array.shape[:-2], -1, 1)

        names = ("coordinates", "transform", "norms", "is_kept")
        return replace(self, **{name: reshape(getattr(self, name)) for name in names})

    def dot(self, first: Floats, second: Floats) -> Floats:
        """Return each member's inner product of two vectors. A shared component counts once."""
        products = first * second
        if products.shape[-1] > 1:
            products[self.is_shared, :, 1:] = 0
        return np.asarray(products.sum(axis=(0, 2)))

    def project_gradient(self, gradient: Floats) -> tuple[Floats, Booleans]:
        """Return the gradient of a quantity in the basis, and whether the quantity is estimable.

        The squared norm of the result is the variance of the quantity under unit noise.
        """
        vector = (self.transform * gradient).sum(axis=1)
        if vector.shape[-1] > 1:
            vector[self.is_shared] = vector[self.is_shared].sum(axis=-1, keepdims=True)
        kept = np.where(self.is_kept, vector, 0.0)
        limit = _NULL_SPACE_TOLERANCE * self.norms * np.sqrt(self.dot(kept, kept))[:, None]
        return kept, np.asarray((np.abs(vector - kept) <= limit).all(axis=(0, 2)))

    def to_parameters(self, vector: Floats) -> Floats:
        """Convert a vector in the basis to a change of the parameter values."""
        return np.asarray((self.transform * vector[:, None]).sum(axis=0))
