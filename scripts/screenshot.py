"""Takes the picture of the HTML report that the walkthrough shows. It needs Playwright, and Chromium on PATH.

debugexec profile model.onnx --out dumps
python scripts/screenshot.py dumps --out docs/report.png
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from debugexec import report
from debugexec.errors import DebugExecError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dump", metavar="DUMP", type=Path, help="a run, or a root for its latest")
    parser.add_argument("--out", type=Path, default=Path("report.png"), help="default: %(default)s")
    parser.add_argument("--width", type=int, default=1400, help="default: %(default)s pixels")
    parser.add_argument("--height", type=int, default=1080, help="default: %(default)s pixels")
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    args = parser.parse_args()

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        parser.error("Chromium is not on PATH. On Debian: apt-get install chromium")
    try:
        text = report.summarize(args.dump).html()
    except DebugExecError as error:
        parser.error(str(error))

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = Path(folder, "report.html")
        page.write_text(text, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page(viewport={"width": args.width, "height": args.height}, color_scheme=args.theme)
        tab.goto(page.as_uri())
        tab.locator("#summary").wait_for()
        # Charts are drawn a frame after they learn their width.
        tab.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame) }")
        tab.screenshot(path=args.out)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
