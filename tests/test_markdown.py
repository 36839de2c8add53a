"""Markdown loses its markup and none of its text."""

import random
import re

import pytest

from convsearch_env.data.passages import read_passages
from convsearch_env.retrieval import BM25
from data_support import write


@pytest.fixture
def read(tmp_path):
    def read_markdown(text):
        write(tmp_path / "page.md", text)
        return [(passage.title, passage.text) for passage in read_passages(tmp_path)]

    return read_markdown


@pytest.mark.parametrize(
    "text",
    [
        "It returns Set<Path>, Dict<K, V> or List<Object>. Press <Tab>.",
        "Run cp <source> <target> in <dir>, where i<b and n>0.",
        "5*6*7 and x**2 + y**2, a*b or c*d, and __main__.",
        "<script> elements block rendering. Close them with </script> always.",
        "<style> comes first.",
        "<div> is a container.",
        "<!-- is how a comment starts.",
        "<?php echo $salt ?> and <![CDATA[eels]]> and <answer>tin</answer>",
        "Test [[ -f salt | tin ]] and rows[[1]], at ~~9~~ 8.",
        "% of eels",
        "(a+b)=",
    ],
)
def test_markdown_keeps_text_that_resembles_markup(read, text):
    expected = [("page", f"{text} Eels."), ("page [SEP] Later", "Salt.")]
    assert read(f"{text}\n\nEels.\n\n## Later\n\nSalt.") == expected


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("CO<sub>2</sub>, m<sup>2</sup>s, **E**els, 是**盐**的", "CO2, m^2 s, Eels, 是盐的"),
        ("<kbd>Alt</kbd><kbd>Tab</kbd> [a](u)[b](v)", "Alt Tab a b"),
        ('[Ull](u "a river") ![A map](m.png) <img src="x" alt="Eel">', "Ull (a river) A map Eel"),
        ("<details open>\n<summary>More</summary>\n\n*Salt*\n\n</details>", "More Salt"),
        ("<!-- a\n\n# b\n--> Salt\n\n<script>\nf()\n\ng()\n</script>\n\nTin", "Salt Tin"),
        ("<!-- Salt\n\nTin <!-- note -->", "<!-- Salt Tin"),
        ("Salt.[^a]\n\n[^a]: Almanac\n[^b]: Unused", "Salt. [a] [a]: Almanac [b]: Unused"),
        ("[Ull][u]\n\n[u]: /a\n[u]: /b\n[Note]: Zürich", "Ull [u]: /b [Note]: Zürich"),
        ("|A|B|\n|-|-|\n|`x | y`|z|\n|1|2|3|", "A: x | y, B: z. A: 1, B: 2, 3."),
        ("|A|Empty|\n|-|-|\n|1|", "A: 1. Empty."),
        ("1702. It opened", "1702. It opened."),
        ("```python title=a.py\nx\n```\n```Salt tin\n```", "title=a.py x Salt tin"),
        ("---\nWarning: salt.\n\nIt stings.\n\n---\n\nEnd.", "Warning: salt. It stings. End."),
        ("+++\nSalt\n+++", "+++ Salt +++"),
        # MyST and MkDocs
        ("(ull)=\nSee {ref}`the river <ull>` and {py:func}`fish`.", "See the river and fish."),
        ("```{note} Mind\n:class: wide\nThe **eels**.\n```", "Mind. The eels."),
        ("```{code-block} python\n:caption: Sum\n# a*b*c\n```", "Sum. # a*b*c"),
        ("```{figure} a.png\n---\nwidth: 9\nalt: Map\n---\nUll.\n```", "a.png. Map. Ull."),
        (":::{tip}\n:name: t\nUse *salt*.\n:::", "Use salt."),
        ('!!! note "Mind"\n    The **eels**.\n\n    - Ten', "note: Mind. The eels. Ten."),
        ('=== "Linux"\n\n    Run `make`.\n\n??? Why so', "Linux. Run make. Why so."),
    ],
)
def test_markdown_renders_as_plain_text(read, markdown, expected):
    assert read(markdown) == [("page", expected)]


@pytest.mark.parametrize(
    "front_matter",
    ['+++\ntitle = "1984"\n[extra]\na = 1\n+++', "---\n'a b': [1]\ntitle: >\n  1984\n---"],
)
def test_markdown_takes_only_title_from_front_matter(read, front_matter):
    assert read(f"{front_matter}\nEels.") == [("1984", "Eels.")]


def test_markdown_label_makes_no_passage(read):
    assert read("(ull)=\n# Ull {#ull}\n\n(eels)=\n## Eels\nTen.") == [("Ull [SEP] Eels", "Ten.")]


# In the templates, each @ becomes a unique word that a search must find, and each § a word that no
# search may find.
INLINE_TEMPLATES = [
    *("@ @.", "*@*", "**@ @**", "_@_", "__@__", "@*@*@", "@**@**@", "@_@_@", "~~@~~", "`@ | @`"),
    *("@<@>", "@<@, @>", "<@ @>", "<@>@</@>", "@<b @ @>@", "</@>", "<?@ @?>", "<!@ @>", "&@;"),
    *("<b>@</b>", "<span>@</span><span>@</span>", "@<br>@", "@<sup>@</sup>@", "<script> @"),
    *("<style> @", '<abbr title="@">@</abbr>', '<img src="§" alt="@ @">', "@<!-- § -->@"),
    *("[@](§)", '[@](§ "@")', "![@](§)", "[![@](§)](§)", "@[@](§)@", "<https://@.example/@>"),
    *("[@]", "[@][@]", "@[^@]", "[[@]]", "[[§|@]]", "@[[@]]", "{@}", "$@$", "\\<@>", "@ | @"),
]
# Each ¶ becomes a few of the inline templates.
BLOCK_TEMPLATES = [
    *("¶", "¶\n¶", "# ¶", "## ¶", "#### ¶", "##", "¶\n---", "¶\n===", "---", "+++", "% ¶", "    @"),
    *("- ¶\n  - ¶", "1. ¶\n2. ¶", "- [x] ¶", "> ¶\n> # ¶", "> [!@]\n> ¶", "```@ @\n@\n```"),
    *("|@|@|\n|-|-|\n|¶|¶|¶|\n|¶|", "|@|@|@|\n|-|-|-|\n|@|", "@|@\n-|-", "[^@]: @", "[^@]: ¶"),
    *("[@]: @", '[@]: @ "@"', "[@][ref]", "<div>\n¶\n</div>", "<div> @", "<script> @", "<pre>\n@"),
    *("<textarea>@", "<?@", "<![CDATA[ @", "<!-- @", "<!-- §\n\n§ --> @", "<table><tr><td>@<td>@"),
    *(":::{note} @\n:caption: @\n¶\n:::", "::: @", '!!! @ "@"\n    ¶', "??? @ @", "@:\n: ¶"),
    *("```{note} @\n¶\n```", "---\n@: @\n\n@ @\n\n---"),
]
FRONT_MATTER_TEMPLATES = ["", "", "---\n§: §\ntags: [§]\n---\n", '+++\n§ = "§"\n+++\n']


def generate_document(seed):
    """Returns the text, the words to find and the words not to find."""
    generator, words = random.Random(seed), {"@": [], "§": []}

    def make_inline_text(_):
        return " ".join(generator.choices(INLINE_TEMPLATES, k=generator.randint(1, 3)))

    def make_word(placeholder):
        words[placeholder[0]].append(word := f"w{seed}x{sum(map(len, words.values()))}")
        return word

    blocks = generator.choices(BLOCK_TEMPLATES, k=12)
    # Without the paragraph, a leading rule could start a block that is valid YAML.
    start = generator.choice(FRONT_MATTER_TEMPLATES) + "@\n\n" * blocks[0].startswith(("-", "+"))
    text = start + "\n\n".join([*blocks, "[ref]: §\n[@][ref]"])
    return re.sub("[@§]", make_word, re.sub("¶", make_inline_text, text)), words["@"], words["§"]


def test_search_finds_every_word_of_generated_markdown(tmp_path):
    documents = [generate_document(seed) for seed in range(150)]
    for seed, (text, _, _) in enumerate(documents):
        write(tmp_path / f"documents/{seed}.md", text)
    index = BM25.build(tmp_path / "documents", tmp_path / "index")
    hidden_hits = []
    for text, words, hidden_words in documents:
        hits = index.search(words, 1)
        assert [word for word, found in zip(words, hits, strict=True) if not found] == [], text
        hidden_hits += map(bool, index.search(hidden_words, 1))
    # Markup that other markup breaks, such as a link that a table's pipe divides, stays as text.
    assert sum(hidden_hits) < 0.05 * len(hidden_hits)
