"""Slow oracles for rumors, straight from the model. They share no code with the package."""

from collections import Counter, defaultdict
from math import lgamma, log

import networkx as nx
import numpy as np


def count_orders(graph, source):
    """Every order in which a rumor could reach all of a graph, one by one."""

    def extend(reached):
        nodes = {end for node in reached for end in graph[node]} - reached
        return sum(extend(reached | {node}) for node in nodes) if nodes else 1

    return extend({source})


def snapshot_laws(graph, source, protector=None, active=False, allowed=None):
    """For each size in turn, the probability of each (infected, protected)."""
    law = {(frozenset([source]), frozenset([protector] * active)): 1.0}
    while law:
        yield law
        following = defaultdict(float)
        for (sick, safe), mass in law.items():
            arcs = [
                (node, end, edge.get("rate", 1))
                for node in sick | safe
                for end, edge in graph[node].items()
                if end not in sick and end not in safe
            ]
            total = sum(rate for *_, rate in arcs)
            for node, end, rate in arcs:
                is_safe = node in safe or end == protector
                if allowed is None or allowed(end, is_safe):
                    state = (sick, safe | {end}) if is_safe else (sick | {end}, safe)
                    following[state] += mass * rate / total
        law = following


def likelihood(graph, source, infected, protected=(), protector=None, unknown=()):
    """Summed over the sizes, which are equally likely."""

    def allowed(node, is_safe):
        return node in unknown or node in (protected if is_safe else infected)

    return sum(
        mass
        for law in snapshot_laws(graph, source, protector, allowed=allowed)
        for (sick, safe), mass in law.items()
        if sick.issuperset(infected) and safe.issuperset(protected)
    )


def normalised(weights):
    total = sum(weights.values())
    return {node: weight / total for node, weight in weights.items()}


def posterior(graph, infected, protected=(), protector=None, unknown=(), prior=lambda node: 1):
    nodes = [node for node in [*infected, *unknown] if node != protector]
    seen = infected, protected, protector, unknown
    return normalised({v: prior(v) and prior(v) * likelihood(graph, v, *seen) for v in nodes})


def distance_prior(graph, protector, weight, form="shell"):
    hops = nx.shortest_path_length(graph, protector)
    sizes = Counter(hops.values())
    return lambda node: weight(hops[node]) / (sizes[hops[node]] if form == "shell" else 1)


def total_variation(one, other):
    return sum(abs(one.get(node, 0) - other.get(node, 0)) for node in {*one, *other}) / 2


def breadth_first_scores(graph, root, infected, protected, protector, turn):
    """log P(order) and log R of the breadth-first tree, whose neighbours are sorted by `turn`."""
    order, tree, chance = [root], nx.DiGraph([(root, root)]), 0.0
    for node in order:
        for end in sorted(graph[node], key=turn):
            is_safe = node in protected or end == protector
            if end not in order and end in (protected if is_safe else infected):
                boundary = nx.cut_size(graph, order, weight="rate")
                chance += log(graph[node][end].get("rate", 1) / boundary)
                order.append(end)
                tree.add_edge(node, end)
    sizes = [len(nx.descendants(tree, node)) + 1 for node in order]
    return chance, lgamma(len(order) + 1) - np.log(sizes).sum()


def regular_tree(degree, depth):
    graph, leaves = nx.empty_graph(1), [0]
    for _ in range(depth):
        start = len(graph)
        for node in leaves:
            while graph.degree[node] < degree:
                graph.add_edge(node, len(graph))
        leaves = range(start, len(graph))
    return graph


def random_case(seed, most=11):
    """A small graph with cycles and a snapshot of it, with any of the things that it can have."""
    random = np.random.default_rng(seed)
    count = int(random.integers(6, most + 1))
    graph = nx.random_labeled_tree(count, seed=seed)
    graph.add_edges_from(random.choice(count, 2, replace=False).tolist() for _ in range(count // 2))
    is_rated = random.random() < 0.5
    for *_, edge in graph.edges(data=True):
        edge["rate"] = float(np.exp(random.normal())) if is_rated else 1.0
    source, protector = random.choice(count, 2, replace=False).tolist()
    protector = protector if random.random() < 0.6 else None
    law = list(snapshot_laws(graph, source, protector))[random.integers(3, count)]
    sick, safe = list(law)[random.choice(len(law), p=list(law.values()))]
    share = random.choice([0, 0.2, 0.5])
    unknown = {node for node in graph if random.random() < share} - {min(sick)}
    unknown -= {protector} if safe - unknown else set()
    states = {"infected": sick - unknown, "protected": safe - unknown, "unknown": unknown}
    return graph, is_rated, states | {"protector": protector}


def assert_frequencies(counts, law):
    """Pearson's test, at a level that a right sampler misses once in 10,000 seeds."""
    from scipy.stats import chi2

    total = sum(counts.values())
    assert set(counts) <= set(law)
    statistic = sum((counts[key] - total * p) ** 2 / (total * p) for key, p in law.items())
    assert statistic <= chi2.isf(1e-4, max(len(law) - 1, 1))
