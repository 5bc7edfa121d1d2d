"""The lines that match a pattern.

lpel run examples/mapreduce/grep.py --input examples/data/voyage.txt --output found.txt
"""

import re

import snet


def grep(pattern):
    search = re.compile(pattern).search
    return snet.where(lambda record: search(record["line"]), name="grep")


net = grep(r"\b[A-Z][a-z]+ [A-Z][a-z]+\b")  # Names of two words, such as "Gull Rock".
