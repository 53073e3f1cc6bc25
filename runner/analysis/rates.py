"""GB/s and GFLOP/s, from a matrix's `bytes` and `flops`."""

from collections.abc import Mapping

from runner.model.experiment import Metric

_RATES = {
    "bytes": Metric(name="gb_per_second", title="GB/s", unit="rate"),
    "flops": Metric(name="gflop_per_second", title="GFLOP/s", unit="rate"),
}
RATE_METRICS = tuple(_RATES.values())


def rates(amounts: Mapping[str, float], seconds: float | None) -> dict[str, float | None]:
    return {m.name: amounts[key] / seconds / 1e9 if seconds and key in amounts else None for key, m in _RATES.items()}
