"""The code blocks of a Markdown page. As a script, it runs them in order in the working folder."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"(?:<!-- needs: ([^\n]*?) -->\n+)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """`(what it needs or "", language, code)` for each."""
    return _BLOCK.findall(Path(page).read_text(encoding="utf-8"))


def run(page):
    namespace = {"__name__": "__main__"}
    for needs, language, code in blocks(page):
        if not needs and language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif not needs and language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)


if __name__ == "__main__":
    run(sys.argv[1])
