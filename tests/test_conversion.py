"""reStructuredText, HTML, PDF and Word documents."""

import html
import importlib
import itertools
import random
import re
import socket
import sys
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from convsearch_env import DataError
from convsearch_env.data import conversion
from convsearch_env.data.passages import read_passages
from convsearch_env.data.worker import ParserWorker
from convsearch_env.extras import MissingExtraError
from data_support import write
from document_support import WORD_NAMESPACE, make_pdf, make_word_paragraph, write_docx

RESTRUCTURED_TEXT = """\
.. _harbor:

======
Harbor
======

.. a comment

See :ref:`the river <ull>`, :func:`fish` and `maps <{url}>`_ [1]_, where **2*3** is ``6``.

.. [1] Almanac

Trade
--

Goods
-----

.. versionadded:: 2.1
   Sells *salt*.

.. code-block:: python
   :caption: Sum
   :emphasize-lines: 1

   a*b*c

.. note:: Mind the eels.

.. image:: {url}
   :alt: A map

=== =====
Day Hours
=== =====
Mon 9
=== =====

- Tin

Elsewhere
---------

.. include:: ../private.txt

.. csv-table:: Prices
   :url: {url}

.. raw:: html
   :url: {url}
"""
HTML = """<!doctype html><html><head><meta charset="windows-1252"><title>Harbor</title>
<link rel="stylesheet" href="{url}"><script src="{url}">code()</script></head><body>
<header>Home</header><main>Café un<b>believ</b>able: List&lt;b&gt;x&lt;/b&gt;, 2*3*4, [a](b).
<h2>Trade<a href="#t" title="Link to this heading">¶</a></h2><img src="{url}" alt="A map">
<table><tr><td>Day</td><td>Hours</td></tr><tr><td>Mon|Tue</td><td>9</td></tr></table>
<ul><li>Salt</li><li>m<sup>2</sup></li></ul><p># of eels</p></main></body></html>"""


def read_titles_and_texts(directory):
    return [(passage.id, passage.title, passage.text) for passage in read_passages(directory)]


@pytest.fixture
def unused_url():
    """The address of a loopback listener. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_restructured_text_becomes_titled_passages(tmp_path, unused_url):
    write(tmp_path / "private.txt", "Secret.")
    write(tmp_path / "documents/a.rst", RESTRUCTURED_TEXT.format(url=unused_url))
    write(tmp_path / "documents/b.rst", "eels " * 2100)
    first, second, third, *long_line = read_titles_and_texts(tmp_path / "documents")
    assert first == (
        "a.rst#1",
        "Harbor",
        "See the river, fish and maps [1], where 2*3 is 6. [1] Almanac Trade --",
    )
    assert second[1:] == (
        "Harbor [SEP] Goods",
        "2.1 Sells salt. Sum a*b*c Mind the eels. A map Day: Mon, Hours: 9. Tin.",
    )
    assert "Prices" in third[2]
    assert "Secret" not in third[2]
    assert sum(text.count("eels") for _, _, text in long_line) == 2100


def test_html_pdf_and_docx_become_titled_passages(tmp_path, unused_url, caplog):
    (tmp_path / "a.HTML").write_bytes(HTML.format(url=unused_url).encode("cp1252"))
    (tmp_path / "b.pdf").write_bytes(make_pdf(b"BT /F 12 Tf 50 700 Td (# of <!--eels-->) Tj ET"))
    paragraphs = [
        ("Ull", "Title"),
        ("A &lt;b&gt;river&lt;/b&gt;.",),
        ("Fish", "Heading 2"),
        ("Ten.",),
    ]
    write_docx(tmp_path / "c.docx", "".join(make_word_paragraph(*each) for each in paragraphs))
    (tmp_path / "scan.pdf").write_bytes(make_pdf(b""))
    assert read_titles_and_texts(tmp_path) == [
        ("a.HTML#1", "Harbor", "Home Café unbelievable: List<b>x</b>, 2*3*4, [a](b)."),
        ("a.HTML#2", "Harbor [SEP] Trade", "A map Day: Mon|Tue, Hours: 9. Salt. m^2. # of eels"),
        ("b.pdf#1", "b", "# of <!--eels-->"),
        ("c.docx#1", "Ull", "A <b>river</b>."),
        ("c.docx#2", "Ull [SEP] Fish", "Ten."),
    ]
    assert "scan.pdf has no text" in caplog.text


def assert_texts(directory, suffix, expected_texts):
    """Reads all sources, the keys of `expected_texts`, with one worker process."""
    sources = {f"{index}{suffix}": source for index, source in enumerate(expected_texts)}
    for name, source in sources.items():
        write(directory / name, source)
    texts = {sources[each.id.partition("#")[0]]: each.text for each in read_passages(directory)}
    assert texts == expected_texts


def test_restructured_text_applies_substitutions(tmp_path):
    definition = "\n\n.. |x| replace:: Product\n"
    expected_texts = {
        f"Use |x| now.{definition}": "Use Product now.",
        f".. versionadded:: 2\n\n   Use |X|.{definition}": "2 Use Product.",
        f"Use |y|.\n\n.. |y| replace:: |x| |version|{definition}": "Use Product version.",
        f"Use |y| now.\n\n.. |y| replace:: |x| :class:`Port`{definition}": "Use Product Port now.",
        "|x|\n\n.. |x| replace:: Circular |x| |x|": "x Circular x x",
        f"Unused.{definition}": "Unused. Product",
        "A |dash| B\n\n.. |dash| unicode:: U+2014\n   :trim:": "A—B",
        "See |map|.\n\n.. |map| image:: a.png\n   :alt: the map": "See the map .",
    }
    assert_texts(tmp_path, ".rst", expected_texts)


def test_html_structure_and_literal_markup_become_plain_text(tmp_path):
    rows = "<tr><th>Port</th><th>Fee</th></tr><tr><td>Glass</td><td>5</td></tr>"
    expected_texts = {
        "<p>[[Target|label]] [^1] {a}<code>b</code></p>": "[[Target|label]] [^1] {a}b",
        "<?xml version='1.0'?><body>One</body>two<body>three</body></html>four": (
            "One two three four"
        ),
        "<pre>```\n&lt;script&gt;\nrun()\n&lt;/script&gt;\n```</pre>": (
            "``` <script> run() </script> ```"
        ),
        f"<table><caption>Dues</caption>{rows}</table>": "Dues Port: Glass, Fee: 5.",
        f"<table><colgroup><col></colgroup><tbody>{rows}</tbody></table>": "Port: Glass, Fee: 5.",
        f"<table><tr><td>Menu</td><td><table>{rows}</table></td></tr></table>": (
            "Menu Port: Glass, Fee: 5."
        ),
        "<a href=x><h3>Card title</h3><p>Card text</p></a>": "Card text",
        "<dl><dt>Eel</dt><dd><p>A fish.</p><p>See a_b.</p></dd></dl>": "Eel A fish. See a_b.",
        "<font>" * 1000 + "&lt;!-- Deep --&gt;": "<!-- Deep -->",
    }
    assert_texts(tmp_path, ".html", expected_texts)


# Each @ stands for a unique word, or for nested content.
LITERAL_TEMPLATES = (
    *("@", "[[@|@]]", "[@](@)", "[@]: @", "[^@]", "<!-- @ -->", "<script>\n@\n</script>", "{@}"),
    *("```@\n@", "~~~ @", ":::{@}", "(@)=", "@ {#@}", "<a title='@' href='@'>", "@|@", "1. @"),
)
ELEMENT_TEMPLATES = (
    *(f"<{name}>@</{name}>" for name in ("p", "h2", "pre", "code", "b", "sup", "nav", "body")),
    *("<a href=x>@</a>", "<blockquote>@</blockquote>", "<ol><li>@<li>@</ol>", "@<br><br>@"),
    "<dl><dt>@</dt><dd>@</dd></dl>",
    "<table><caption>@</caption><tr><th>@</th></tr><tr><td>@</td><td>@</td></tr></table>",
    "<table><tr><td>@<td>@<tr><td>@</table>",
)


def generate_html(generator, numbers, depth):
    if depth == 0 or generator.random() < 0.2:
        template = html.escape(generator.choice(LITERAL_TEMPLATES))
        return re.sub("@", lambda _: f"w{next(numbers)}x", template)
    template = "".join(generator.choices(ELEMENT_TEMPLATES, k=2))
    return re.sub("@", lambda _: generate_html(generator, numbers, depth - 1), template)


def test_html_keeps_every_visible_word(tmp_path):
    generator, numbers = random.Random(0), itertools.count()
    for index in range(60):
        write(tmp_path / f"{index}.html", generate_html(generator, numbers, depth=3))
    text = " ".join(f"{each.title} {each.text}" for each in read_passages(tmp_path))
    expected_words = {f"w{number}x" for number in range(next(numbers))}
    assert expected_words - set(re.findall(r"w\d+x", text)) == set()


def test_docx_keeps_notes_text_boxes_headers_and_footers_once(tmp_path):
    def make_text_box(text):
        return f"<w:txbxContent>{make_word_paragraph(text)}</w:txbxContent>"

    def make_part(root, content):
        return f"<w:{root} {WORD_NAMESPACE}>{content}</w:{root}>"

    def make_vml_shape(name, text):
        shape = f"<v:{name}><v:textbox>{make_text_box(text)}</v:textbox></v:{name}>"
        return f'<w:pict xmlns:v="urn:schemas-microsoft-com:vml">{shape}</w:pict>'

    runs = [
        "<w:t>See [[Target|label]].</w:t>",
        '<w:footnoteReference w:id="1"/>',
        '<w:endnoteReference w:id="1"/>',
        '<mc:AlternateContent xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006">'
        f"<mc:Choice><w:drawing>{make_text_box('Rectangle.')}</w:drawing></mc:Choice>"
        f"<mc:Fallback>{make_vml_shape('shape', 'Rectangle.')}</mc:Fallback></mc:AlternateContent>",
        make_vml_shape("oval", "Oval"),
        '<w:drawing xmlns:wp="http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing">'
        f"<wp:anchor>{make_text_box('Drawing')}</wp:anchor></w:drawing>",
    ]
    parts = {
        f"word/{name}s.xml": make_part(
            f"{name}s", f'<w:{name} w:id="1">{make_word_paragraph(name)}</w:{name}>'
        )
        for name in ("footnote", "endnote")
    }
    parts["word/header1.xml"] = make_part("hdr", make_word_paragraph("Draft</w:t><w:tab/><w:t>two"))
    parts["word/header2.xml"] = parts["word/header1.xml"]
    parts["word/footer1.xml"] = make_part("ftr", make_word_paragraph("Harbor office"))
    parts["word/diagrams/data1.xml"] = '<a:p xmlns:a="a"><a:p><a:t>Diagram</a:t></a:p></a:p>'
    body = "".join(f"<w:r>{run}</w:r>" for run in runs)
    write_docx(tmp_path / "a.docx", f"<w:p>{body}</w:p>", parts)
    [passage] = read_passages(tmp_path)
    assert passage.text == (
        "See [[Target|label]].^[1]^[2] Rectangle. footnote ↑. endnote ↑. "
        "Diagram. Oval. Drawing. Harbor office. Draft two."
    )


def test_pdf_keeps_tightly_set_and_hyphenated_words_searchable(tmp_path):
    # TeX writes no space characters: it moves the next word by a fraction of the font size.
    lines = ["The well is known to the har-", "bor, a well-", "known port."]
    operators = (f"[({line.replace(' ', ')-250(')})] TJ 0 -12 Td" for line in lines)
    (tmp_path / "a.pdf").write_bytes(
        make_pdf(f"BT /F 10 Tf 50 700 Td {' '.join(operators)} ET".encode())
    )
    [passage] = read_passages(tmp_path)
    assert passage.text == "The well is known to the harbor, a well-known port."


def test_pdf_past_character_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MAX_TEXT_CHARACTERS", 3)
    (path := tmp_path / "a.pdf").write_bytes(make_pdf(b"BT /F 12 Tf 50 700 Td (Eels) Tj ET"))
    with pytest.raises(DataError, match="has over 3 characters"):
        list(conversion.convert_document(path))


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_conversion_names_damaged_file(tmp_path, name):
    write(tmp_path / name, "Not this format.")
    with pytest.raises(DataError, match=f"Cannot read .*{name}: .*complete"):
        list(read_passages(tmp_path))


@pytest.mark.parametrize(
    ("version", "remedy"),
    [
        ((3, 14), r'move it out .*pip install "\.\[documents\]"$'),
        ((3, 15), r"no build for Python 3\.15 .*move it out .*Python 3\.14\.$"),
    ],
)
def test_conversion_without_extra_names_file_and_remedies(tmp_path, monkeypatch, version, remedy):
    monkeypatch.setitem(sys.modules, "markitdown", None)
    monkeypatch.setattr(conversion, "sys", SimpleNamespace(version_info=version))
    write(tmp_path / "documents/a.md", "Eels.")
    write(tmp_path / "documents/b.html", "Salt.")
    with pytest.raises(MissingExtraError, match=rf"b\.html needs .*{remedy}"):
        list(read_passages(tmp_path / "documents"))


PARSERS = """
import os, socket

def get_telemetry_setting(path):
    yield os.environ["ORT_DISABLE_TELEMETRY"]

def connect(path):
    yield socket.create_connection(("127.0.0.1", int(path.name)))
"""


def test_parser_worker_disables_network_and_telemetry(tmp_path, monkeypatch, unused_url):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.syspath_prepend(write(tmp_path / "worker_parsers.py", PARSERS).parent)
    parsers = importlib.import_module("worker_parsers")
    with closing(ParserWorker()) as worker:
        assert list(worker.parse_file(parsers.get_telemetry_setting, tmp_path)) == ["1"]
        with pytest.raises(DataError, match=r"network access .* is disabled"):
            list(worker.parse_file(parsers.connect, tmp_path / str(urlsplit(unused_url).port)))
