"""Builds the README and these pages as a site: `make docs`."""

project = "convsearch-env"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", project
html_show_copyright = False

# The source folder is the project's root, so that the pages' links also work as plain files.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]
myst_heading_anchors = 4

default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
napoleon_use_ivar = True
