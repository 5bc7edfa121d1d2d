"""The long words of a text.

lpel run examples/long_words.py --input examples/data/voyage.txt
"""

import re

import snet


@snet.box(drop=["line"])
def words(line):
    for word in re.findall(r"[a-z]+", line.lower()):
        yield {"word": word}


net = words >> snet.where(lambda record: len(record["word"]) >= 14)
