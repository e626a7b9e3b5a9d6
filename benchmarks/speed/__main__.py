"""Usage: python -m benchmarks.speed [CASE ...]"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.speed.cases import CASES, ROCKY, Bench
from benchmarks.speed.targets import report
from benchmarks.speed.timing import Timings


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rounds", default=5, show_default=True)
@click.option(
    "--peers",
    type=click.Path(path_type=Path),
    default=".peers",
    show_default=True,
    help="Where the other tools are installed.",
)
def main(cases: tuple[str, ...], rounds: int, peers: Path) -> None:
    """Time the cases in turn, round after round, so that a slow minute slows them alike."""
    timings = Timings()
    with TemporaryDirectory() as scratch:
        for command in (["init", "warm"], ["--config", "warm", "run"]):
            timings.run(None, Path(scratch), ROCKY, *command)
        prepared = []
        for name in cases or CASES:
            Path(scratch, name).mkdir()
            prepared.append(CASES[name](Bench(Path(scratch, name), peers, timings)))
        try:
            for _ in range(rounds):
                for round_ in prepared:
                    round_()
        finally:
            print(*report(timings), sep="\n")


main()
