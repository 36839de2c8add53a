"""A reward is a set of named, weighted terms. A preset is a reward with a name."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from types import MappingProxyType

from msgspec import Struct

from convsearch_env.errors import OptionError, not_one_of
from convsearch_env.records import Turn
from convsearch_env.terms import (
    InformationGain,
    Transition,
    compute_ngram_outcome,
    count_retrievals,
    exact_match,
    mixed_initiative,
    outcome,
    rewrite_f1,
)

TermFunction = Callable[[Transition], float]
# `info["rewards"]` has these keys under every reward, so that runs can be compared.
PAPER_TERMS = ("outcome", "ig", "mia")


class Term(Struct, frozen=True):
    """A function of one step, and how its value is paid.

    Attributes:
        rising: Pay only the rise over the turn's best value so far, so a repeat earns nothing.
        needs: A field of `Turn`, such as "rewrite". Data in which no turn has it is refused.
    """

    function: TermFunction
    weight: float = 1.0
    rising: bool = False
    needs: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"A reward term must be a function, not {self.function!r}.")
        if not (isinstance(self.weight, Real) and math.isfinite(self.weight)):
            raise OptionError(f"A term's weight must be a finite number, not {self.weight!r}.")
        if self.needs is not None and self.needs not in Turn.__struct_fields__:
            raise not_one_of("field of a turn", self.needs, Turn.__struct_fields__)


class Reward:
    """Named terms, each a `Term` or a plain function with weight 1.

    >>> cost = Term(lambda step: step.kind == "search", weight=-0.05)
    >>> list(Reward.preset("convagent").with_terms(search_cost=cost, mia=None).terms)
    ['outcome', 'ig', 'search_cost']
    """

    def __init__(self, **terms: Term | TermFunction | None) -> None:
        self._terms = {
            name: term if isinstance(term, Term) else Term(term)
            for name, term in terms.items()
            if term is not None
        }
        self._zeros = dict.fromkeys([*PAPER_TERMS, *self._terms], 0.0)

    @classmethod
    def preset(cls, name: str) -> Reward:
        if not isinstance(name, str) or name not in PRESETS:
            raise not_one_of("reward", name, [*PRESETS, "a Reward"])
        return PRESETS[name]

    @property
    def terms(self) -> Mapping[str, Term]:
        return MappingProxyType(self._terms)

    def with_terms(self, **terms: Term | TermFunction | None) -> Reward:
        """A copy with these terms added or replaced. None removes a term."""
        for name, term in terms.items():
            if term is None and name not in self._terms:
                raise not_one_of("term", name, self._terms)
        return Reward(**{**self._terms, **terms})

    def zeros(self) -> dict[str, float]:
        """A new dict with 0 for every term."""
        return self._zeros.copy()

    def pay(
        self, step: Transition, best: Mapping[str, float]
    ) -> tuple[dict[str, float], Mapping[str, float]]:
        """The step's weighted reward by term, and each rising term's best value after it."""
        paid = self._zeros.copy()
        for name, term in self._terms.items():
            value = term.function(step)
            if type(value) is not float or not math.isfinite(value):
                value = _finite(name, value)
            if not value:
                continue
            if not term.rising:
                paid[name] = float(term.weight * value)
            elif (rise := value - best.get(name, 0.0)) > 0:
                paid[name], best = float(term.weight * rise), {**best, name: value}
        return paid, best

    def check_data(self, turns: Collection[Turn]) -> None:
        """Refuses data that lacks a label which a term needs, where it would always pay 0."""
        for name, term in self._terms.items():
            if term.needs and not any(getattr(turn, term.needs) for turn in turns):
                raise OptionError(
                    f"The reward's term {name!r} needs `{term.needs}` labels, and no turn of this "
                    "data has one. Choose another reward, or data with these labels."
                )

    def __repr__(self) -> str:
        return " + ".join(f"{term.weight:g} × {name}" for name, term in self._terms.items()) or "0"


def _finite(name: str, value: object) -> float:
    if hasattr(value, "__float__") and math.isfinite(number := value.__float__()):
        return float(number)
    raise OptionError(f"The reward term {name!r} returned {value!r}. Return a finite number.")


_CONVAGENT = Reward(
    outcome=outcome,
    ig=Term(InformationGain(), weight=0.5, rising=True),
    mia=Term(mixed_initiative, weight=0.5),
)
PRESETS = {
    "convagent": _CONVAGENT,
    "convagent-no-ig": _CONVAGENT.with_terms(ig=None),
    "convagent-no-mia": _CONVAGENT.with_terms(mia=None),
    "convagent-robust": _CONVAGENT.with_terms(
        outcome=compute_ngram_outcome, search_cost=Term(count_retrievals, weight=-0.02)
    ),
    "search-r1": Reward(outcome=exact_match),
    "chatr1": Reward(
        outcome=outcome, rewrite=Term(rewrite_f1, weight=0.2, rising=True, needs="rewrite")
    ),
}
