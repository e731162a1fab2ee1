// Time by layer: each box is as wide as its time, with its parts below it.

const ICICLE = { rowHeight: 28, narrowest: 3, labelled: 42, rows: 10 };

/** Turns a branch of the page's data into cells. A cell with a `node` is a leaf. */
function growTree(branch, parent = null) {
  const cell = { name: branch.name, us: branch.total_us, parent };
  const leaves = branch.nodes.map((index) => {
    const node = selection.byIndex.get(index);
    return { name: operatorName(node), us: node.mean_us ?? 0, parent: cell, node, nodes: [node], children: [] };
  });
  cell.own = leaves.map((leaf) => leaf.node);
  cell.children = [...branch.children.map((child) => growTree(child, cell)), ...leaves];
  cell.children.sort((a, b) => a.nodes[0].index - b.nodes[0].index);
  cell.nodes = cell.children.flatMap((child) => child.nodes);
  return cell;
}

const lineage = (cell) => (cell ? [...lineage(cell.parent), cell] : []);
const cellPath = (cell) =>
  lineage(cell)
    .slice(1)
    .map((step) => step.name)
    .join("/");

/** Neighbours too thin to draw are gathered into cells that zoom like any other. */
function visibleChildren(cell, pixelsPerUs) {
  const found = [];
  let [thin, thinUs] = [[], 0];
  const gather = () => {
    const nodes = thin.flatMap((child) => child.nodes);
    const us = sum(thin.map((child) => child.us));
    if (thin.length > 1)
      found.push({ name: counted(thin.length, "small part"), us, parent: cell, nodes, children: thin, gathered: true });
    else found.push(...thin);
    [thin, thinUs] = [[], 0];
  };
  for (const child of cell.children) {
    const wide = child.us * pixelsPerUs >= ICICLE.narrowest;
    if (wide || thinUs * pixelsPerUs >= 8 * ICICLE.narrowest) gather();
    if (wide) found.push(child);
    else {
      thin.push(child);
      thinUs += child.us;
    }
  }
  gather();
  return found;
}

function icicleView(firstRoot) {
  const crumbs = html("div", { class: "crumbs" });
  const area = html("div", { class: "icicle", role: "group", "aria-label": "Time by layer", onkeydown: moveFocus });
  let root,
    focus,
    boxes = [];
  const title = (cell) => (cell === root ? "Whole model" : cell.name);
  const share = (cell) => percent((100 * cell.us) / root.us);

  function zoom(cell) {
    const hadFocus = area.parentElement?.contains(document.activeElement);
    focus = cell;
    tooltip.hide();
    draw();
    if (hadFocus) boxes[0].element.focus({ preventScroll: true });
  }

  function box(cell, left, width, depth, slowestUs) {
    const name = cell.node ? nodeCaption(cell.node) : cellPath(cell) || title(cell);
    const measure = `${duration(cell.us)} · ${share(cell)}${cell.node ? "" : ` · ${counted(cell.nodes.length, "node")}`}`;
    const element = button(
      {
        class: classes("heat", cell.node ? "leaf" : "group", width > ICICLE.labelled && "labelled"),
        style: {
          left: `${left}px`,
          top: `${depth * ICICLE.rowHeight}px`,
          width: `${Math.max(width - 1, 1)}px`,
          ...heatStyle(cell.node ? 0.15 + (0.85 * cell.us) / slowestUs : 0),
        },
        tabindex: depth ? -1 : 0,
        "aria-label": `${name}, ${measure}`,
        onclick: () => (cell.node ? selection.choose(cell.node) : zoom(cell === focus ? (cell.parent ?? cell) : cell)),
        ...tooltip.on(() => [name, measure]),
      },
      width > ICICLE.labelled && html("span", { class: "clip" }, title(cell)),
      width > 6.5 * title(cell).length + 54 && html("span", { class: !cell.node && "muted" }, share(cell)),
    );
    return { cell, left, width, depth, element };
  }

  function draw() {
    const pixelsPerUs = area.clientWidth / focus.us;
    const slowestUs = greatest(focus.nodes.map((node) => node.mean_us ?? 0));
    boxes = [];
    const place = (cell, left, depth) => {
      const width = cell.us * pixelsPerUs;
      if (depth && !(width >= 1)) return;
      boxes.push(box(cell, left, width, depth, slowestUs));
      if ((cell.gathered && depth) || depth + 1 >= ICICLE.rows) return;
      for (const child of visibleChildren(cell, pixelsPerUs)) {
        place(child, left, depth + 1);
        left += child.us * pixelsPerUs;
      }
    };
    place(focus, 0, 0);
    area.style.height = `${(greatest(boxes.map((found) => found.depth)) + 1) * ICICLE.rowHeight}px`;
    setChildren(
      area,
      boxes.map((found) => found.element),
    );
    const crumb = (cell) => [button({ class: "link", onclick: () => zoom(cell) }, title(cell)), "›"];
    setChildren(
      crumbs,
      lineage(focus.parent).map(crumb),
      html("b", {}, title(focus)),
      html("span", { class: "muted" }, duration(focus.us)),
    );
    highlight();
  }

  function highlight() {
    for (const { cell, element } of boxes) {
      element.classList.toggle(cell.node ? "selected" : "holds", cell.nodes.includes(selection.current));
    }
  }

  function moveFocus(event) {
    const from = boxes.find((found) => found.element === event.target);
    const row = (offset) => boxes.filter((found) => found.depth === from.depth + offset);
    const target = {
      ArrowLeft: () => row(0).findLast((found) => found.left < from.left),
      ArrowRight: () => row(0).find((found) => found.left > from.left),
      ArrowUp: () => row(-1).findLast((found) => found.left <= from.left),
      ArrowDown: () => row(1).find((found) => found.left >= from.left),
    }[event.key];
    if (!target || !from) return;
    event.preventDefault();
    target()?.element.focus();
  }

  root = focus = firstRoot;
  onWidthChange(area, draw);
  selection.watch(() => (selection.chosen && !focus.nodes.includes(selection.current) ? zoom(root) : highlight()));
  return { element: html("div", { class: "stack" }, crumbs, area), show: (tree) => zoom((root = tree)) };
}
