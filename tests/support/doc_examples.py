"""The code blocks, links and headings of a Markdown page. As a script, it runs the blocks in the working folder.

A comment above a block changes how it is run: `<!-- needs: WHAT -->` skips it, and `<!-- may exit 1 -->` allows a
finding, for a verdict that depends on timing.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"(?:<!-- ([^\n]*?) -->\n+)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    comment: str
    language: str
    code: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall(Path(page).read_text(encoding="utf-8"))]


def examples(page):
    """The blocks that the tests run."""
    return [
        each for each in blocks(page) if each.language in ("python", "sh") and not each.comment.startswith("needs:")
    ]


def prose(page):
    return _BLOCK.sub("", Path(page).read_text(encoding="utf-8"))


def links(page):
    """`(file, anchor or "")` for each link into the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run(page):
    namespace = {"__name__": "__main__"}
    for comment, language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            status = subprocess.run(["bash", "-e", "-c", code]).returncode
            if status not in ((0, 1) if comment == "may exit 1" else (0,)):
                sys.exit(f"This exited with status {status}:\n{code}")


if __name__ == "__main__":
    run(sys.argv[1])
