import math
from operator import itemgetter

import numpy as np

from formulant.metrics import find_pareto_front


def find_front(points, **options):
    return find_pareto_front(points, size=itemgetter(0), error=itemgetter(1), **options)


def test_front_equals_pairwise_dominance():
    for points in np.random.default_rng(0).integers(12, size=(50, 20, 2)).tolist():
        unique = set(map(tuple, points))
        expected = [
            point
            for point in sorted(unique)
            if not any(size <= point[0] and error <= point[1] for size, error in unique - {point})
        ]
        assert find_front(map(tuple, points)) == expected


def test_first_of_equal_items_is_preferred():
    assert find_front([(1, 2.0, "b"), (1, 2.0, "a")]) == [(1, 2.0, "b")]


def test_non_finite_errors_are_excluded():
    points = [(1, math.inf), (2, 3.0), (2, math.nan), (2, 1.0), (3, math.nan)]
    assert find_front(points) == [(2, 1.0)]


def test_tolerances_apply_to_the_last_accepted_error():
    points = [(1, 100.0), (2, 94.0), (3, 88.0), (4, 70.0)]
    expected = [(1, 100.0), (3, 88.0), (4, 70.0)]
    assert find_front(points, relative_tolerance=0.1) == expected
    assert find_front(points, absolute_tolerance=10) == expected
    assert find_front(points, relative_tolerance=lambda size: size / 20) == [(1, 100.0), (4, 70.0)]


def test_kept_item_represents_its_size_even_if_dominated():
    points = [(1, 5.0), (2, 1.0), (2, 9.0), (3, 6.0), (4, 4.0)]
    assert find_front(points, keep=lambda point: point[1] == 9) == [(1, 5.0), (2, 9.0), (4, 4.0)]
