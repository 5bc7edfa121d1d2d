"""How often each word occurs.

lpel run examples/mapreduce/word_count.py --input examples/data/voyage.txt --output counts.csv
"""

import pyarrow.compute as pc

import snet


@snet.box
def split(line):
    return {"word": line.split()}


count = snet.explode("word") >> snet.fold("word", n=snet.count())
net = split >> count


@snet.box(columns="arrow", drop=["line"])
def split_columns(line):
    line = pc.utf8_trim_whitespace(line)
    return pc.not_equal(line, ""), {"word": pc.utf8_split_whitespace(line)}


# The same result, with no Python object made for a word. Choose it with `--net in_columns`.
in_columns = split_columns >> count
