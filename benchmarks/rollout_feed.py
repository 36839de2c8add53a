"""How many rollouts a second one `convsearch serve` feeds to processes that act as trainers.

CONVSEARCH_DATA=... python benchmarks/rollout_feed.py
"""

import argparse
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from threading import Barrier

from hardware import get_processor_name
from reporting import print_row
from serving import served
from speed_corpus import make_speed_driver
from tracks import TOPIOCQA

from convsearch_env import Action, Driver, State
from convsearch_env.retrieval import Remote

TURNS, GROUP_SIZE, SEARCHES, HISTORY_WORDS = 16, 8, 2, 4
START_SECONDS = 600


def action_for(state: State, draw: random.Random) -> Action:
    """A group's queries differ, as sampled ones do."""
    if len(state.searches) == SEARCHES:
        return Action.answer(state.question)
    said = " ".join([state.question, *(f"{e.question} {e.response}" for e in state.history)])
    return Action.search(" ".join([state.question, *draw.choices(said.split(), k=HISTORY_WORDS)]))


def play_batch(driver: Driver, draw: random.Random) -> int:
    """Gives the number of rollouts."""
    starts = map(driver.start, draw.sample(driver.episode_ids, TURNS))
    live, finished = [start for start in starts for _ in range(GROUP_SIZE)], 0
    while live:
        steps = driver.step(live, [action_for(episode.state, draw) for episode in live])
        live = [step.episode for step in steps if step.result is None]
        finished += len(steps) - len(live)
    return finished


def trainer(url: str, ready: Barrier, seconds: float, seed: int) -> float:
    """Its rollouts a second. With no retries, any failure ends the script."""
    retriever = Remote(url, retries=0)
    driver = Driver.make(TOPIOCQA.env_id, split="dev", episode="turn", retriever=retriever)
    draw, rollouts = random.Random(seed), 0
    play_batch(driver, draw)
    ready.wait(START_SECONDS)
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        rollouts += play_batch(driver, draw)
    return rollouts / (time.perf_counter() - started)


def rollouts_a_second(url: str, processes: int, seconds: float) -> float:
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(processes) as pool:
        play = partial(trainer, url, manager.Barrier(processes), seconds)
        return sum(pool.map(play, range(processes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--seconds", type=float, default=20)
    parsed, index = parser.parse_args(), make_speed_driver().index
    if min(parsed.seconds, *parsed.processes) <= 0:
        parser.error("--processes and --seconds must be above 0")
    print(f"{len(index):,} passages, {os.process_cpu_count()} cores of {get_processor_name()}\n")
    print_row("processes", "rollouts a second", "queries a second")
    print_row(*["---:"] * 3)
    with served(index.folder) as url:
        for processes in parsed.processes:
            rate = rollouts_a_second(url, processes, parsed.seconds)
            print_row(str(processes), f"{rate:,.0f}", f"{SEARCHES * rate:,.0f}")


if __name__ == "__main__":
    main()
