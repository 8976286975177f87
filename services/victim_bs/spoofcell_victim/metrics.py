"""The victim's counts, in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from spoofcell_victim.events import VIOLATION
from spoofcell_victim.station import Station


def render_metrics(station: Station) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Counts(station))
    return generate_latest(registry)


class _Counts(Collector):
    def __init__(self, station: Station) -> None:
        self._station = station

    def collect(self) -> Iterator[Metric]:
        reports = CounterMetricFamily(
            "spoofcell_reports", "Reports since start", labels=["traffic"]
        )
        for traffic in ("ordinary", "probe", "scored"):
            reports.add_metric([traffic], self._station.received[traffic])
        violations = CounterMetricFamily(
            "spoofcell_violations", "Logged violations", labels=["cell"]
        )
        alerts = CounterMetricFamily("spoofcell_alerts", "Logged alerts", labels=["kind", "cell"])
        for kind, cell, count in self._station.events.counts():
            if kind == VIOLATION:
                violations.add_metric([str(cell)], count)
            else:
                alerts.add_metric([kind, str(cell)], count)
        full = self._station.database.full
        yield from (reports, violations, alerts)
        yield GaugeMetricFamily("spoofcell_log_full", "1 while reports are refused", value=full)
