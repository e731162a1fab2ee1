// The graph in execution order. Each result keeps to a lane until its last reader, so no layout is searched for.

const FLOW = { leastPitch: 74, laneHeight: 30, lanes: 8, top: 26, footer: 44 };

/** Gives each node `sources` and `readers`, from the indices in `producers`. */
function linkNodes(nodes) {
  for (const node of nodes) node.readers = [];
  for (const node of nodes) {
    node.sources = (node.producers ?? []).map((index) => selection.byIndex.get(index)).filter(Boolean);
    for (const source of node.sources) source.readers.push(node);
  }
}

/** `sources` and `readers` are what to say where the node has none. */
function neighbourBlocks(node, { sources = "None: it reads no other node.", readers }) {
  return [block("Producers", nodeLinks(node.sources, sources)), block("Consumers", nodeLinks(node.readers, readers))];
}

/** For each node, {lane, until}. With every lane taken, the result that is needed longest gives up its own. */
function assignLanes(nodes) {
  const places = new Map();
  const holders = [];
  nodes.forEach((node, position) => {
    const isFree = (lane) => !holders[lane] || holders[lane].until <= position;
    const lanes = [...Array(FLOW.lanes).keys()];
    const lane = lanes.find(isFree) ?? greatestBy(lanes, (lane) => holders[lane].until);
    if (!isFree(lane)) Object.assign(holders[lane], { until: position - 0.5, cut: true });
    const until = node.readers.length ? selection.positions.get(node.readers.at(-1)) : position;
    holders[lane] = { lane, position, until };
    places.set(node, holders[lane]);
  });
  return places;
}

/** `heat(node)` is 0..1 or null, and `caption(node)` goes under it. `onMove` hears of scrolling. */
function dataflowView({ nodes, heat, caption, describe, onMove }) {
  const places = assignLanes(nodes);
  const laneCount = greatest([...places.values()].map((place) => place.lane)) + 1;
  const height = FLOW.top + (laneCount - 0.5) * FLOW.laneHeight + FLOW.footer;
  let pitch = FLOW.leastPitch;
  const track = html("div");
  const picture = svg("svg", { height, "aria-hidden": "true" });
  const element = html(
    "div",
    {
      class: "flow",
      tabindex: 0,
      role: "group",
      "aria-label": "Dataflow. The left and right arrows select a node.",
      onkeydown: (event) => selection.step(event, nodes),
      onscroll: draw,
    },
    setChildren(track, picture),
  );
  const toX = (position) => (position + 0.5) * pitch - element.scrollLeft;
  const toY = (node) => FLOW.top + places.get(node).lane * FLOW.laneHeight;
  const span = () => [element.scrollLeft, element.scrollLeft + element.clientWidth].map((x) => x / pitch);

  function edge(source, reader, near) {
    const [from, to] = [places.get(source), places.get(reader)];
    const [startY, endY, endX] = [toY(source), toY(reader), toX(to.position)];
    const [turn, middle] = [endX - FLOW.leastPitch + 14, endX - FLOW.leastPitch / 2];
    const onScreen = (x) => clamp(x, -pitch, element.clientWidth + pitch);
    const cut = to.position > from.until;
    const d = cut
      ? `M${middle - 6},${endY - 18}Q${middle},${endY} ${endX},${endY}`
      : `M${onScreen(toX(near ? from.position : to.position - 1))},${startY}H${onScreen(turn)}M${turn},${startY}` +
        `C${middle},${startY} ${middle - 8},${endY} ${endX - 20},${endY}H${endX}`;
    return svg("path", { class: classes("edge", cut && "cut", near && "near"), d });
  }

  function lane(node) {
    const { position, until, cut } = places.get(node);
    const [from, to] = [Math.max(toX(position), 0), Math.min(toX(cut ? until : until - 1), element.clientWidth)];
    return to > from && line(from, toY(node), to, toY(node), classes("edge", cut && "cut"));
  }

  function column(node) {
    const x = toX(places.get(node).position);
    const name = [...operatorName(node)];
    const room = Math.floor(pitch / 7.3);
    return svg(
      "g",
      {
        class: classes("pickable", node === selection.current && "selected"),
        "data-index": node.index,
        onclick: () => selection.choose(node),
        ...tooltip.on(() => describe(node)),
      },
      svg("rect", { class: "column", x: x - pitch / 2, width: pitch, height }),
      label(
        x,
        height - 24,
        name.length > room ? `${name.slice(0, room - 2).join("")}…` : name.join(""),
        "middle",
        "strong",
      ),
      label(x, height - 9, caption(node)),
    );
  }

  function pill(node) {
    const [x, y] = [toX(places.get(node).position), toY(node)];
    const style = classes("pill heat", heat(node) == null && "unknown", node === selection.current && "selected");
    return [
      svg("rect", { class: style, style: heatStyle(heat(node)), x: x - 20, y: y - 10, width: 40, height: 20, rx: 10 }),
      label(x, y + 4, node.index, "middle", "strong"),
    ];
  }

  function draw() {
    const [first, last] = span();
    const shown = nodes.slice(Math.max(Math.floor(first) - 1, 0), Math.ceil(last) + 1);
    const passing = nodes.filter((node) => places.get(node).position < last && places.get(node).until > first);
    const current = places.has(selection.current) ? selection.current : null;
    picture.setAttribute("width", Math.min(element.clientWidth, nodes.length * pitch));
    const over = [
      passing.map(lane),
      shown.map((node) => node.sources.map((source) => edge(source, node))),
      current?.sources.map((source) => edge(source, current, true)),
      current?.readers.slice(0, 200).map((reader) => edge(current, reader, true)),
      shown.map(pill),
    ];
    setChildren(picture, shown.map(column), svg("g", { class: "over" }, over));
    onMove();
  }

  function reveal() {
    const x = places.has(selection.current) ? toX(places.get(selection.current).position) : pitch;
    if (x < pitch || x > element.clientWidth - pitch) element.scrollLeft += x - element.clientWidth / 2;
    draw();
  }

  onWidthChange(element, () => {
    pitch = Math.max(FLOW.leastPitch, Math.floor(element.clientWidth / nodes.length));
    track.style.width = `${nodes.length * pitch}px`;
    reveal();
  });
  selection.watch(reveal);
  const scrolls = () => element.scrollWidth > element.clientWidth;
  return { element, span: () => scrolls() && span(), crowded: [...places.values()].some((place) => place.cut) };
}

/** A strip chart of the whole run, over the part of the graph that it shades. */
function dataflowWithOverview(strip, flow) {
  const graph = dataflowView({ ...strip, ...flow, onMove: () => overview?.refresh() });
  const overview = strip.y && stripChart({ ...strip, span: graph.span });
  return [
    overview?.element,
    graph.element,
    graph.crowded &&
      note(
        `Over ${FLOW.lanes} results are live at once, so dotted edges are cut short. A node's details list them all.`,
      ),
  ];
}

const heatLegend = (low, high) => html("div", { class: "legend" }, low, html("i"), high);
