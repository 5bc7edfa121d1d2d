"""The client of a detached job. It reads the job on standard input, and answers on standard output."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from typing import Any


def _read_job() -> list[Any]:
    from lpel.wire.shared_values import received
    from snet.model.shared_data import see_everywhere

    sys.path[:], data, (*parts, values) = pickle.load(sys.stdin.buffer)
    held = received(data)
    see_everywhere(pickle.loads(values))
    del held
    return list(map(pickle.loads, parts))


def _keep(name: str, cluster: str) -> None:
    # The parent's end tells whoever started it that nothing is left for them to wait for, or to kill.
    if os.fork():
        os._exit(0)

    from lpel.api.sharing.client import connect
    from lpel.client.stopping import Stopping
    from lpel.wire.pickling import dumps

    with contextlib.ExitStack() as cleanup:
        with open(os.dup(sys.stdout.fileno()), "wb") as answer:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            try:
                net, source, sink, options = _read_job()
                session = cleanup.enter_context(connect(name, address=cluster or None))
                job = session.submit(net, source, sink, **options)
                # Once this is answered, the instance lists the job.
                job.report(timeline=False)
            except Exception as error:
                answer.write(dumps(error))
                return
            answer.write(dumps(job.id))
        try:
            with Stopping(job):
                outcome: object = job.wait()
        except Exception as error:
            outcome = error
        print(f"job {job.id} ({job.name}) {job.status()}: {outcome}", file=sys.stderr)


if __name__ == "__main__":
    _keep(*sys.argv[1:])
