"""Times the page of a `bench` run on the speed corpus in Chromium, also at ten times the size.

    CONVSEARCH_DATA=... python benchmarks/report_page.py

It needs the extra `dev`, and `chromium` on the PATH. The large run repeats the small one's turns.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace
from playwright.sync_api import Browser, sync_playwright
from speed_corpus import get_corpus_arguments, make_speed_driver
from tracks import TOPIOCQA

from convsearch_agents.bench import bench
from convsearch_env.evaluation import results as files
from convsearch_env.report import Comparison, save_report

AGENTS = ("question", "last-exchange", "history", "gold-rewrite", "oracle")
# Until the browser has drawn the next frame.
FILTER = """async (name) => {
  const select = document.querySelector("[aria-label='Show']"), started = performance.now();
  select.selectedIndex = [...select.options].findIndex((option) => option.text === name);
  select.dispatchEvent(new Event("change"));
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return performance.now() - started;
}"""


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def repeat_run(source: Path, folder: Path, times: int) -> None:
    results, encode = files.read_results(source), msgspec.json.Encoder().encode_lines
    folder.mkdir()
    with (folder / files.TURNS_FILE).open("wb") as file:
        for turns in files.read_turns(source, results):
            for copy in range(times):
                renamed = (
                    replace(
                        t,
                        turn_id=f"{copy}-{t.turn_id}",
                        conversation_id=f"{copy}-{t.conversation_id}",
                    )
                    for t in turns
                )
                file.write(encode(renamed))
    contexts = [
        replace(context, conversation_id=f"{copy}-{name}")
        for name, context in files.read_contexts(source).items()
        for copy in range(times)
    ]
    (folder / files.CONTEXT_FILE).write_bytes(encode(contexts))
    rows = [replace(row, turns=row.turns * times) for row in results.agents]
    (folder / files.RESULTS_FILE).write_bytes(msgspec.json.encode(replace(results, agents=rows)))


def time_page(browser: Browser, folder: Path) -> str:
    path, page = folder / files.REPORT_FILE, browser.new_page()
    making = seconds(lambda: save_report(Comparison.of([folder]), path))
    opening = seconds(lambda: (page.goto(path.as_uri()), page.wait_for_selector(".play")))
    filtering = max(
        page.evaluate(FILTER, name) for name in ("missed retrieval", "wrong action", "all")
    )
    return (
        f"{page.inner_text('#tally')}: made in {making:.1f} s, {path.stat().st_size / 1e6:.0f} MB, "
        f"opens in {opening:.2f} s, filters in {filtering:.0f} ms"
    )


def main() -> None:
    make_speed_driver()  # exits if a data file is missing
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        bench(TOPIOCQA.env_id, AGENTS, get_corpus_arguments(), run := Path(name, "run"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for times in (1, 10):
            repeat_run(run, folder := Path(name, str(times)), times)
            print(f"{len(AGENTS)} agents, {time_page(browser, folder)}")


if __name__ == "__main__":
    main()
