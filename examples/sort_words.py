"""Writes the long words of a text to one output, and how often each word occurs to another.

lpel run examples/sort_words.py -i examples/data/voyage.txt -o long=long.jsonl -o counts=counts.csv
"""

import snet

words = snet.flat_map(lambda record: ({"word": word} for word in record["line"].lower().split()))

net = words >> snet.tee(
    snet.where(lambda record: len(record["word"]) > 12) >> snet.to("long"),
    snet.fold("word", n=snet.count()) >> snet.to("counts"),
)
