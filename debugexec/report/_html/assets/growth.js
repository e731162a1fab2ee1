// How the time of a live run's calls changes with their position and their shapes.

const LAYERS_IN_A_CHART = 5;

const axisTitle = (curve) => (curve.over === "position" ? "Position of the call, from 0" : curve.over);
const placeText = (curve, point) =>
  (curve.over === "position" ? "Near call " : `${curve.over} = `) + whole(curve.values[point]);

/** Each of `lines` is {layer, times_us}, with a time for each point of `curve`. */
function curveChart(curve, lines, title, height = 220) {
  const longestUs = greatest(lines.flatMap((each) => each.times_us));
  const [scale, unit] = timeUnit(longestUs);
  const x = { scale: linearScale(curve.values[0], curve.values.at(-1)), title: axisTitle(curve), leastStep: 1 };
  const y = { scale: linearScale(0, (1.05 * longestUs) / scale), title: `${title} (${unit})` };
  const points = [...curve.values.keys()];
  let frame;
  const describe = (event) => {
    const pointerX = event.clientX - element.getBoundingClientRect().left;
    const point = greatestBy(points, (each) => -Math.abs(frame.toX(curve.values[each]) - pointerX));
    return [
      `${placeText(curve, point)} · median of ${counted(curve.kept[point], "call")}`,
      ...lines.map((each) => [each.layer, duration(each.times_us[point])].filter(Boolean).join(": ")),
    ];
  };
  const element = html("div", {
    class: "chart",
    style: { height: `${height}px` },
    role: "img",
    "aria-label": `${title}, by ${axisTitle(curve)}`,
    onpointermove: (event) => frame && tooltip.show(event, describe(event)),
    onpointerleave: () => tooltip.hide(),
  });
  const drawLine = (each, rank) => {
    const places = points.map((point) => [frame.toX(curve.values[point]), frame.toY(each.times_us[point] / scale)]);
    const dots = places.map(([cx, cy]) => svg("circle", { cx, cy, r: 2 }));
    return svg("g", { class: `series rank${rank}` }, svg("path", { d: `M${places.join("L")}` }), dots);
  };
  onWidthChange(element, () => {
    frame = plotFrame(element.clientWidth, height, x, y);
    frame.add(lines.map(drawLine).reverse());
    setChildren(element, frame.picture);
  });
  return element;
}

/** Without a trend, the layers that change most would be chosen by noise, so the slowest are shown. */
function layerCurves(curve) {
  const changes = curve.trend !== "none";
  const weight = (each) => (changes ? Math.abs(each.slope_us) : sum(each.times_us));
  const lines = curve.layers.toSorted((a, b) => weight(b) - weight(a)).slice(0, LAYERS_IN_A_CHART);
  return html(
    "div",
    { class: "stack" },
    curveChart(curve, lines, changes ? "The layers that change most" : "The slowest layers"),
    html(
      "div",
      { class: "series-key" },
      lines.map((each, rank) => swatches([[`series rank${rank}`, verbatim(each.layer)]])),
    ),
  );
}

function growthSection(data) {
  const entry = (curve) =>
    block(
      `${curve.entry} by ${curve.over}`,
      html("p", {}, curve.sentence),
      html(
        "div",
        { class: "pair" },
        curveChart(curve, [{ times_us: curve.times_us }], "Time of a call"),
        curve.layers.length > 0 && layerCurves(curve),
      ),
    );
  return section(
    "growth",
    "Growth",
    heading("Growth with position and shapes"),
    data.curves.length
      ? [note("Each point is the median of neighbouring calls. Repeated blocks are joined."), data.curves.map(entry)]
      : absent("No route has two calls, so there is no curve."),
  );
}

/** For the inspector: the curves of the layer that a node belongs to. */
function nodeGrowthBlock(node, data) {
  const chart = (curve) => {
    const lines = curve.layers.filter((each) => each.layer === data.curve_of_node[node.index]);
    return curveChart(curve, lines, "Time in a call", 150);
  };
  return (
    data.growth.length > 0 &&
    !node.unfinished &&
    block("Growth of its layer", verbatim(data.curve_of_node[node.index]), data.growth.map(chart))
  );
}
