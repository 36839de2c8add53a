"""Invented, pronounceable names."""

from convsearch_env.data.synthetic.dice import Dice
from convsearch_env.data.synthetic.kinds import PERSON
from convsearch_env.data.synthetic.schema import Kind, combined, listed

_FIRST_SYLLABLES = listed(
    "Bal, Bren, Brod, Cal, Cor, Dal, Dov, Drav, Eld, Esk, Far, Fen, Gal, Gor, Grev, Hal, Hev, "
    "Ilm, Isk, Jor, Jel, Kal, Kev, Kren, Lor, Lum, Mer, Mol, Nor, Nev, Olv, Orm, Pel, Prav, Quel, "
    "Rav, Ren, Sel, Skar, Sor, Tal, Thes, Tor, Ulv, Var, Vel, Wen, Yar, Zel, Zor"
)
_SECOND_SYLLABLES = listed(
    "ab, ad, am, an, ar, av, ed, el, em, en, ev, id, il, im, in, ol, om, on, or, un"
)
_GIVEN_ROOTS = "A, Bri, Ca, Do, E, Fe, I, Ke, Li, Mi, Ne, O, Sa, Te, Vi, Yo"
_GIVEN_NAMES = {
    pronoun: tuple(name.replace(" ", "") for name in combined(_GIVEN_ROOTS, endings))
    for pronoun, endings in (("she", "vena, lissa, dria"), ("he", "drik, vald, mund"))
}


class Namer:
    """Gives out names whose invented word occurs in no other name."""

    def __init__(self, dice: Dice) -> None:
        self._dice = dice
        self._taken: set[str] = set()

    def name_and_pronoun(self, kind: Kind) -> tuple[str, str]:
        word = self._new_word(kind)
        if kind is not PERSON:
            return word, "it"
        pronoun = self._dice.pick(("she", "he"))
        return f"{self._dice.pick(_GIVEN_NAMES[pronoun])} {word}", pronoun

    def _new_word(self, kind: Kind) -> str:
        pick = self._dice.pick
        while True:
            word = pick(_FIRST_SYLLABLES) + pick(_SECOND_SYLLABLES) + pick(kind.endings)
            if word not in self._taken:
                self._taken.add(word)
                return word
