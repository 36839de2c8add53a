"""Reads the synthetic world from the outside, as an agent could: by titles and texts."""

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise

from convsearch_env.data.synthetic import generate

generated = cache(generate)


@cache
def turns_of(split, action=None):
    turns = (turn for each in generated(split).conversations for turn in each.turns)
    return [turn for turn in turns if action in (None, *turn.actions)]


@cache
def passages_by_id():
    return {passage.id: passage for passage in generated("dev").passages}


def name_of(passage):
    return passage.title.split(" (")[0]


def descriptor_of(passage):
    return re.search(r"\((.+)\)", passage.title)[1]


@cache
def descriptors_by_name():
    descriptors = defaultdict(set)
    for passage in generated("dev").passages:
        descriptors[name_of(passage)].add(descriptor_of(passage))
    return dict(descriptors)


def names_in(text):
    """The entities' names in `text`. A name has one or two words."""
    words = re.findall(r"\w+", text)
    candidates = [*words, *map(" ".join, pairwise(words))]
    return [candidate for candidate in candidates if candidate in descriptors_by_name()]


def subject_of(turn):
    (name,) = names_in(turn.rewrite)
    return name


def history_text(exchanges):
    return " ".join(f"{each.question} {each.response}" for each in exchanges)


def share(flags):
    flags = list(flags)
    return sum(flags) / len(flags)


def is_new_topic(turn):
    return bool(turn.history) and subject_of(turn) not in history_text(turn.history)


def phrasing(turn):
    """The rewrite without its subject."""
    name = subject_of(turn)
    descriptors = "|".join(descriptors_by_name()[name])
    return re.sub(rf"(the )?(({descriptors}) )?{name}", "X", turn.rewrite)
