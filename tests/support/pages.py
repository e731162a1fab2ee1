"""Reading an HTML report in a browser tab, as a person would."""


def settle(tab):
    """Charts are drawn a frame after they learn their width, and a scroll is announced a frame late."""
    tab.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame) }")


def table(tab):
    """The rows in view, each a dict of its cells' text by column title."""
    titles = tab.get_by_role("columnheader").all_text_contents()
    rows = tab.locator(".rows [role=row]").evaluate_all(
        "rows => rows.map(row => [...row.children].map(cell => cell.innerText.trim()))"
    )
    return [dict(zip(titles, row, strict=True)) for row in rows]


def indices(tab):
    return [int(row["#"]) for row in table(tab)]


def terms(tab, within):
    """The labelled figures inside an element. Of two with one label, the first."""
    pairs = tab.locator(f"{within} dt").evaluate_all(
        "terms => terms.map(term => [term.textContent, term.nextElementSibling.textContent])"
    )
    return dict(reversed(pairs))


def sort_by(tab, title):
    tab.get_by_role("columnheader").get_by_text(title, exact=True).click()


def selected(tab):
    return tab.url.partition("#")[2]


def overflows(tab):
    return tab.evaluate("document.documentElement.scrollWidth > innerWidth")


def search(tab, query):
    """The "#" of each row that a search finds."""
    tab.get_by_role("searchbox").fill(query)
    return [row["#"] for row in table(tab)]


def resize(tab, width, height):
    tab.set_viewport_size({"width": width, "height": height})
    settle(tab)
