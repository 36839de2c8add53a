"""Ships."""

from convsearch_env.data.synthetic.schema import Attribute, Kind, Section, combined, listed, numbers

_BUILDING = Section(
    heading="Building, launch and length",
    leads=(
        "{full} was built to last a long time.",
        "{full} was built after long arguments over the design.",
    ),
    attributes=(
        Attribute(
            topic="the launch year",
            questions=(
                "When was {they} launched?",
                "In what year was {they} launched?",
                "What was {their} launch date?",
            ),
            statements=(
                "It was launched in {value} before a cheering crowd.",
                "The hull slid into the water in the spring of {value}.",
                "It left the slipway in {value}, months behind schedule.",
            ),
            values=numbers(1852, 1870),
        ),
        Attribute(
            topic="the place of building",
            questions=(
                "Where was {they} built?",
                "In which town was {they} built?",
                "At what place was {they} built?",
            ),
            statements=(
                "It was built at a small yard in {value}.",
                "Shipwrights in {value} put it together by hand.",
                "Its keel was laid at the old dockyard of {value}.",
            ),
            link="town",
        ),
        Attribute(
            topic="the length",
            questions=(
                "How long was {they}?",
                "What was {their} length?",
                "What length did {they} have?",
            ),
            statements=(
                "It measured {value} from bow to stern.",
                "Its overall length of {value} made it awkward to dock.",
                "The deck was {value} long and rather narrow.",
            ),
            values=numbers(24, 96, "metres"),
        ),
    ),
)

_OWNER = Section(
    heading="Owner, crew and cargo",
    leads=(
        "{full} carried its loads in every kind of weather.",
        "{full} carried on working through good seasons and bad.",
    ),
    attributes=(
        Attribute(
            topic="the owner",
            questions=(
                "Who owned {them}?",
                "Who was {their} owner?",
                "Which owner did {they} belong to?",
            ),
            statements=(
                "It was owned by {value}, a careful investor.",
                "{value} bought it at auction and owned it to the end.",
                "It belonged to {value}, the only person ever to own it.",
            ),
            link="person",
        ),
        Attribute(
            topic="the size of the crew",
            questions=(
                "How large was {their} crew?",
                "How many sailors were in {their} crew?",
                "What size of crew did {they} need?",
            ),
            statements=(
                "It had a crew of {value}, most of them very young.",
                "It took {value} to handle it in open water.",
                "Its muster roll names {value}, all hired by the season.",
            ),
            values=numbers(12, 140, "sailors"),
        ),
        Attribute(
            topic="the usual cargo",
            questions=(
                "What did {they} carry?",
                "What was {their} usual cargo?",
                "Which cargo did {they} transport?",
            ),
            statements=(
                "It mostly carried {value}, stowed deep in the hold.",
                "Its usual freight was {value}, loaded at dawn.",
                "The hold was normally filled with {value} on the outward leg.",
            ),
            values=listed(
                "coal, grain, tea, mail, cotton, spices, copper, sugar, coffee, marble, "
                "tobacco, medicine"
            ),
        ),
    ),
)

_VOYAGES = Section(
    heading="Voyages, speed and fate",
    leads=(
        "Old logbooks record the voyages of {full}.",
        "Harbour gossip kept the memory of {full} alive.",
    ),
    attributes=(
        Attribute(
            topic="the top speed",
            questions=(
                "What was {their} top speed?",
                "What speed could {they} reach?",
                "How fast was {they} at full speed?",
            ),
            statements=(
                "It could reach {value} in favourable conditions.",
                "Its top speed of {value} surprised even the captain.",
                "On its fastest day it logged {value} for six hours.",
            ),
            values=numbers(7, 19, "knots"),
        ),
        Attribute(
            topic="the most famous voyage",
            questions=(
                "What was {their} most famous voyage?",
                "Which voyage is {they} remembered for?",
                "What voyage made {them} famous?",
            ),
            statements=(
                "Its most famous voyage was {value}.",
                "It made its name with {value}.",
                "Songs still recall {value}.",
            ),
            long=True,
            values=combined(
                "a dash through the northern straits, a winter crossing of the gulf, "
                "a circuit of the outer islands, a run along the southern cape, "
                "a passage through uncharted reefs",
                "to rescue stranded miners, to deliver a peace treaty, "
                "to observe an eclipse, to win a wager, to bring an exiled queen home",
            ),
        ),
        Attribute(
            topic="the final fate",
            questions=(
                "What was {their} fate?",
                "What fate did {they} meet?",
                "What was {their} final fate?",
            ),
            statements=(
                "In the end it was {value}.",
                "Its fate was to be {value}.",
                "It was finally {value}.",
            ),
            long=True,
            values=combined(
                "broken up for scrap, turned into a floating hospital, "
                "abandoned on a sandbank, sunk as a breakwater, "
                "converted into a warehouse",
                "after a collision in fog, after rot spread through the timbers, "
                "after a blaze in the galley, after the insurers withdrew, "
                "after a hurricane wrecked the bow",
            ),
        ),
    ),
)

SHIP = Kind(
    noun="ship",
    endings=listed("ix, o, ina, ara, essa"),
    article="the ",
    descriptors=listed(
        "schooner, frigate, brig, clipper, steamer, whaler, corvette, ferry, "
        "sloop, tugboat, gunboat, icebreaker"
    ),
    sections=(_BUILDING, _OWNER, _VOYAGES),
)
