// Each node's speed against its arithmetic intensity, under the roofs that the device was measured to have.

const MOST_STEMS = 60;

/**
 * The roof that `percent_of_peak` refers to, as {name, gflops, gbPerS}, where `gflops` is its height above the node.
 * It need be none of the device's lines: the bandwidth depends on how much of the node's data a cache could hold.
 */
function roofOf(node, peak) {
  if (!(node.percent_of_peak > 0)) return null;
  const atRoof = (speed) => (100 * speed) / node.percent_of_peak;
  const gflops = atRoof(node.gflops_per_s);
  if (node.bound === "compute") {
    const halved = gflops < 0.75 * peak?.gflops;
    return { name: `${halved ? "float64 " : ""}compute, ${figure(gflops)} GFLOP/s`, gflops };
  }
  const gbPerS = atRoof(node.gb_per_s);
  const isMainMemory = Math.abs(gbPerS / peak?.bandwidths.at(-1)?.gb_per_s - 1) < 1e-3;
  return { name: `${isMainMemory ? "main memory" : "cache at this size"}, ${figure(gbPerS)} GB/s`, gflops, gbPerS };
}

const roofFacts = (node, peak, showShare) => [
  ["Its roof", roofOf(node, peak)?.name],
  ["Of that roof", optional(node.percent_of_peak, showShare)],
];

function rooflineChart(nodes, peak) {
  const height = 330;
  const roofText = (node) =>
    optional(roofOf(node, peak), ({ name }) => `${whole(node.percent_of_peak)}% of its roof: ${name}`);
  const intensity = (node) => node.flops / node.bytes;
  const bandwidths = (peak?.bandwidths ?? []).map((level) => level.gb_per_s).filter((speed) => speed > 0);
  const roofs = peak?.gflops > 0 && bandwidths.length ? [["main memory", bandwidths.at(-1)]] : [];
  if (roofs.length && greatest(bandwidths) > bandwidths.at(-1)) roofs.push(["fastest cache", greatest(bandwidths)]);
  const xs = [...nodes.map(intensity), ...roofs.map(([, speed]) => peak.gflops / speed)];
  const ys = [...nodes.map((node) => node.gflops_per_s), ...roofs.map(() => peak.gflops)];
  const x = {
    scale: logScale(least(xs) / 2.5, greatest(xs) * 2.5),
    title: "Arithmetic intensity (FLOP per byte, log scale)",
  };
  const y = { scale: logScale(least(ys) / 2, greatest(ys) * 2.5), title: "Speed (GFLOP/s, log scale)" };
  const slowestUs = greatest(nodes.map((node) => node.mean_us));

  /** The ends of the slope that a bandwidth makes. */
  function slope(frame, speed) {
    const start = Math.max(x.scale.low, y.scale.low / speed);
    return [frame.toX(start), frame.toY(start * speed), frame.toX(peak.gflops / speed), frame.toY(peak.gflops)];
  }

  function roof(frame, [name, speed], order) {
    const [x1, y1, x2, y2] = slope(frame, speed);
    // Near the ridge, where few dots are. Main memory's goes under its line, as the caches' roofs are above it.
    const text = label(-10, order ? -6 : 14, `${name} ${figure(speed)} GB/s`, "end", "halo");
    text.setAttribute("transform", `translate(${x2},${y2}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`);
    return [svg("path", { class: "guide", d: `M${x1},${y1}L${x2},${y2}H${frame.right}` }), text];
  }

  /** A line from the dot up to its own roof. */
  function stem(frame, node, { cx, cy }) {
    const own = roofs.length > 0 && roofOf(node, peak);
    return own && svg("path", { class: "stem", d: `M${cx},${cy}V${frame.toY(own.gflops)}m-4,0h8` });
  }

  function selectedRoof(frame, node, { cx, cy }) {
    const own = roofs.length > 0 && roofOf(node, peak);
    if (!own) return null;
    const top = frame.toY(own.gflops);
    const ridge = frame.toX(own.gflops / greatest(bandwidths));
    const ends = own.gbPerS ? slope(frame, own.gbPerS) : [Math.min(ridge, cx), top, frame.right, top];
    return [
      line(...ends, "own-roof"),
      line(cx, cy, cx, top, "own-stem"),
      label(frame.right, 24, roofText(node), "end", "own-name"),
    ];
  }

  function draw(width) {
    const frame = plotFrame(width, height, x, y, { top: 34 });
    const spot = (node) => ({
      cx: frame.toX(intensity(node)),
      cy: frame.toY(node.gflops_per_s),
      r: (nodes.length > 500 ? 0.5 : 1) * (3 + 6 * Math.sqrt(node.mean_us / slowestUs)),
    });
    // Of nodes that would cover each other, only the slowest is drawn.
    const dots = new Map();
    for (const node of nodes.toSorted((a, b) => b.mean_us - a.mean_us)) {
      const at = spot(node);
      const key = `${Math.round(at.cx / 5)},${Math.round(at.cy / 5)}`;
      if (!dots.has(key)) dots.set(key, { node, at });
    }
    frame.add(
      [...dots.values()].slice(0, MOST_STEMS).map(({ node, at }) => stem(frame, node, at)),
      [...dots.values()].map(({ at }) => svg("circle", { class: "dot", ...at })),
      roofs.map((entry, order) => roof(frame, entry, order)),
      roofs.length > 0 &&
        label(frame.right, frame.toY(peak.gflops) - 7, `peak ${figure(peak.gflops)} GFLOP/s`, "end", "halo"),
    );
    return {
      frame,
      pick(pointerX, pointerY) {
        const distance = ({ at }) => Math.hypot(at.cx - pointerX, at.cy - pointerY);
        const nearest = greatestBy([...dots.values()], (dot) => -distance(dot));
        return distance(nearest) < 20 ? nearest.node : null;
      },
      cursor: (node) =>
        nodes.includes(node) && [
          selectedRoof(frame, node, spot(node)),
          svg("circle", { class: "cursor", ...spot(node), r: spot(node).r + 3 }),
        ],
    };
  }

  const describe = (node) => [
    nodeCaption(node),
    `${figure(node.gflops_per_s)} GFLOP/s · ${figure(intensity(node))} FLOP per byte · ${duration(node.mean_us)}`,
    roofText(node),
  ];
  return selectableChart({ name: "Roofline", height, items: nodes, draw, describe }).element;
}

function rooflineSection(nodes, peak, whyNone) {
  const placed = nodes.filter((node) => node.gflops_per_s > 0 && node.bytes > 0);
  const leftOut = nodes.length - placed.length;
  const legend = [
    `A dot is a ${selection.noun}, and a larger one takes more time.`,
    peak
      ? "Each has its own roof, as the less data it touches, the faster a cache can serve it. " +
        "The blue line is the selected one's, and the distance up to it is the room to speed it up."
      : "The device's peak was not measured, so no roof is drawn.",
    leftOut > 0 && `Left out: ${counted(leftOut, selection.noun)} with no FLOPs or no time.`,
  ];
  const body = placed.length ? [note(legend.filter(Boolean).join(" ")), rooflineChart(placed, peak)] : absent(whyNone);
  return section("roofline", "Roofline", heading("Roofline"), body);
}
