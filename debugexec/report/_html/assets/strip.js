// One value for each node, in execution order.

/**
 * `value(node)` is null where there is none, and `y` is the axis as plotFrame takes it.
 * `tone(node)` is a bar's class, `mark` is {node, text}, and `span()` gives the positions to shade.
 * Bars rise or hang from `base`, and `interval(node)` is [low, high].
 * Where nodes outnumber pixels, each column shows its longest bar.
 */
function stripChart({
  name,
  nodes,
  value,
  y,
  describe,
  tone = () => "warm",
  mark,
  base,
  interval,
  span,
  solid,
  height = 170,
}) {
  const x = {
    scale: linearScale(-0.5, nodes.length - 0.5),
    leastStep: 1,
    title: "Node, in execution order",
    show: (position) => nodes[position].index,
  };

  function draw(width) {
    const frame = plotFrame(width, height, x, y, { top: mark ? 38 : 26 });
    const { left, right, top, bottom } = frame;
    const count = Math.min(nodes.length, Math.floor((right - left) / 2));
    const pitch = (right - left) / count;
    const columnOf = (position) => Math.floor(((position + 0.5) * count) / nodes.length);
    const columns = Array.from({ length: count }, () => []);
    nodes.forEach((node, position) => columns[columnOf(position)].push(node));
    const baseline = base == null ? bottom : frame.toY(base);
    const reach = (node) => clamp(frame.toY(value(node)), top, bottom) - baseline;
    const tallest = columns.map((members) =>
      greatestBy(members, (node) => (value(node) == null ? -1 : Math.abs(reach(node)))),
    );
    const centre = (node) => left + (columnOf(selection.positions.get(node)) + 0.5) * pitch;
    const barWidth = solid ? pitch : Math.min(pitch > 4 ? pitch - 1.5 : pitch, 36);

    const outlines = new Map();
    for (const node of tallest.filter((node) => value(node) != null)) {
      const bar = `M${centre(node) - barWidth / 2},${baseline}v${Math.abs(reach(node)) < 1.5 ? -1.5 : reach(node)}h${barWidth}V${baseline}z`;
      outlines.set(tone(node), (outlines.get(tone(node)) ?? "") + bar);
    }
    frame.add([...outlines].map(([style, d]) => svg("path", { class: style, d })));
    if (base != null) frame.add(line(left, baseline, right, baseline, "guide"));
    if (interval) {
      const whisker = (node) => `M${centre(node)},${interval(node).map(frame.toY).join("V")}`;
      frame.add(svg("path", { class: "whisker fine", d: tallest.map(whisker).join("") }));
    }
    if (mark) {
      const at = centre(mark.node);
      const onLeft = at > (left + right) / 2;
      frame.add(
        svg("path", { class: "strong", d: `M${at},${top - 3}l-4.5,-8h9z` }),
        label(at + (onLeft ? -9 : 9), top - 4, mark.text, onLeft ? "end" : "start", "strong"),
      );
    }

    const shade = ([first, last]) => {
      const [from, to] = [frame.toX(first - 0.5), frame.toX(last - 0.5)];
      return svg("rect", { class: "window", x: from, y: top, width: Math.max(to - from, 2), height: bottom - top });
    };
    const outline = (node) =>
      svg("rect", {
        class: "cursor thin",
        x: centre(node) - barWidth / 2 - 1,
        y: top - 1,
        width: barWidth + 2,
        height: bottom - top + 2,
        rx: 2,
      });
    return {
      frame,
      pick: (pointerX) => tallest[Math.floor((pointerX - left) / pitch)],
      cursor: (node) => [span?.() && shade(span()), nodes.includes(node) && outline(node)],
    };
  }

  return selectableChart({ name, height, items: nodes, draw, describe });
}
