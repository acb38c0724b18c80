"""Sphinx's settings. `make docs` builds from the top folder, so that links work as on GitHub."""

project = "entropy-window"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

root_doc = "index"
include_patterns = ["index.rst", "*.md", "docs/*.rst", "docs/*.md", "docs/notebook/*.md"]
myst_heading_anchors = 3

default_role = "literal"  # docstrings mark code with single backticks
autodoc_typehints = "none"
autodoc_member_order = "bysource"
