"""The caveats that go wherever a figure is shown."""

from convsearch_env.driver import Driver
from convsearch_env.evaluation.coverage import describe_missing_gold
from convsearch_env.options import POOLED_CORPORA


def comparability_notes(driver: Driver) -> list[str]:
    data, notes = driver.data, []
    if data.benchmark.is_synthetic:
        notes.append("Synthetic data: not comparable with figures on real conversations.")
    elif driver.corpus in POOLED_CORPORA:
        notes.append("Pooled corpus: not comparable with published figures on the full corpus.")
    if (size := len(data.conversations)) < (whole := len(data.whole.conversations)):
        notes.append(f"A sample: {size:,} of the split's {whole:,} conversations.")
    turns = data.turns.values()
    if data.benchmark.scoring == "leave-one-out" and all(len(t.references) == 1 for t in turns):
        notes.append("One reference per turn: not comparable with F1 and EM against several.")
    if data.whole.skipped:
        notes.append(f"Turns of the split left out for having no label: {data.whole.skipped:,}.")
    if missing_gold := describe_missing_gold(driver):
        notes.append(missing_gold)
    return notes
