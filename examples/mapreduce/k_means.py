"""Lloyd's k-means. The points are stored once for all rounds, and the centres change from one to the next."""

import numpy as np

import lpel
import snet

POINTS_PER_TASK = 20_000


def k_means(session, points, first_centres, rounds=100):
    all_points, centres = snet.shared(points), snet.shared(np.array(first_centres, float))

    @snet.box
    def assign(start):
        some, means = all_points.value[start : start + POINTS_PER_TASK], centres.value
        nearest = ((means**2).sum(axis=1) - 2 * some @ means.T).argmin(axis=1)
        for cluster in np.unique(nearest).tolist():
            members = some[nearest == cluster]
            yield {"cluster": cluster, "total": members.sum(axis=0), "size": len(members)}

    net = assign >> snet.fold("cluster", total=snet.sum("total"), size=snet.sum("size"))
    tasks = [{"start": start} for start in range(0, len(points), POINTS_PER_TASK)]
    for _ in range(rounds):
        moved = centres.value.copy()
        for result in session.submit(net, tasks):
            moved[result["cluster"]] = result["total"] / result["size"]
        if np.array_equal(moved, centres.value):
            break
        centres.set(moved)
    return centres.value


if __name__ == "__main__":
    random = np.random.default_rng(1)
    blobs = random.normal(size=(300_000, 2)) + random.choice([[0, 0], [6, 0], [3, 5]], 300_000)
    with lpel.launch() as session:
        print(k_means(session, blobs, [[0, 1], [1, 0], [1, 1]]).round(2))
