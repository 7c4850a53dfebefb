"""`make bench`. With --publish it also rewrites the table and chart in docs/."""

from typing import Annotated

import torch
import typer

from benchmarks import publish
from benchmarks.commands import first_call_seconds
from benchmarks.workloads import WORKLOADS


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKLOADS))] = None,
    peers: Annotated[bool, typer.Option(help="Time the peers too.")] = True,
    to_docs: Annotated[bool, typer.Option("--publish", help="Write the rows to docs/.")] = False,
) -> None:
    """Race gdlib against its peers, with equal threads. A row names any peer that failed."""
    for name in set(names or []) - set(WORKLOADS):
        raise typer.BadParameter(f"{name} is not one of {', '.join(WORKLOADS)}")
    from threadpoolctl import threadpool_limits

    first_call = first_call_seconds() if peers and to_docs else None
    with threadpool_limits(torch.get_num_threads()):
        for name in names or WORKLOADS:
            workload = WORKLOADS[name]
            outcome = workload.race(workload.problem(), peers)
            print(publish.row(workload, outcome), flush=True)
            if first_call:
                publish.rewrite_docs({name: outcome}, first_call)


typer.run(main)
