"""Runs a trial cluster, since the process of the tests has a Ray of its own. It takes one call a line."""

import json
import os
import sys

from lpel.cluster.trial import trial_cluster

if __name__ == "__main__":
    with trial_cluster() as cluster:
        nodes = [cluster.add_node(1) for _ in range(3)]
        print(json.dumps([cluster.address, nodes, dict(os.environ)]), flush=True)
        for line in sys.stdin:
            method, argument = json.loads(line)
            print(json.dumps(getattr(cluster, method)(argument)), flush=True)
