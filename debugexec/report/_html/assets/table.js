// A table that sorts and searches. Only the rows in view exist, so its length costs nothing.

const ROW_HEIGHT = 44;

const twoLines = (first, second) => [
  clippedPath(first),
  Boolean(second) && html("span", { class: "clip second", title: second }, second),
];

/** A column of numbers. `value(item)` may be null, and such rows sort last. */
function numberColumn(title, value, show, width = 68) {
  return { title, width, value, cell: (item) => known(value(item), (found) => show(found, item)) };
}

function nodeColumns(nodes) {
  const secondLine = (node) => [node.name !== nodeTitle(node) && node.name, node.shape].filter(Boolean).join(" · ");
  return [
    { ...numberColumn("#", (node) => node.index, String, 34), ascending: true },
    {
      title: nodes.some((node) => node.layers?.length) ? "Layer and node" : "Node",
      text: true,
      value: nodeTitle,
      cell: (node) => twoLines(nodeTitle(node), secondLine(node)),
    },
  ];
}

const spare = (column) => ({ ...column, spare: true });
const cellClass = (column) => classes(column.centred ? "centred" : !column.text && "right", column.spare && "spare");
const trackList = (columns) =>
  columns.map((column) => (column.width ? `${column.width}px` : "minmax(0, 1fr)")).join(" ");

function sortedBy(items, column, ascending) {
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = column.text ? collator.compare : (a, b) => (a > b) - (a < b);
  return items
    .map((item) => [column.value(item), item])
    .sort(([a], [b]) => (a == null) - (b == null) || (a == null ? 0 : compare(a, b) * (ascending ? 1 : -1)))
    .map(([, item]) => item);
}

/**
 * A column is {title, value, cell, width, text, centred, spare, ascending}; one with no width takes the room left.
 * `words(item)` is what a search looks in, and `sortBy` is the title of the column to start by.
 */
function tableSection({ title, items, columns: offered, words, sortBy, noun = "node", footer }) {
  const columns = offered.filter((column) => column && items.some((item) => column.value(item) != null));
  const essential = columns.filter((column) => !column.spare);
  const haystacks = new Map(items.map((item) => [item, words(item).toLowerCase()]));
  const rowElements = new Map();
  let sorted, shown, sortColumn, ascending;

  const search = html("input", {
    type: "search",
    placeholder: "Search (press /)",
    "aria-label": `Search the ${noun}s`,
    oninput: filter,
    onkeydown: (event) => event.key === "Enter" && shown.length > 0 && selection.choose(shown[0]),
  });
  const count = html("span", { class: "note count", role: "status" });
  const headers = columns.map((column) =>
    html(
      "div",
      { role: "columnheader", class: cellClass(column) },
      button({ onclick: () => sort(column) }, column.title),
    ),
  );
  const rows = html("div", { class: "rows", role: "rowgroup" });
  const grid = html(
    "div",
    {
      class: "grid",
      role: "grid",
      tabindex: 0,
      "aria-label": title,
      style: {
        "--columns": trackList(columns),
        "--narrow-columns": trackList(essential),
        "--least-width": `${sum(essential.map((column) => (column.width ?? 150) + 10)) + 14}px`,
      },
      onscroll: draw,
      onkeydown: (event) => event.target === grid && selection.step(event, shown, "ArrowUp", "ArrowDown"),
    },
    html("div", { class: "head", role: "row" }, headers),
    rows,
  );

  function sort(column) {
    ascending = column === sortColumn ? !ascending : Boolean(column.text || column.ascending);
    sortColumn = column;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[columns.indexOf(column)].setAttribute("aria-sort", ascending ? "ascending" : "descending");
    sorted = sortedBy(items, column, ascending);
    filter();
  }

  function filter() {
    const terms = search.value.toLowerCase().split(/\s+/);
    shown = sorted.filter((item) => terms.every((term) => haystacks.get(item).includes(term)));
    count.textContent = (shown.length < items.length ? `${whole(shown.length)} of ` : "") + counted(items.length, noun);
    grid.setAttribute("aria-rowcount", shown.length + 1);
    rows.style.height = `${shown.length * ROW_HEIGHT}px`;
    grid.scrollTop = 0;
    rowElements.clear();
    draw();
  }

  function row(item, position) {
    return html(
      "div",
      {
        role: "row",
        id: `row-${item.index}`,
        "aria-rowindex": position + 2,
        style: { top: `${position * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` },
        onclick: () => selection.choose(item),
      },
      columns.map((column) => html("div", { role: "gridcell", class: cellClass(column) }, column.cell(item))),
    );
  }

  function draw() {
    const first = Math.max(Math.floor(grid.scrollTop / ROW_HEIGHT) - 8, 0);
    const inView = shown
      .slice(first, first + 30)
      .map((item, offset) => [item, rowElements.get(item) ?? row(item, first + offset)]);
    rowElements.clear();
    for (const [item, element] of inView) {
      rowElements.set(item, element);
      element.setAttribute("aria-selected", item === selection.current);
    }
    setChildren(rows, [...rowElements.values()]);
    grid.setAttribute("aria-activedescendant", rowElements.get(selection.current)?.id ?? "");
  }

  function reveal() {
    const top = shown.indexOf(selection.current) * ROW_HEIGHT;
    const room = grid.clientHeight - headers[0].parentElement.offsetHeight;
    const nearest = clamp(grid.scrollTop, top + ROW_HEIGHT - room, top);
    // A step scrolls as little as it can, and a jump lands with rows on both sides.
    if (top >= 0) grid.scrollTop = Math.abs(nearest - grid.scrollTop) > ROW_HEIGHT ? top - 5 * ROW_HEIGHT : nearest;
    draw();
  }

  sort(columns.find((column) => column.title === sortBy) ?? columns[0]);
  selection.watch(reveal);
  requestAnimationFrame(reveal);
  return section("table", title, heading(title, html("div", { class: "bar-row" }, count, search)), grid, footer);
}
