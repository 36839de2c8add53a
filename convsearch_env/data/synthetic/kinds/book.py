"""Books."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_AUTHOR = Section(
    heading="Author and publication",
    leads=(
        "{full} was written in haste and published without fanfare.",
        "{full} was written over a decade and published in two volumes.",
    ),
    attributes=(
        Attribute(
            topic="the author",
            questions=(
                "Who wrote {them}?",
                "Who is {their} author?",
                "Who was {they} written by?",
            ),
            statements=(
                "{value} wrote it mostly at night, by the light of one lamp.",
                "Its author, {value}, wrote three drafts before the final one.",
                "{value} wrote it at the kitchen table, a page a day.",
            ),
            link="person",
        ),
        Attribute(
            topic="the publisher",
            questions=(
                "Who published {them}?",
                "Who was {their} publisher?",
                "Which press brought {them} to publication?",
            ),
            statements=(
                "It was published by the {value} after several rejections.",
                "The press of the {value} brought it out at its own risk.",
                "Its publisher, the {value}, paid only a small advance.",
            ),
            link="academy",
        ),
        Attribute(
            topic="the year of publication",
            questions=(
                "When was {they} published?",
                "In what year was {they} first published?",
                "What is {their} publication date?",
            ),
            statements=(
                "It first appeared in {value}, just before the holidays.",
                "The first edition reached the shops in the autumn of {value}.",
                "Readers had to wait until {value} for its release.",
            ),
            values=numbers(1852, 1884),
        ),
    ),
)

_PLOT = Section(
    heading="Plot, setting and narrator",
    leads=(
        "The story of {full} is told in short chapters.",
        "{full} is a slow story told with great care.",
    ),
    attributes=(
        Attribute(
            topic="the plot",
            questions=(
                "What is {their} plot?",
                "What is {their} story about?",
                "What happens in {their} plot?",
            ),
            statements=(
                "The plot follows {value}.",
                "It tells the tale of {value}.",
                "At its heart is {value}.",
            ),
            long=True,
            values=combined(
                "a widow, a young deserter, an ageing judge, a travelling actor, "
                "an orphan, a disgraced priest",
                "searching for a lost brother, hiding a stolen fortune, "
                "returning home under a false identity, trying to repay an old debt, "
                "keeping a dangerous promise",
            ),
        ),
        Attribute(
            topic="the setting",
            questions=(
                "Where is {they} set?",
                "What is {their} setting?",
                "In which town does {their} story take place?",
            ),
            statements=(
                "It is set in {value} during one rainy season.",
                "The action takes place in the back streets of {value}.",
                "Nearly every scene unfolds in {value} or just outside it.",
            ),
            link="town",
        ),
        Attribute(
            topic="the narrator",
            questions=(
                "Who narrates {them}?",
                "Who is {their} narrator?",
                "Who tells {their} story?",
            ),
            statements=(
                "It is narrated by a {value}, not always truthfully.",
                "The narrator is a {value} looking back on the events.",
                "Everything is seen through the eyes of a {value}.",
            ),
            values=combined(
                "retired, blind, homesick, talkative, jealous, forgetful",
                "nurse, coachman, tailor, maid, soldier, miller",
            ),
        ),
    ),
)

_SALES = Section(
    heading="Sales, reviews and translations",
    leads=(
        "Copies of {full} were sold in shops and sent to the critics.",
        "{full} was sold by subscription and read by the critics.",
    ),
    attributes=(
        Attribute(
            topic="the sales",
            questions=(
                "How many copies has {they} sold?",
                "What were {their} sales?",
                "How high were {their} sales?",
            ),
            statements=(
                "It sold {value} in all, far more than anyone expected.",
                "Total sales came to {value}, according to the account books.",
                "The public bought {value} before it went out of print.",
            ),
            values=numbers(1200, 95000, "copies", step=100),
        ),
        Attribute(
            topic="the reviews",
            questions=(
                "What did critics think of {them}?",
                "What did the reviews say about {them}?",
                "How was {they} reviewed?",
            ),
            statements=(
                "Reviewers praised {value}.",
                "The newspapers admired {value}.",
                "Most critics welcomed {value}.",
            ),
            long=True,
            values=combined(
                "its lively dialogue, its sharp portraits, its daring structure, "
                "its plain style, its vivid landscapes",
                "but disliked the abrupt ending, but found the middle tedious, "
                "but thought the villain absurd, but objected to the sermons, "
                "but called the jokes stale",
            ),
        ),
        Attribute(
            topic="the first translation",
            questions=(
                "Into which language was {they} first translated?",
                "What was the language of {their} first translation?",
                "In what language was {they} translated first?",
            ),
            statements=(
                "It was first translated into {value}, with heavy cuts.",
                "The earliest foreign edition was in {value} and is now rare.",
                "A version in {value} preceded those in all other languages.",
            ),
            values=listed(
                "Danish, Polish, Italian, Dutch, Hungarian, Finnish, Greek, Spanish, "
                "Czech, Turkish, Swedish, Japanese"
            ),
        ),
    ),
)

BOOK = Kind(
    noun="book",
    endings=listed("eth, ium, iad, oth, ia"),
    descriptors=listed(
        "crime novel, gothic novel, comic novel, war novel, adventure novel, "
        "satirical novel, historical novel, fantasy novel, spy novel, "
        "romantic novel, utopian novel, horror novel"
    ),
    sections=(_AUTHOR, _PLOT, _SALES),
)
