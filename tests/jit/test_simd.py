"""The SIMD intrinsics against NumPy, at each width."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numba
import numpy as np
from formulant.jit import bit_blocks, lanes
from formulant.jit.simd import SIMD_WIDTH

@numba.njit
def transform(values, outputs, sums, bits):
    x = lanes.load(values, 1)
    lanes.store(outputs, 0, lanes.where(x > 0, lanes.sqrt(abs(x)), 1 - x / 2))
    lanes.store(outputs, 1, lanes.exp2(lanes.extract_exponent(abs(x))))
    lanes.accumulate_sums(sums, 0, lanes.evaluate_polynomial(x, (1.0, 2.0, 3.0)))
    block = bit_blocks.load(bits, 3) & ~bit_blocks.splat(1)
    return lanes.reduce_sum(-x), bit_blocks.reduce_sum(bit_blocks.count_set_bits(block))

rng = np.random.default_rng(0)
values, bits = rng.normal(size=(2, lanes.LANES)), rng.integers(2**64, size=11, dtype=np.uint64)
x, outputs, sums = values[1], np.empty_like(values), np.zeros(SIMD_WIDTH)
negated_sum, bit_count = transform(values, outputs, sums, bits)
assert np.allclose(outputs[0], np.where(x > 0, np.sqrt(abs(x)), 1 - x / 2))
assert np.array_equal(outputs[1], 2 ** np.floor(np.log2(abs(x))))
assert np.allclose([sums.sum(), negated_sum], [(1 + 2 * x + 3 * x**2).sum(), -x.sum()])
assert bit_count == np.bitwise_count(bits[3:] >> 1).sum()
print(lanes.LANES)
"""


def run_with_width(width):
    environment = os.environ | {"FORMULANT_SIMD_WIDTH": width}
    return subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(("width", "lane_count"), [("4", 32), ("8", 64)])
def test_intrinsics_match_numpy(width, lane_count):
    process = run_with_width(width)
    assert process.stdout == f"{lane_count}\n", process.stderr


def test_invalid_width_is_rejected():
    assert "FORMULANT_SIMD_WIDTH must be 4 or 8, got '5'." in run_with_width("5").stderr
