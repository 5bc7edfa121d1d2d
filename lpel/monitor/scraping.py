"""Reads an instance's endpoint."""

from __future__ import annotations

import http.client
import urllib.request
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from lpel.errors import InstanceError, OptionError
from lpel.metrics.labels import label
from lpel.metrics.series import PREFIX, SERIES, Key

# By a series' name without the prefix, and then by its labels in the order of `SERIES`.
Scrape = defaultdict[str, dict[Key, float]]

_TIMEOUT_SECONDS = 15


def endpoint_url(text: str) -> str:
    """From a URL, HOST:PORT or a port alone."""
    url = f"127.0.0.1:{text}" if text.isdecimal() else text
    url = url if "://" in url else f"http://{url}"
    if not url.startswith(("http://", "https://")):
        raise OptionError(f"{text!r} is not the address of an endpoint, such as http://127.0.0.1:9464")
    return url


def scrape(url: str) -> Scrape:
    # A proxy that is set for the web cannot reach this machine's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=_TIMEOUT_SECONDS) as response:
            body = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = label(str(getattr(error, "reason", error)))
        raise InstanceError(
            f"no metrics at {url}: {cause}. Start an instance with `lpel serve` or with --metrics-port."
        ) from None
    try:
        samples = _parse(body.decode())
    except (ValueError, KeyError):
        samples = defaultdict(dict)
    if not samples["instance_info"]:
        raise InstanceError(f"{url} answers, but not with the metrics of an lpel instance")
    return samples


def _parse(text: str) -> Scrape:
    samples: Scrape = defaultdict(dict)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            name = sample.name.removeprefix(PREFIX)
            if series := SERIES.get(name) or SERIES.get(family.name.removeprefix(PREFIX)):
                names = (*series.labels, "le") if "le" in sample.labels else series.labels
                samples[name][tuple(label(sample.labels[each]) for each in names)] = sample.value
    return samples
