"""Runs our scenarios under many random schedules of one to three faults, on every core."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from random import Random

from agentsrt.testing import SimFailure, simulate
from agentsrt.testing.faults import DEFAULT_FAULTS, Plan, can_strike
from support.chaos_app import app
from support.scenarios import SCENARIOS

SCHEDULES_PER_BATCH = 250
MAX_FAULTS = 3
"""Fewer than the crashes after which a turn rightly gives up."""


def boundaries_of(scenario, plan):
    trace = simulate(app, scenario, replay=str(plan)).trace
    return [step for step in trace if step.boundary is not None]


def run_batch(number):
    """Each schedule adds one fault to the last, at a boundary that the last really reached."""
    chance, name = Random(number), list(SCENARIOS)[number % len(SCENARIOS)]
    tried, plan = set(), Plan()
    try:
        while len(tried) < SCHEDULES_PER_BATCH:
            plan = Plan(chance.getrandbits(32))
            later = boundaries_of(SCENARIOS[name], plan)
            while later and len(plan.faults) < MAX_FAULTS:
                step = chance.choice(later)
                fault = chance.choice([each for each in DEFAULT_FAULTS if can_strike(each, step)])
                plan = plan.then(fault, step.boundary)
                tried.add(plan)
                later = boundaries_of(SCENARIOS[name], plan)[step.boundary :]
    except SimFailure as failure:
        return len(tried), f"Scenario {name} failed under {plan}:\n{failure}"
    return len(tried), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=50_000)
    parser.add_argument("--first-batch", type=int, default=0, help="Each batch has its own seeds.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    batches = -(-options.schedules // SCHEDULES_PER_BATCH)
    numbers = range(options.first_batch, options.first_batch + batches)
    began, total, failures = time.monotonic(), 0, 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for count, failure in pool.map(run_batch, numbers):
            total += count
            failures += failure is not None
            print(failure or f"{total} schedules", flush=True)
    print(f"{total} schedules, {failures} violations, {time.monotonic() - began:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
