"""`gpu-cascade rumor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import gpu_cascade

from ..errors import InputError
from . import options
from .output import (
    Row,
    as_cell,
    counted,
    credible_line,
    print_json,
    print_table,
    printable,
    save_csv,
    ties,
)

if TYPE_CHECKING:
    from ..model.spaces.graphs import Graph
    from ..rumors.laws import DistanceLaw
    from ..rumors.rankings import Ranking

Method = Literal[
    "posterior", "map-bfs", "bfs", "rumor-centrality", "jordan", "distance", "neighbour"
]
Files = list[Path] | None

_FAMILIES = {"zipf": "Zipf", "geometric": "Geometric", "poisson": "TruncatedPoisson"}
_SPELLINGS = "zipf[:THETA], geometric[:THETA], poisson[:THETA], uniform, empirical:W1,W2,..."


def rumor(
    graph: Annotated[
        Path, typer.Argument(help="An edge list, GML, GraphML, Pajek or Matrix Market; or a .gz.")
    ],
    infected: Annotated[
        list[Path],
        typer.Option(help="The infected nodes. Repeat it for independent rumors from one source."),
    ],
    protected: Annotated[Files, typer.Option(help="The nodes that the anti-rumor reached.")] = None,
    unknown: Annotated[Files, typer.Option(help="The nodes whose state is not known.")] = None,
    protector: Annotated[
        str | None, typer.Option(metavar="NODE", help="Where the anti-rumor waits for the rumor.")
    ] = None,
    distance: Annotated[
        str | None,
        typer.Option(metavar="LAW", help=f"Of the hops from source to protector: {_SPELLINGS}"),
    ] = None,
    longest: Annotated[
        int | None, typer.Option(min=1, help="The most hops that the law allows.")
    ] = None,
    suspects: Annotated[
        Path | None, typer.Option(help="The possible sources, with weights if they differ.")
    ] = None,
    method: Annotated[
        Method, typer.Option(help="Only the first gives probabilities.")
    ] = "posterior",
    columns: Annotated[
        str | None, typer.Option(metavar="FROM,TO", help="The columns of an edge list's nodes.")
    ] = None,
    rates: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column or attribute of edge rates.")
    ] = None,
    sweeps: Annotated[int | None, typer.Option(help="The budget for sampling.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many nodes to list.")] = 10,
    seed: options.Seed = 0,
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Find where a rumor began, from a snapshot of a network."""
    from .. import network
    from ..files.networks import read_graph
    from ..files.nodelists import read_nodes

    ends = [name.strip().lower() for name in columns.split(",")] if columns else []
    if len(ends) not in (0, 2) or len(set(ends)) < len(ends):
        raise InputError(f"--columns must be like source,target; got {columns!r}")
    files = {"infected": infected, "protected": protected, "unknown": unknown}
    if any(paths and len(paths) != len(infected) for paths in files.values()):
        raise InputError("give --protected and --unknown once for each --infected, or not at all")
    if len(infected) > 1 and method != "posterior":
        raise InputError("only the posterior can pool several snapshots")
    law, sampling = parse_law(distance, longest), network.Sampling(sweeps=sweeps)

    whole = read_graph(graph, ends, rates)
    snapshots: list[Row] = [
        {state: list(read_nodes(paths[k], whole)) for state, paths in files.items() if paths}
        | {"protector": protector}
        for k in range(len(infected))
    ]
    prior = read_nodes(suspects, whole, weighted=True) if suspects else None
    settings: Row = {"distance": law, "seed": seed, "prior": prior, "sampling": sampling}
    if len(snapshots) > 1:
        found = network.pool(whole, snapshots, **settings)
    else:
        found = network.locate(whole, **snapshots[0], method=method, **settings)

    answer = _answer(whole, found, top)
    if json:
        print_json(answer)
    else:
        _print_answer(answer)
    if csv:
        table = found.table()
        save_csv(table.assign(node=table["node"].map(as_cell)), csv)
    if plot:
        from .diagrams import draw_rumor
        from .plots import save

        save(draw_rumor(found, snapshots[0], answer), plot)


def parse_law(text: str | None, longest: int | None) -> "DistanceLaw | None":
    if text is None:
        if longest is not None:
            raise InputError("--longest needs --distance")
        return None
    name, _, numbers = (part.strip() for part in text.lower().partition(":"))
    try:
        values = [float(number) for number in numbers.split(",")] if numbers else []
    except ValueError:
        name, values = "", []
    if name in _FAMILIES and len(values) < 2:
        return getattr(gpu_cascade, _FAMILIES[name])(*values, longest=longest)
    if name == "uniform" and not values:
        return gpu_cascade.Uniform(longest)
    if name == "empirical" and values:
        return gpu_cascade.Empirical(values[:longest])
    raise InputError(f"--distance must be one of {_SPELLINGS}; got {text!r}")


def _answer(graph: "Graph", found: "Ranking", top: int) -> Row:
    from ..rumors.rankings import SourcePosterior

    answer = {"estimate": found.estimate, "tied": found.tied, "credible_set": None}
    if isinstance(found, SourcePosterior):
        answer |= {"credible_set": found.credible_set(), "central": found.central}
        answer |= {"probability": found.mode_probability, "error": found.error}
        answer |= {"converged": found.converged, "sweeps": found.sweeps}
    about = {
        "method": found.method,
        "theta": found.theta,
        "nodes": len(graph),
        "edges": graph.edges,
    }
    return answer | {"ranking": found.table().head(top).to_dict("records")} | about


def _print_answer(answer: Row) -> None:
    estimate, inside = printable(answer["estimate"]), answer["credible_set"]
    estimate += ties(answer["tied"], "node")
    if inside is None:
        print(f"Best source by {answer['method']}: {estimate}")
        print("Its scores are not probabilities; the default method gives those.")
    else:
        print(f"Most probable source: {estimate}, with probability {answer['probability']:.2g}")
        print(f"Fewest expected hops to the source: {printable(answer['central'])}")
        print(credible_line(inside, "node"))
    if answer["theta"] is not None:
        print(f"Learnt theta: {answer['theta']:.2f}. One snapshot says little about it.")

    print()
    style = ".6g" if inside is None else ".4f"
    rows = enumerate((row.values() for row in answer["ranking"]), 1)
    cells = ([str(rank), printable(node), format(value, style)] for rank, (node, value) in rows)
    print_table(["rank", *answer["ranking"][0]], cells)
    nodes, edges = counted(answer["nodes"], "node"), counted(answer["edges"], "edge")
    print(f"\nThe graph has {nodes} and {edges}.")
    if sweeps := answer.get("sweeps"):
        print(f"After {sweeps:,} sweeps, the error is {answer['error']:.2g} in total variation.")
    if not answer.get("converged", True):
        print("The chains do not yet agree, so the credible set is widened. Raise --sweeps.")
