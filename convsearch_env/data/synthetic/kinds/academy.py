"""Academies, the world's organisations."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_FOUNDING = Section(
    heading="Founding, purpose and location",
    leads=(
        "{full} has been based in the same place since it was founded.",
        "Since it was founded, {full} has been based at one address.",
    ),
    attributes=(
        Attribute(
            topic="the founding year",
            questions=(
                "When was {they} founded?",
                "In what year was {they} founded?",
                "What is {their} founding date?",
            ),
            statements=(
                "It opened its doors in {value} with a single classroom.",
                "It was established in {value} after years of petitions.",
                "Teaching began in the autumn of {value}, before the roof was finished.",
            ),
            values=numbers(1600, 1790),
        ),
        Attribute(
            topic="the location",
            questions=(
                "Where is {they} located?",
                "In which town is {they} based?",
                "What is {their} location?",
            ),
            statements=(
                "It stands on the edge of {value}, behind a tall wall.",
                "Its campus occupies a quiet quarter of {value}.",
                "It has always had its seat in {value}, despite offers to move.",
            ),
            link="town",
        ),
        Attribute(
            topic="the original purpose",
            questions=(
                "Why was {they} founded?",
                "What was {their} original purpose?",
                "For what purpose was {they} set up?",
            ),
            statements=(
                "Its original purpose was {value}.",
                "The founders hoped {value}.",
                "It was set up {value}.",
            ),
            long=True,
            values=combined(
                "to give orphans a profession, to keep talented youths in the province, "
                "to break the power of the guilds, to supply the crown with experts, "
                "to spread new methods",
                "at no cost to their families, after a ruinous war, "
                "regardless of rank or wealth, in an age of reform",
            ),
        ),
    ),
)

_STUDENTS = Section(
    heading="Students, fees and directors",
    leads=(
        "Those enrolled at {full} follow a strict timetable.",
        "{full} expects much of everyone enrolled there.",
    ),
    attributes=(
        Attribute(
            topic="the number of students",
            questions=(
                "How many students does {they} have?",
                "How many students attend {them}?",
                "How many people has {they} enrolled?",
            ),
            statements=(
                "It teaches {value}, about half of them boarders.",
                "Its rolls list {value} in the current term.",
                "Some {value} crowd its lecture halls each morning.",
            ),
            values=numbers(80, 2400, "students", step=5),
        ),
        Attribute(
            topic="the fee",
            questions=(
                "What is {their} yearly fee?",
                "How high are {their} fees?",
                "What fee does {they} charge?",
            ),
            statements=(
                "Tuition costs {value} a year, payable in advance.",
                "It charges {value} a year, meals included.",
                "The annual fee of {value} is waived for the poorest.",
            ),
            values=numbers(20, 900, "crowns", step=5),
        ),
        Attribute(
            topic="the longest-serving director",
            questions=(
                "Who was {their} longest-serving director?",
                "Who was {their} director for the longest time?",
                "Which director led {them} longest?",
            ),
            statements=(
                "Its longest-serving director was {value}, a stern reformer.",
                "Nobody led it for longer than {value} did.",
                "{value} headed it for a record three decades.",
            ),
            link="person",
        ),
    ),
)

_MOTTO = Section(
    heading="Motto, library and required reading",
    leads=(
        "{full} is proud of its traditions.",
        "Old traditions shape daily life at {full}.",
    ),
    attributes=(
        Attribute(
            topic="the motto",
            questions=(
                "What is {their} motto?",
                "Which motto does {they} use?",
                "What does {their} motto say?",
            ),
            statements=(
                "Its motto, {value}, is carved over the main gate.",
                "The words {value} appear on its coat of arms.",
                "Every diploma bears the maxim {value} in red ink.",
            ),
            values=combined(
                "Patience, Courage, Truth, Duty, Wisdom, Honour",
                "before, through, above",
                "Glory, Labour, Fortune, Doubt",
            ),
        ),
        Attribute(
            topic="the size of the library",
            questions=(
                "How large is {their} library?",
                "How many volumes does {their} library hold?",
                "What is the size of {their} library?",
            ),
            statements=(
                "Its library holds {value}, some of them chained to the desks.",
                "The shelves are lined with {value} gathered over centuries.",
                "A collection of {value} fills the whole east wing.",
            ),
            values=numbers(3000, 90000, "volumes", step=250),
        ),
        Attribute(
            topic="the required reading",
            questions=(
                "Which book is on {their} required reading list?",
                "What novel does {they} require everyone to read?",
                "What is {their} required reading?",
            ),
            statements=(
                "Every newcomer must read {value} in the first term.",
                "The novel {value} is compulsory for all beginners.",
                "Nobody graduates without writing an essay on {value}.",
            ),
            link="book",
        ),
    ),
)

ACADEMY = Kind(
    noun="academy",
    endings=listed("ton Academy, mont Academy, court Academy, worth Academy, field Academy"),
    article="the ",
    descriptors=listed(
        "music school, naval school, medical school, law school, art school, "
        "military school, drama school, language school, business school, "
        "agricultural school, technical school, veterinary school"
    ),
    sections=(_FOUNDING, _STUDENTS, _MOTTO),
)
