"""Runs the state machines until the engine has run a given number of times.

Each batch of histories has its own seed, so `--seed` with a failed batch's seed and `--runs 1`
repeats that batch alone.
"""

import argparse
import time
import warnings

from hypothesis import Phase, seed
from hypothesis.stateful import run_state_machine_as_test

from tests.gate_machine.machine import ContentMachine, GateMachine, WatermarkMachine, profile


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="stop after this many runs")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first batch")
    parser.add_argument("--shrink", action="store_true", help="shorten a failing history (slow)")
    arguments = parser.parse_args()

    # The engine's parser raises the limit, which hypothesis notices.
    warnings.filterwarnings("ignore", "The recursion limit will not be reset")
    phases = [Phase.generate, Phase.shrink] if arguments.shrink else [Phase.generate]
    batch = profile(max_examples=10, stateful_step_count=25, phases=phases)
    tally, started, number = GateMachine.tally, time.monotonic(), arguments.seed
    while tally["runs"] < arguments.runs:
        machine = WatermarkMachine if number % 4 == 0 else ContentMachine
        print(f"seed {number} ({machine.evidence}): ", end="", flush=True)
        run_state_machine_as_test(seed(number)(lambda new=machine: new()), settings=batch)
        print(f"{tally['runs']:,} runs so far", flush=True)
        number += 1
    print(
        f"{tally['runs']:,} runs, {tally['success']:,} builds, {tally['skipped']:,} skips, "
        f"{tally['failed']:,} failed builds and {tally['refusals']:,} refused runs, all as the "
        f"reference expects, in {time.monotonic() - started:.0f} s "
        f"(seeds {arguments.seed} to {number - 1})"
    )


if __name__ == "__main__":
    main()
