// Each node's speed against its arithmetic intensity, under the roofs that the device was measured to have.

function rooflineChart(nodes, peak) {
  const height = 320;
  const intensity = (node) => node.flops / node.bytes;
  const bandwidths = (peak?.bandwidths ?? []).map((level) => level.gb_per_s).filter((speed) => speed > 0);
  const roofs = peak?.gflops > 0 && bandwidths.length ? [["memory", bandwidths.at(-1)]] : [];
  if (roofs.length && greatest(bandwidths) > bandwidths.at(-1)) roofs.push(["cache", greatest(bandwidths)]);
  const xs = [...nodes.map(intensity), ...roofs.map(([, speed]) => peak.gflops / speed)];
  const ys = [...nodes.map((node) => node.gflops_per_s), ...roofs.map(() => peak.gflops)];
  const x = {
    scale: logScale(least(xs) / 2.5, greatest(xs) * 2.5),
    title: "Arithmetic intensity (FLOP per byte, log scale)",
  };
  const y = { scale: logScale(least(ys) / 2, greatest(ys) * 2.5), title: "Speed (GFLOP/s, log scale)" };
  const slowestUs = greatest(nodes.map((node) => node.mean_us));

  function roof(frame, [name, speed], order) {
    const start = Math.max(x.scale.low, y.scale.low / speed);
    const [x1, y1] = [frame.toX(start), frame.toY(start * speed)];
    const [x2, y2] = [frame.toX(peak.gflops / speed), frame.toY(peak.gflops)];
    const text = label(8, -6, `${name} ${figure(speed)} GB/s`, "start", "halo");
    text.setAttribute("transform", `translate(${x1},${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`);
    return [svg("path", { class: order ? "guide" : "roof", d: `M${x1},${y1}L${x2},${y2}H${frame.right}` }), text];
  }

  function draw(width) {
    const frame = plotFrame(width, height, x, y);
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
      cursor: (node) => nodes.includes(node) && svg("circle", { class: "cursor", ...spot(node), r: spot(node).r + 3 }),
    };
  }

  const describe = (node) => [
    nodeCaption(node),
    `${figure(node.gflops_per_s)} GFLOP/s · ${figure(intensity(node))} FLOP per byte · ${duration(node.mean_us)}`,
    node.bound && `${whole(node.percent_of_peak)}% of its ${node.bound} roof`,
  ];
  return selectableChart({ name: "Roofline", height, items: nodes, draw, describe }).element;
}

function rooflineSection(nodes, peak, whyNone) {
  const placed = nodes.filter((node) => node.gflops_per_s > 0 && node.bytes > 0);
  const leftOut = nodes.length - placed.length;
  const legend = [
    `A dot is a ${selection.noun}, and a larger one takes more time.`,
    peak
      ? "Its distance below the roof is the room to speed it up."
      : "The device's peak was not measured, so no roof is drawn.",
    leftOut > 0 && `Left out: ${counted(leftOut, selection.noun)} with no FLOPs or no time.`,
  ];
  const body = placed.length ? [note(legend.filter(Boolean).join(" ")), rooflineChart(placed, peak)] : absent(whyNone);
  return section("roofline", "Roofline", heading("Roofline"), body);
}
