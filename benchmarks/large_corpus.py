"""A corpus of any size, mixed from the distractors' sentences."""

import random
import re
from collections.abc import Iterator

from speed_corpus import SPEED_CORPUS_SIZE, find_distractors, make_speed_driver

from convsearch_env import Passage
from convsearch_env.data.passages import read_passages

# With one of these in each passage, 25.7 million passages have over 10 million terms.
RARE_TERMS = 16_000_000
SIZES = (SPEED_CORPUS_SIZE, 1_000_000)


def corpus(count: int) -> Iterator[Passage]:
    """The speed corpus if `count` is `SPEED_CORPUS_SIZE`, and otherwise generated passages."""
    if count == SPEED_CORPUS_SIZE:
        return make_speed_driver().index.passages()
    return generated(count)


def generated(count: int) -> Iterator[Passage]:
    """Passages of about 100 words, each with a real title and an invented term."""
    real, draw = list(read_passages(find_distractors())), random.Random(0)
    sentences = [part for each in real for part in re.split(r"(?<=\.) ", each.text)]
    for number in range(count):
        text = " ".join(draw.choices(sentences, k=5))
        yield Passage(
            str(number), draw.choice(real).title, f"{text} x{draw.randrange(RARE_TERMS):x}"
        )
