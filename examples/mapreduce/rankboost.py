"""RankBoost: learns to rank relevant documents above the others, with one threshold on one feature a round.

`levels` has a row for each feature, with each document's value as one of 256 levels. It is stored once, and
the documents' weights once a round. A task is only the number of a feature.
"""

import numpy as np

import lpel
import snet


def best_threshold(levels, weights):
    """The level above which the weights add up to most, or to least."""
    histogram = np.zeros(256)
    np.add.at(histogram, levels, weights)  # `np.bincount` would first copy an array that is read-only.
    above = histogram.sum() - histogram.cumsum()
    threshold = int(np.abs(above).argmax())
    return {"threshold": threshold, "edge": float(above[threshold])}


def searching(session, levels):
    """A function that tries every feature under some weights."""
    all_levels, weights = snet.shared(levels), snet.shared(None)

    @snet.box
    def try_feature(feature):
        return best_threshold(all_levels.value[feature], weights.value)

    def search(new_weights):
        weights.set(new_weights)
        return session.submit(try_feature, [{"feature": feature} for feature in range(len(levels))])

    return search


def rankboost(search, levels, is_relevant, rounds):
    """Rules (feature, threshold, vote). A document scores the votes whose thresholds it passes."""
    signs = np.where(is_relevant, 1.0, -1.0)
    weights, rules = signs.copy(), []
    for _ in range(rounds):
        # The weights of the relevant documents add up to 1, and those of the others to -1.
        weights /= np.where(is_relevant, weights @ is_relevant, -weights @ ~is_relevant)
        best = max(search(weights), key=lambda found: abs(found["edge"]))
        vote = float(np.arctanh(np.clip(best["edge"], -0.999999, 0.999999)))
        rules.append((best["feature"], best["threshold"], vote))
        weights *= np.exp(-vote * signs * (levels[best["feature"]] > best["threshold"]))
    return rules


def made_up_documents(features, documents):
    """Relevance grows with the first feature and falls with the second. The others are noise."""
    random = np.random.default_rng(1)
    levels = random.integers(256, size=(features, documents), dtype=np.uint8)
    return levels, 2.0 * levels[0] - levels[1] + random.normal(0, 60, documents) > 300


if __name__ == "__main__":
    levels, is_relevant = made_up_documents(features=40, documents=200_000)
    with lpel.launch() as session:
        for rule in rankboost(searching(session, levels), levels, is_relevant, rounds=5):
            print("feature {} above {}: {:+.3f}".format(*rule))
