"""For each word, the documents that hold it. A document is a record with an `id` and a `text`.

lpel run examples/mapreduce/inverted_index.py --input documents.jsonl --output index.jsonl
"""

import snet


@snet.box
def distinct_words(text):
    return {"word": list(dict.fromkeys(text.split()))}


net = distinct_words >> snet.explode("word") >> snet.fold("word", documents=snet.collect("id"))
