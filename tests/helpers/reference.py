"""Boosting by brute force, in floats: no bins, no histograms, and no code shared with the library."""

import numpy as np
from scipy.special import expit, softmax


def derivatives(scores, y, kind):
    if kind == "regression":
        return scores - y[:, None], np.ones_like(scores)
    if kind == "binary":
        return expit(scores) - y[:, None], expit(scores) * expit(-scores)
    residuals = softmax(scores, axis=1) - np.eye(scores.shape[1])[y]
    return residuals, abs(residuals)


def leaf(g, h, params):
    """The best weight for these rows, and twice the loss that it saves."""
    G, H = g.sum(), h.sum() + params["reg_lambda"]
    weight = -np.sign(G) * max(abs(G) - params["reg_alpha"], 0) / H
    if params["max_delta_step"]:
        weight = np.clip(weight, -params["max_delta_step"], params["max_delta_step"])
    return weight, -(2 * G * weight + H * weight**2 + 2 * params["reg_alpha"] * abs(weight))


def candidates(column, rows):
    """(threshold, missing_left) of each way to part `rows`, in the order that breaks ties."""
    everywhere = np.unique(column[~np.isnan(column)])
    here = np.unique(column[rows][~np.isnan(column[rows])])
    has_missing = np.isnan(column[rows]).any()
    for value in here[:-1]:
        threshold = (value + everywhere[everywhere > value][0]) / 2
        for missing_left in [False, True] if has_missing else [threshold >= 0]:
            yield threshold, missing_left
    if has_missing and len(here):
        yield np.inf, False


def grow_tree(X, g, h, params):
    """The nodes in breadth-first order, and what the tree adds to each row."""
    nodes, added, queue = [], np.zeros(len(X)), [(np.arange(len(X)), 0)]
    for rows, depth in queue:
        weight, own_score = leaf(g[rows], h[rows], params)
        node = {"left": -1, "gain": 1e-6, "cover": h[rows].sum(), "value": params["learning_rate"] * weight}
        for feature in range(X.shape[1] if depth < params["max_depth"] else 0):
            x = X[rows, feature]
            for threshold, missing_left in candidates(X[:, feature], rows):
                goes_left = np.where(np.isnan(x), missing_left, x <= threshold)
                sides = rows[goes_left], rows[~goes_left]
                if min(h[side].sum() for side in sides) < params["min_child_weight"]:
                    continue
                gain = sum(leaf(g[side], h[side], params)[1] for side in sides) - own_score
                if gain > node["gain"] + 1e-9 and gain >= params["gamma"]:
                    node |= {"left": len(queue), "gain": gain, "feature": feature, "threshold": threshold}
                    node |= {"missing_left": missing_left}
                    best_sides = sides
        if node["left"] < 0:
            node |= {"gain": 0.0, "feature": 0, "threshold": 0.0, "missing_left": False}
            added[rows] = node["value"]
        else:
            queue += [(side, depth + 1) for side in best_sides]
        nodes.append(node)
    return nodes, added


def boost(X, y, weights, kind, params):
    """All nodes as a dict of arrays, and the raw scores of the rows."""
    if kind == "regression":
        start = [np.average(y, weights=weights)]
    else:
        logs = np.log(np.bincount(y, weights))
        start = np.diff(logs) if kind == "binary" else logs - logs.mean()
    nodes, scores = [], np.tile(start, (len(X), 1))
    for _ in range(params["n_estimators"]):
        g, h = derivatives(scores, y, kind)
        for output in range(scores.shape[1]):
            tree, added = grow_tree(X, g[:, output] * weights, h[:, output] * weights, params)
            nodes += tree
            scores[:, output] += added
    return {name: np.array([node[name] for node in nodes]) for name in nodes[0]}, scores
