"""The boxes of mergesort.snet."""

import heapq


def halve(items, node):
    if len(items) <= 1:
        yield {"run": items, "<node>": node}
    else:
        middle = len(items) // 2
        yield {"items": items[:middle], "<node>": 2 * node}
        yield {"items": items[middle:], "<node>": 2 * node + 1}


def merge(left, right):
    return {"run": list(heapq.merge(left, right))}
