"""CPU time of a pretrained model on a trace: in a plain loop, and in groups under a latency target.

It needs PyTorch and Transformers, which downloads the model. Both ways give the model one thread, which is
cheapest, and neither counts loading it.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.groups import load_of, made_up
from lpel.io.trace import Trace

Model = Callable[[list[str]], list[Any]]
_NEW_TOKENS = 8
MODELS = {
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "classify": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "generate": "distilbert/distilgpt2",
}


def load(task: str) -> Model:
    import torch
    import transformers

    torch.set_num_threads(1)
    kind = {
        "embed": transformers.AutoModel,
        "classify": transformers.AutoModelForSequenceClassification,
        "generate": transformers.AutoModelForCausalLM,
    }[task]
    model = kind.from_pretrained(MODELS[task])
    side = "left" if task == "generate" else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[task], padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def run(texts: list[str]) -> list[Any]:
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        with torch.inference_mode():
            if task == "generate":
                tokens = model.generate(
                    **inputs, max_new_tokens=_NEW_TOKENS, pad_token_id=tokenizer.pad_token_id
                )
                return list(tokenizer.batch_decode(tokens, skip_special_tokens=True))
            outputs = model(**inputs)[0]
            if task == "classify":
                return list(outputs.argmax(1).tolist())
            mask = inputs["attention_mask"][..., None]
            return list(((outputs * mask).sum(1) / mask.sum(1)).tolist())

    run(["warm up"] * 2)
    return run


class Answer:
    def __init__(self, task: str) -> None:
        self._model = load(task)

    def __call__(self, text: list[str]) -> snet.Record:
        return {"answer": self._model(text)}


def in_a_loop(task: str, texts: list[str], arrivals: list[float]) -> tuple[float, float]:
    model, latencies = load(task), []
    cpu, began = time.process_time(), time.monotonic()
    for text, at in zip(texts, arrivals, strict=True):
        time.sleep(max(began + at - time.monotonic(), 0))
        model([text])
        latencies.append(time.monotonic() - began - at)
    return time.process_time() - cpu, statistics.quantiles(latencies, n=100, method="inclusive")[98]


def in_groups(task: str, texts: list[str], arrivals: list[float], latency: float) -> tuple[float, float]:
    readings = []

    def take(record: snet.Record) -> None:
        if record["number"] == len(texts) - 1:
            readings.append(tree.cpu_seconds(family))

    def records() -> Any:
        # It is first read when the cores have loaded the model.
        readings.append(tree.cpu_seconds(family))
        yield from ({"number": number, "text": text} for number, text in enumerate(texts))

    trace = Trace(arrivals, [1] * len(arrivals), arrivals[-1] + 1)
    with lpel.launch() as session:
        family = tree.family()
        box = snet.box(Answer, batch=32, threads=1)(task)
        report = session.submit(box, records(), take, trace=trace, latency=latency).wait()
    return tree.cpu_since(*readings), report.latency_p99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "examples/data/voyage.txt")
    parser.add_argument("--words", type=int, default=8, help="in each record")
    parser.add_argument("--rate", type=float, default=6, help="the trace is scaled to this mean rate")
    parser.add_argument("--records", type=int, default=120)
    parser.add_argument("--latency", type=float, default=3)
    given = parser.parse_args()
    times = (load_of(given.trace) if given.trace else made_up(is_bursty=True))[0][: given.records]
    arrivals = [(at - times[0]) * len(times) / (times[-1] - times[0]) / given.rate for at in times]
    words = cycle(given.text.read_text().split())
    texts = [" ".join(islice(words, given.words)) for _ in arrivals]
    rows = [
        [f"latency={given.latency:g}", *in_groups(given.model, texts, arrivals, given.latency)],
        ["plain loop", *in_a_loop(given.model, texts, arrivals)],
    ]
    print(tabulate(rows, [MODELS[given.model], "CPU s, whole tree", "p99 s"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
