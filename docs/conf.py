"""Sphinx's settings. `make docs` builds the site."""

from importlib.metadata import version

project = "RALPEL"
release = version("ralpel")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
# Docstrings mark code with single backticks, as the pages do.
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
del version
