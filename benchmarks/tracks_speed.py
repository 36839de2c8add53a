"""Times `gym.make`, and `convsearch bench` of all baselines, on each track with cached indexes.

    python benchmarks/tracks_speed.py [--tracks topiocqa] [--rounds 3]

Each measurement is the wall time of a new process, including its start and imports.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from statistics import median

from hardware import get_processor_name
from reporting import print_row
from tracks import MTRAG, TRACKS, Track


def generate_commands(track: Track) -> Iterator[tuple[str, list[str]]]:
    """Each command's label and the interpreter's arguments. All use the default corpus."""
    for keywords in ("", f', split="{track.evaluation_split}"'):
        call = f'gym.make("{track.env_id}"{keywords})'
        yield call, ["-c", f"import gymnasium as gym, convsearch_env; {call}"]
    # MTRAG's published figures are on `human`, so untrained agents are scored there too.
    for suffix in ("", f"@{track.train_split}") if track is MTRAG else ("",):
        arguments = ["bench", track.env_id + suffix, "--agent", "baselines"]
        yield shlex.join(["convsearch", *arguments]), ["-m", "convsearch_cli", *arguments]


def time_process(arguments: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as output_directory:
        output_flags = ["--out", output_directory] if "bench" in arguments else []
        command = [sys.executable, *arguments, *output_flags]
        started = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{shlex.join(command)} exited with {process.returncode}:\n{process.stderr}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tracks", nargs="+", choices=TRACKS, default=list(TRACKS))
    parser.add_argument("--rounds", type=int, default=3, help="measurements per command")
    parsed = parser.parse_args()
    if parsed.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {parsed.rounds}")
    for name in parsed.tracks:
        TRACKS[name].build_indexes()
    print(f"{os.process_cpu_count()} cores of {get_processor_name()}, rounds: {parsed.rounds}\n")
    print_row("Command", "Median", "Slowest")
    print_row("---", "---:", "---:")
    for name in parsed.tracks:
        for label, arguments in generate_commands(TRACKS[name]):
            seconds = [time_process(arguments) for _ in range(parsed.rounds)]
            print_row(f"`{label}`", f"{median(seconds):.1f} s", f"{max(seconds):.1f} s")


if __name__ == "__main__":
    main()
