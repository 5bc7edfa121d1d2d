"""What a pretrained model costs on a trace: in a plain loop, and in groups with and without a latency target.

It needs PyTorch and Transformers, which downloads the model. Every way gives the model one thread, which is
cheapest, and none counts loading it. With `--gpu`, the board's energy is read too. Every way is watched for
the same time, so that none gains by ending early, and one more row has the loaded model do nothing.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.groups import load_of, made_up
from hwmodel.gpus import gpus
from lpel.io.trace import Trace

Model = Callable[[list[str]], list[Any]]
Row = tuple[float | None, ...]
_NEW_TOKENS = 8
_ROWS, _GPU_ROWS = 32, 256
MODELS = {
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "classify": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "generate": "distilbert/distilgpt2",
}


@dataclass(frozen=True)
class Choice:
    task: str
    name_or_folder: str
    on_gpu: bool


def load(choice: Choice) -> Model:
    import torch
    import transformers

    torch.set_num_threads(1)
    task, device = choice.task, "cuda" if choice.on_gpu else "cpu"
    kind = {
        "embed": transformers.AutoModel,
        "classify": transformers.AutoModelForSequenceClassification,
        "generate": transformers.AutoModelForCausalLM,
    }[task]
    model = kind.from_pretrained(choice.name_or_folder, dtype=torch.float32).to(device)
    side = "left" if task == "generate" else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(choice.name_or_folder, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def run(texts: list[str]) -> list[Any]:
        inputs = tokenizer(texts, padding=True, return_tensors="pt").to(device)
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
    def __init__(self, choice: Choice) -> None:
        self._model = load(choice)

    def __call__(self, text: list[str]) -> snet.Record:
        return {"answer": self._model(text)}


class Watch:
    """The CPU time of the process tree and the energy of the GPUs, for so many seconds from `start`."""

    def __init__(self, choice: Choice, seconds: float) -> None:
        self._gpus = gpus() if choice.on_gpu else []
        self._seconds = seconds

    def start(self) -> None:
        self._family = tree.family()
        self._cpu, self._joules = tree.cpu_seconds(self._family), self._read()
        self.began = time.monotonic()

    def finish(self) -> tuple[float, float | None]:
        sleep_until(self.began + self._seconds)
        cpu = tree.cpu_since(self._cpu, tree.cpu_seconds(self._family))
        return cpu, self._read() - self._joules if self._gpus else None

    def _read(self) -> float:
        return sum(gpu.joules() for gpu in self._gpus)


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def in_a_loop(choice: Choice, texts: list[str], arrivals: list[float], seconds: float) -> Row:
    model, watch, latencies = load(choice), Watch(choice, seconds), []
    watch.start()
    for text, at in zip(texts, arrivals, strict=True):
        sleep_until(watch.began + at)
        model([text])
        latencies.append(time.monotonic() - watch.began - at)
    return *watch.finish(), statistics.quantiles(latencies, n=100, method="inclusive")[98] if texts else None


def in_groups(
    choice: Choice, texts: list[str], arrivals: list[float], seconds: float, latency: float | None
) -> Row:
    watch, readings = Watch(choice, seconds), []

    def records() -> Iterator[snet.Record]:
        # It is first read when the cores have loaded the model.
        watch.start()
        yield from ({"number": number, "text": text} for number, text in enumerate(texts))

    def take(record: snet.Record) -> None:
        if record["number"] == len(texts) - 1:
            readings.extend(watch.finish())

    trace = Trace(arrivals, [1] * len(arrivals), arrivals[-1] + 1)
    box = snet.box(Answer, batch=_GPU_ROWS if choice.on_gpu else _ROWS, threads=1, gpus=int(choice.on_gpu))
    with lpel.launch() as session:
        report = session.submit(box(choice), records(), take, trace=trace, latency=latency).wait()
    return *readings, report.latency_p99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "examples/data/voyage.txt")
    parser.add_argument("--words", type=int, default=8, help="in each record")
    parser.add_argument("--rate", type=float, default=6, help="the trace is scaled to this mean rate")
    parser.add_argument("--records", type=int, default=120)
    parser.add_argument("--latency", type=float, default=3)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--folder", help="a copy of the model, to use instead of downloading it")
    given = parser.parse_args()
    times = (load_of(given.trace) if given.trace else made_up(is_bursty=True))[0][: given.records]
    arrivals = [(at - times[0]) * len(times) / (times[-1] - times[0]) / given.rate for at in times]
    words = cycle(given.text.read_text().split())
    texts = [" ".join(islice(words, given.words)) for _ in arrivals]
    choice = Choice(given.model, given.folder or MODELS[given.model], given.gpu)
    seconds = arrivals[-1] + given.latency
    ways: dict[str, Callable[[], Row]] = {
        "plain loop": partial(in_a_loop, choice, texts, arrivals, seconds),
        "no target": partial(in_groups, choice, texts, arrivals, seconds, None),
        f"latency={given.latency:g}": partial(in_groups, choice, texts, arrivals, seconds, given.latency),
    }
    if given.gpu:
        ways["no records"] = partial(in_a_loop, choice, [], [], seconds)
    # Each has a new process, since CUDA keeps a GPU awake until its process ends.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [[way, *pool.submit(run).result()] for way, run in ways.items()]
    print(tabulate(rows, [MODELS[given.model], "CPU s, whole tree", "GPU J", "p99 s"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
