"""The sum of the ratings in each category. A review is a record with a `category` and a `rating`.

lpel run examples/mapreduce/rating_sums.py --input reviews.jsonl
"""

import snet

net = snet.fold("category", reviews=snet.count("rating"), total=snet.sum("rating"))
