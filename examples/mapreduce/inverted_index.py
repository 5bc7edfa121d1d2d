"""For each word, the documents that hold it. A document is a record with an `id` and a `text`.

lpel run examples/mapreduce/inverted_index.py --input documents.jsonl --output index.jsonl
"""

import pyarrow.compute as pc

import snet


@snet.box
def split(text):
    return {"word": text.split()}


index = snet.explode("word") >> snet.fold("word", documents=snet.collect("id", repeats=False))
net = split >> index


@snet.box(columns="arrow", drop=["text"])
def split_columns(text):
    text = pc.utf8_trim_whitespace(text)
    return pc.not_equal(text, ""), {"word": pc.utf8_split_whitespace(text)}


# The same result, with no Python object made for a word. Choose it with `--net in_columns`.
in_columns = split_columns >> index
