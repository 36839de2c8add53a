"""The kinds of entity, one a module.

Dates need no cross-checks, because their ranges keep them in order: towns are founded before
academies, academies before people are born, and all else happens while all people are adults.
"""

from convsearch_env.data.synthetic.kinds.academy import ACADEMY
from convsearch_env.data.synthetic.kinds.book import BOOK
from convsearch_env.data.synthetic.kinds.person import PERSON
from convsearch_env.data.synthetic.kinds.river import RIVER
from convsearch_env.data.synthetic.kinds.ship import SHIP
from convsearch_env.data.synthetic.kinds.town import TOWN

__all__ = ["ATTRIBUTES", "KINDS", "PERSON"]

KINDS = (PERSON, TOWN, BOOK, SHIP, RIVER, ACADEMY)
ATTRIBUTES = {
    kind: tuple(attribute for section in kind.sections for attribute in section.attributes)
    for kind in KINDS
}
