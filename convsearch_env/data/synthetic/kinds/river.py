"""Rivers."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_SOURCE = Section(
    heading="Source, length and mouth",
    leads=(
        "{full} rises quickly after rain and follows a long course.",
        "The long course of {full} shifts whenever the water rises.",
    ),
    attributes=(
        Attribute(
            topic="the length",
            questions=(
                "How long is {they}?",
                "What is {their} length?",
                "What length does {they} reach?",
            ),
            statements=(
                "It runs for {value} through thinly settled country.",
                "Its length is {value}, counting all the bends.",
                "A boat covers {value} between its two ends.",
            ),
            values=numbers(40, 1400, "kilometres"),
        ),
        Attribute(
            topic="the source",
            questions=(
                "Where does {they} rise?",
                "Where is {their} source?",
                "In which uplands does {they} have its source?",
            ),
            statements=(
                "It rises in the {value} as a thin trickle.",
                "Its source is a cold spring far up in the {value}.",
                "Its headwaters gather among the rocks of the {value}.",
            ),
            values=combined(
                "Grey, Whispering, Copper, Raven, Broken, Misty, Thunder",
                "Hills, Peaks, Heights, Ridge, Plateau",
            ),
        ),
        Attribute(
            topic="the mouth",
            questions=(
                "Where is {their} mouth?",
                "What lies at {their} mouth?",
                "Where does {their} course end?",
            ),
            statements=(
                "It empties into the {value} through a muddy delta.",
                "Its mouth opens onto the {value} between two low dunes.",
                "Its waters finally reach the {value} and turn brackish.",
            ),
            values=combined(
                "Pearl, Winter, Serpent, Quiet, Sapphire, Gull, Crescent",
                "Bay, Gulf, Lagoon, Sound, Sea",
            ),
        ),
    ),
)

_FISH = Section(
    heading="Fish, depth and floods",
    leads=(
        "Anglers know {full} for its deep pools.",
        "Deep pools make {full} a favourite with anglers.",
    ),
    attributes=(
        Attribute(
            topic="the most common fish",
            questions=(
                "Which fish is most common in {them}?",
                "What fish lives in {them}?",
                "What do anglers catch in {them}?",
            ),
            statements=(
                "The most common fish is the {value}, caught all year round.",
                "Nets mostly bring up the {value}, a bony but tasty catch.",
                "No species thrives here as well as the {value}.",
            ),
            values=combined(
                "brown, spotted, silver, striped, dwarf", "trout, perch, carp, pike, eel, catfish"
            ),
        ),
        Attribute(
            topic="the depth",
            questions=(
                "How deep is {they}?",
                "What is {their} greatest depth?",
                "What depth does {they} reach?",
            ),
            statements=(
                "At its deepest point the bed lies {value} below the surface.",
                "Soundings show a greatest depth of {value} near the cliffs.",
                "It is {value} deep at most, and far less in dry months.",
            ),
            values=numbers(3, 38, "metres"),
        ),
        Attribute(
            topic="the cause of the floods",
            questions=(
                "Why does {they} flood?",
                "What causes {their} floods?",
                "What makes {them} flood?",
            ),
            statements=(
                "It floods because {value}.",
                "Flooding occurs whenever {value}.",
                "It bursts its banks as soon as {value}.",
            ),
            long=True,
            values=combined(
                "melting snow, heavy autumn rain, a sudden cloudburst, water released by the dams",
                "meets a channel choked with silt, backs up behind fallen trees, "
                "pours into a narrow gorge, runs off the bare slopes, "
                "overwhelms the neglected dykes",
            ),
        ),
    ),
)

_MAPS = Section(
    heading="Maps, bridges and legends",
    leads=(
        "Travellers have long told tales about crossing {full}.",
        "Crossing {full} was once a test of courage.",
    ),
    attributes=(
        Attribute(
            topic="the maker of the first map",
            questions=(
                "Who first mapped {them}?",
                "Who drew the first map of {them}?",
                "Who made {their} earliest map?",
            ),
            statements=(
                "It was first mapped by {value}, on foot and alone.",
                "The earliest chart of it was drawn by {value}.",
                "Nobody had surveyed it before {value} did so one summer.",
            ),
            link="person",
        ),
        Attribute(
            topic="the number of bridges",
            questions=(
                "How many bridges cross {them}?",
                "How many bridges does {they} have?",
                "What is the number of bridges over {them}?",
            ),
            statements=(
                "It is spanned by {value}, most of them made of stone.",
                "Today {value} carry roads across it.",
                "Traffic passes over it on {value} of very different ages.",
            ),
            values=numbers(2, 45, "bridges"),
        ),
        Attribute(
            topic="the legend",
            questions=(
                "What legend is told about {them}?",
                "What does {their} legend say?",
                "Which legend surrounds {them}?",
            ),
            statements=(
                "Legend has it that {value}.",
                "Villagers believe that {value}.",
                "An old tale claims that {value}.",
            ),
            long=True,
            values=combined(
                "a drowned king, a white horse, a weeping giant, a one-eyed witch, a golden otter",
                "guards a treasure beneath the rapids, appears before every hard winter, "
                "leads lost children home, demands a coin at each ford, "
                "sings on moonless nights",
            ),
        ),
    ),
)

RIVER = Kind(
    noun="river",
    endings=listed("u, ar, ash, ai, en"),
    article="the ",
    descriptors=listed(
        "glacial river, tidal river, alpine river, lowland river, desert river, "
        "forest river, moorland river, coastal river, tropical river, "
        "arctic river, volcanic river, prairie river"
    ),
    sections=(_SOURCE, _FISH, _MAPS),
)
