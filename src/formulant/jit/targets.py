"""The named processors that a wheel carries machine code for."""

from typing import NamedTuple

_AVX2_FEATURES = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_AVX512_FEATURES = f"{_AVX2_FEATURES},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"


class Target(NamedTuple):
    """A processor as LLVM names it, with the SIMD width that its kernels use."""

    cpu_name: str
    cpu_features: str
    simd_width: int

    def to_environment(self) -> dict[str, str]:
        """Return the variables that make a new process compile for this target."""
        return {
            "NUMBA_CPU_NAME": self.cpu_name,
            "NUMBA_CPU_FEATURES": self.cpu_features,
            "FORMULANT_SIMD_WIDTH": str(self.simd_width),
        }


_TARGETS = Target("x86-64-v4", _AVX512_FEATURES, 8), Target("x86-64-v3", _AVX2_FEATURES, 4)


def list_supported_targets(cpu_features: str) -> list[Target]:
    """Return the targets whose code runs on a processor with the comma-separated `cpu_features`."""
    available = set(cpu_features.split(","))
    return [target for target in _TARGETS if available.issuperset(target.cpu_features.split(","))]
