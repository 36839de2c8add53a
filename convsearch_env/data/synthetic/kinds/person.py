"""People."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_BIRTH = Section(
    heading="Birth and education",
    leads=(
        "Born into a large family, {full} studied hard from an early age.",
        "{full} was born to poor parents and studied with the help of a grant.",
    ),
    attributes=(
        Attribute(
            topic="the year of birth",
            questions=(
                "When was {they} born?",
                "In what year was {they} born?",
                "What is {their} year of birth?",
            ),
            statements=(
                "{they} was born in {value}, a few weeks earlier than expected.",
                "The parish register dates {their} birth to the winter of {value}.",
                "{they} came into the world during the cold spring of {value}.",
            ),
            values=numbers(1795, 1830),
        ),
        Attribute(
            topic="the place of birth",
            questions=(
                "Where was {they} born?",
                "What is {their} place of birth?",
                "Which town was {they} born in?",
            ),
            statements=(
                "{their} birthplace was a narrow house near the centre of {value}.",
                "{they} was a native of {value} and never lost the local accent.",
                "{their} mother gave birth to {them} at the family home in {value}.",
            ),
            link="town",
        ),
        Attribute(
            topic="the place of study",
            questions=(
                "Where did {they} study?",
                "Where was {they} educated?",
                "At which academy did {they} get an education?",
            ),
            statements=(
                "{they} studied at the {value} and left with good marks.",
                "As a youth {they} spent four years as a pupil of the {value}.",
                "{they} graduated from the {value} at the second attempt.",
            ),
            link="academy",
        ),
    ),
)

_JOBS = Section(
    heading="Jobs, prizes and awards",
    leads=(
        "The career of {full} spanned decades of steady work.",
        "Colleagues followed the career and work of {full} with interest.",
    ),
    attributes=(
        Attribute(
            topic="the first job",
            questions=(
                "What was {their} first job?",
                "Which job did {they} start out in?",
                "What was {their} first line of work?",
            ),
            statements=(
                "{their} first job, that of {value}, paid barely enough for the rent.",
                "At the outset {they} earned a wage in the humble post of {value}.",
                "{they} started out in the position of {value} and disliked it.",
            ),
            values=listed(
                "postal clerk, baker's assistant, lamplighter, copyist, shepherd, "
                "tax collector, bookbinder, weaver, private tutor, gardener, innkeeper, "
                "glassblower"
            ),
        ),
        Attribute(
            topic="the main achievement",
            questions=(
                "What was {their} main achievement?",
                "What is {their} work remembered for?",
                "What was the great achievement of {their} career?",
            ),
            statements=(
                "{their} main achievement was {value}.",
                "{they} is remembered for the achievement of {value}.",
                "{their} fame rests on one achievement, {value}.",
            ),
            long=True,
            values=combined(
                "training a generation of apprentices, writing a handbook for beginners, "
                "opening a free evening class, rescuing a neglected archive, "
                "uniting two rival guilds, exposing a famous forgery",
                "without any payment, against fierce opposition, in a time of unrest, "
                "with almost no support, despite failing eyesight",
            ),
        ),
        Attribute(
            topic="the prize",
            questions=(
                "Which prize did {they} win?",
                "What award did {they} receive?",
                "What was {they} awarded?",
            ),
            statements=(
                "{they} won the {value} after being passed over twice.",
                "A jury of peers honoured {them} with the {value}.",
                "The {value} was presented to {them} at a crowded ceremony.",
            ),
            values=combined(
                "Amber, Silver, Golden, Northern, Royal, Ivory, Crimson",
                "Medal, Laurel, Star, Cross, Ribbon",
            ),
        ),
    ),
)

_FAMILY = Section(
    heading="Family, travels and death",
    leads=(
        "{full} married late, travelled little and died at home.",
        "Letters describe the private life of {full} until {they} died.",
    ),
    attributes=(
        Attribute(
            topic="the number of children",
            questions=(
                "How many children did {they} have?",
                "How many children did {they} raise?",
                "What was the number of {their} children?",
            ),
            statements=(
                "{they} raised {value} in a house that was always too small.",
                "{their} marriage was a happy one and brought {value}.",
                "{they} left a modest estate to be divided among {their} {value}.",
            ),
            values=combined("two, three, four, five, six, seven, eight, nine", "children"),
        ),
        Attribute(
            topic="the ship used for travel",
            questions=(
                "Which ship did {they} travel on?",
                "On what vessel did {they} travel abroad?",
                "Aboard which ship did {they} travel?",
            ),
            statements=(
                "{they} made {their} only journey abroad on the ship {value}.",
                "{they} once spent a seasick month as a passenger on the {value}.",
                "{their} one sea voyage was aboard the {value}, in a cramped cabin.",
            ),
            link="ship",
        ),
        Attribute(
            topic="the year of death",
            questions=(
                "When did {they} die?",
                "In what year did {they} die?",
                "What is the year of {their} death?",
            ),
            statements=(
                "{they} died in {value} after a short illness.",
                "{their} death in {value} was reported in several newspapers.",
                "{they} passed away quietly in the autumn of {value}.",
            ),
            values=numbers(1886, 1905),
        ),
    ),
)

PERSON = Kind(
    noun="person",
    endings=listed("ov, ak, um, esh, ard"),
    descriptors=listed(
        "painter, sculptor, composer, botanist, astronomer, architect, surgeon, "
        "chemist, engineer, lawyer, poet, historian, geologist, banker"
    ),
    sections=(_BIRTH, _JOBS, _FAMILY),
)
