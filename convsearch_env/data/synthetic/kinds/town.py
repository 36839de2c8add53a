"""Towns."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_FOUNDING = Section(
    heading="Founding, mayors and history",
    leads=(
        "{full} has a well-documented history since it was founded.",
        "Much has changed in {full} since it was founded.",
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
                "It was founded in {value} by settlers from the coast.",
                "Its founding charter was sealed in the summer of {value}.",
                "The first houses went up in {value} around a wooden tower.",
            ),
            values=numbers(1050, 1590),
        ),
        Attribute(
            topic="the best-known mayor",
            questions=(
                "Who was {their} best-known mayor?",
                "Who was the most famous mayor in {their} history?",
                "Which mayor is best remembered {there}?",
            ),
            statements=(
                "Its best-known mayor was {value}, a patient negotiator.",
                "No mayor is remembered more fondly than {value}.",
                "A statue honours {value}, the most famous mayor to hold office here.",
            ),
            link="person",
        ),
        Attribute(
            topic="the worst disaster",
            questions=(
                "What was the worst disaster {there}?",
                "Which disaster struck {them}?",
                "What was the darkest event in {their} history?",
            ),
            statements=(
                "Its worst disaster was {value}.",
                "Disaster came in the form of {value}.",
                "The chronicles record one disaster, {value}.",
            ),
            long=True,
            values=combined(
                "a fire that destroyed the granary, "
                "a landslide that buried the main street, "
                "a storm that tore off most roofs, "
                "a plague that emptied whole districts, "
                "an earthquake that toppled the walls, a famine that drove families away",
                "one bitter winter, during a wedding feast, shortly after a siege, "
                "in its second century, on the eve of a coronation",
            ),
        ),
    ),
)

_LOCATION = Section(
    heading="Location, altitude and population",
    leads=(
        "Most people in {full} live close to the market square.",
        "People have long found {full} a pleasant place to live.",
    ),
    attributes=(
        Attribute(
            topic="the population",
            questions=(
                "How many people live {there}?",
                "What is {their} population?",
                "How large is {their} population?",
            ),
            statements=(
                "The latest census counted {value} inhabitants, slightly more than before.",
                "It has a population of {value}, including the outlying hamlets.",
                "Some {value} residents are registered within its boundaries.",
            ),
            values=numbers(2100, 98000, step=50),
        ),
        Attribute(
            topic="the river",
            questions=(
                "Which river flows through {them}?",
                "On what river is {they} located?",
                "What river does {they} lie on?",
            ),
            statements=(
                "The river {value} flows through it from north to south.",
                "It lies on the left bank of the river {value}.",
                "Its two halves face each other across the river {value}.",
            ),
            link="river",
        ),
        Attribute(
            topic="the altitude",
            questions=(
                "What is {their} altitude?",
                "At what altitude does {they} lie?",
                "How high up is {they} located?",
            ),
            statements=(
                "It stands {value} above sea level on gently sloping ground.",
                "Surveyors put its elevation at {value}, measured at the square.",
                "Its altitude of {value} makes for cool evenings.",
            ),
            values=numbers(5, 480, "metres"),
        ),
    ),
)

_TRADE = Section(
    heading="Trade, food and festivals",
    leads=(
        "Visitors come to {full} to shop, eat and celebrate.",
        "Guidebooks recommend {full} to those eager to eat well and celebrate.",
    ),
    attributes=(
        Attribute(
            topic="the main export",
            questions=(
                "What does {they} export?",
                "What is {their} main export?",
                "Which product dominates {their} trade?",
            ),
            statements=(
                "It exports {value} to buyers all over the country.",
                "Its merchants make most of their money by exporting {value}.",
                "Among its exports, nothing earns as much as {value}.",
            ),
            values=listed(
                "timber, wool, salt, pottery, leather, honey, glassware, linen, candles, "
                "rope, paper, clocks, soap, lace"
            ),
        ),
        Attribute(
            topic="the typical food",
            questions=(
                "What do visitors eat {there}?",
                "What food is typical {there}?",
                "Which food is {they} known for?",
            ),
            statements=(
                "Every inn serves {value}, the local speciality.",
                "The traditional dish is {value}, best enjoyed very hot.",
                "Its cooks are known far and wide for their {value}.",
            ),
            values=combined(
                "plum, onion, chestnut, mushroom, turnip, barley, pumpkin",
                "soup, dumplings, pie, pancakes, stew",
            ),
        ),
        Attribute(
            topic="the festival",
            questions=(
                "Which festival is held {there}?",
                "What is {their} main festival?",
                "What festival does {they} celebrate?",
            ),
            statements=(
                "The yearly {value} draws crowds from the whole region.",
                "Each summer the streets fill for the {value}, its chief holiday.",
                "Shops stay shut while everyone celebrates the {value}.",
            ),
            values=combined(
                "Lantern, Kite, Drum, Mask, Bonfire, Blossom, Puppet, Bell",
                "Fair, Parade, Night, Week",
            ),
        ),
    ),
)

TOWN = Kind(
    noun="town",
    endings=listed("ford, wick, holm, stad, burg"),
    descriptors=listed(
        "fishing town, mining town, spa town, garrison town, border town, "
        "cathedral town, railway town, farming town, mill town, resort town, "
        "university town, brewing town"
    ),
    sections=(_FOUNDING, _LOCATION, _TRADE),
)
