"""Choosing which of a round's splits its trees keep, and writing those trees out.

`nodes` has the dtype `NODE`, with children after their parents. `kept` is a bool for each node.
"""

import numpy as np

from dboost.kernels.cells import COUNT, HESSIAN
from dboost.kernels.jit import Array, inline, kernel


@inline
def _precedes(nodes: Array, one: int, other: int) -> bool:
    """Order two nodes by gain. Ties go by path, because a node's number depends on how nodes were batched."""
    gain, other_gain = nodes[one]["gain"], nodes[other]["gain"]
    return bool(gain > other_gain or (gain == other_gain and nodes[one]["path"] < nodes[other]["path"]))


@kernel
def choose_best_first(nodes: Array, outputs: int, max_leaves: int) -> Array:
    """Return the nodes that best-first growth would split if the nodes not yet split had children of no gain.

    Once all the chosen nodes are split, the choice is final and exact.
    """
    chosen, queue = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    count = 0
    for root in range(outputs):
        size, first, stop = 0, root, root + 1
        for _ in range(max_leaves - 1):
            for node in range(first, stop):
                if nodes[node]["feature"] >= 0:  # The queue is sorted, with the best last.
                    position, size = size, size + 1
                    while position > 0 and _precedes(nodes, queue[position - 1], node):
                        queue[position] = queue[position - 1]
                        position -= 1
                    queue[position] = node
            if size == 0:
                break
            size -= 1
            chosen[count] = queue[size]
            first = nodes[queue[size]]["left"]
            stop, count = first + 2 if first else 0, count + 1
    return chosen[:count]


@kernel
def settle(nodes: Array, kept: Array, least_gain: float) -> Array:
    """Prune, from the leaves up, the `kept` splits that gain too little and have no kept split below them.

    Returns for each node its own number, or that of the leaf above it if it is pruned away.
    """
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node]["left"]
        if kept[node] and nodes[node]["gain"] <= least_gain and not (kept[left] or kept[left + 1]):
            kept[node] = False
    owners = np.empty(len(nodes), np.int64)
    for node in range(len(nodes)):
        parent = nodes[node]["parent"]
        owners[node] = node if nodes[node]["depth"] == 0 or kept[parent] else owners[parent]
    return owners


@kernel
def enforce_monotone(nodes: Array, kept: Array, features: Array, values: Array) -> None:
    """Give each split the mean value of its leaves, then clip `values` so that monotone constraints hold."""
    for node in range(len(nodes) - 1, -1, -1):
        if kept[node]:
            left = nodes[node]["left"]
            share = nodes[left]["sums"][HESSIAN] / max(1, nodes[node]["sums"][HESSIAN])
            values[node] = share * values[left] + (1.0 - share) * values[left + 1]
    lowest, highest = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for node in range(len(nodes)):
        if kept[node]:
            left = nodes[node]["left"]
            for child in range(left, left + 2):
                lowest[child], highest[child] = lowest[node], highest[node]
                values[child] = min(max(values[child], lowest[node]), highest[node])
            direction = features[nodes[node]["feature"]]["direction"]
            if direction != 0:
                low, high = left + (direction < 0), left + (direction > 0)
                middle = (values[low] + values[high]) / 2 if values[low] <= values[high] else values[node]
                highest[low] = lowest[high] = middle
                values[low], values[high] = min(values[low], middle), max(values[high], middle)


@kernel
def write_trees(
    nodes: Array,
    kept: Array,
    values: Array,
    features: Array,
    upper_edges: Array,
    hessian_step: float,
    table: Array,
    starts: Array,
) -> None:
    """Write each output's tree, breadth first, to a zeroed table of `TREE_NODE`s. `starts` gets the bounds."""
    queue, position = np.empty(len(table), np.int64), 0
    for root in range(len(starts) - 1):
        queue[position], stop = root, position + 1
        while position < stop:
            number = queue[position]
            node, row = nodes[number], table[position]
            row["value"], row["count"] = values[number], node["sums"][COUNT]
            row["cover"] = node["sums"][HESSIAN] * hessian_step
            if kept[number]:
                feature = features[node["feature"]]
                row["left"], row["feature"], row["gain"] = stop - starts[root], node["feature"], node["gain"]
                queue[stop], queue[stop + 1], stop = node["left"], node["left"] + 1, stop + 2
                if feature["categorical"]:
                    for word in range(4):
                        row["goes_right"][word] = node["goes_right"][word]
                else:
                    row["threshold"] = upper_edges[feature["start"] + node["last_left"]]
                    row["goes_right"][0] = node["goes_right"][0] & np.uint64(1)
            position += 1
        starts[root + 1] = stop
