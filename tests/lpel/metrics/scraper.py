"""Reads an endpoint as Prometheus would."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=60) as response:
        return response.read().decode()


class Reading:
    def __init__(self, instance):
        self.families = list(text_string_to_metric_families(fetch(instance.metrics_url)))

    def samples(self, name, **labels):
        every = [sample for family in self.families for sample in family.samples]
        return [s for s in every if s.name == f"lpel_{name}" and labels.items() <= s.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def labels(self, name, label):
        return {sample.labels[label] for sample in self.samples(name)}

    def counters(self):
        counting = [family for family in self.families if family.type != "gauge"]
        return {(s.name, *s.labels.items()): s.value for family in counting for s in family.samples}


def assert_no_counter_fell(before, after):
    now = after.counters()
    assert {key: (was, now[key]) for key, was in before.counters().items() if now[key] < was} == {}
