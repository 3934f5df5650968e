"""The docs site: `sphinx-build -W -c docs . build/site`, from the repository's root.

The root is the source, so that a link means the same on the site as in the repository.
"""

import re

from sphinx.application import Sphinx

import penreg

project = "penreg"
release = penreg.__version__
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/**",
    "benchmarks/results.md",
    "tests/reference/README.md",
]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
smartquotes = False
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"penreg {release}"
html_show_copyright = False
html_copy_source = False
# Its index.html leads to the README's page.
html_extra_path = ["site"]

TABLE_OF_PAGES = re.compile(r"^\| (\w[\w ]*) \|.*\n\|[-|]+\n((?:\| \[.*\n)+)", re.MULTILINE)
LINKED_PAGE = re.compile(r"^\| \[(.+?)\]\((.+?)\.md\)", re.MULTILINE)


def add_menu(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the site's menu from the README's tables of pages."""
    if page != root_doc:
        return
    for caption, rows in TABLE_OF_PAGES.findall(source[0]):
        entries = "".join(f"{title} <{name}>\n" for title, name in LINKED_PAGE.findall(rows))
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{entries}```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_menu)
