"""Turns samples into prometheus-client's families, which it writes in the format that a scraper asks for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from lpel.metrics.series import LATENCY_BOUNDS, PREFIX, SERIES, Key, Samples

_BOUNDS = [floatToGoString(bound) for bound in LATENCY_BOUNDS]  # type: ignore[no-untyped-call]


def families(samples: Samples) -> Iterator[Metric]:
    by_name: defaultdict[str, dict[Key, float]] = defaultdict(dict)
    for key, value in samples.items():
        by_name[key[0]][key[1:]] = value
    for name, series in SERIES.items():
        if series.kind == "histogram":
            histogram = HistogramMetricFamily(PREFIX + name, series.help, labels=series.labels)
            for labels, total in by_name[f"{name}_sum"].items():
                counts = accumulate(samples[f"{name}_bucket", *labels, str(le)] for le in LATENCY_BOUNDS)
                histogram.add_metric(labels, list(zip(_BOUNDS, counts, strict=True)), total)
            yield histogram
        else:
            kind = CounterMetricFamily if series.kind == "counter" else GaugeMetricFamily
            family = kind(PREFIX + name, series.help, labels=series.labels)
            for labels, value in by_name[name].items():
                family.add_metric(labels, value)
            yield family
