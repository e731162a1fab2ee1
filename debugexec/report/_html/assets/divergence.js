// The page of `debugexec check` and `debugexec diff`.

function divergenceTiles(data) {
  const first = data.first_divergence;
  const measured = data.nodes.filter((node) => node.max_abs_error != null);
  const worst = greatestBy(measured, (node) => node.max_abs_error);
  const coverage = ["Nodes compared", whole(data.compared), `of ${counted(data.nodes.length, "node")}`];
  if (!first)
    return tiles([
      coverage,
      worst && ["Largest error", errorSize(worst.max_abs_error), showNodeButton(worst.index, `at node ${worst.index}`)],
    ]);
  return tiles([
    first.elements > 0 && [
      "Elements wrong there",
      percent((100 * first.mismatched) / first.elements),
      `${whole(first.mismatched)} of ${whole(first.elements)}`,
    ],
    first.nonfinite_mismatched > 0 && ["Differ in NaN or Inf", whole(first.nonfinite_mismatched), "elements"],
    first.max_abs_error != null && ["Largest finite error", errorSize(first.max_abs_error), toleranceText(first)],
    [
      "Diverging nodes",
      whole(data.nodes.filter((node) => node.status === "diverged").length),
      showNodeButton(first.index, `first at node ${first.index}`),
    ],
    coverage,
  ]);
}

function divergenceSummary(data) {
  const first = data.first_divergence;
  const sides = data.kind === "check" ? ["Reference", "Build"] : ["A", "B"];
  const outputs = (data.outputs ?? [])
    .toSorted((a, b) => (a.status === "match") - (b.status === "match"))
    .slice(0, 4)
    .map((output) => [
      `Output ${output.name}`,
      [statusBadge(output), ` largest error ${known(output.max_abs_error, errorSize)}`],
    ]);
  const onlyIn = (side, nodes) => {
    const names = nodes?.slice(0, 5).map(nodeTitle).join(", ");
    return (
      nodes?.length > 0 && [
        `Only in ${side}`,
        `${counted(nodes.length, "node")}: ${names}${nodes.length > 5 ? ", …" : ""}`,
      ]
    );
  };
  const tone = { diverged: "bad", agrees: "good" }[data.outcome];
  return section(
    "summary",
    "Summary",
    banner(tone, html("strong", {}, data.verdict), first && html("p", {}, first.explanation)),
    divergenceTiles(data),
    wideFacts([
      [sides[0], data.expected],
      [sides[1], data.actual],
      ...data.differing_conditions.map(({ name, a, b }) => [`Differs: ${name}`, `${a} in A, ${b} in B`]),
      ["Reproducer", first?.reproducer],
      ...outputs,
      data.outputs?.length > outputs.length && [
        "",
        `and ${counted(data.outputs.length - outputs.length, "more output")}`,
      ],
      onlyIn("A", data.unmatched_a),
      onlyIn("B", data.unmatched_b),
    ]),
    notes(data.notes),
  );
}

function errorFlowSection(data) {
  const errors = data.nodes.map(relativeError).filter((error) => error != null);
  const sized = errors.filter((error) => error > 0 && error < Infinity);
  const low = 10 ** Math.floor(Math.log10(Math.min(least(sized) / 2, 1e-6)));
  const high = 10 ** Math.ceil(Math.log10(Math.max(greatest(sized), errors.includes(Infinity) ? 1 : 1e-3)));
  const scale = logScale(low, high);
  const value = (node) => optional(relativeError(node), (error) => clamp(error, low, high));
  const firstNode = selection.byIndex.get(data.first_divergence?.index);
  const plotted = errors.some((error) => error > 0);
  const strip = {
    name: "Error along the graph",
    nodes: data.nodes,
    value,
    y: plotted ? { scale, title: "Relative error (log scale)" } : null,
    tone: (node) => statusOf(node).bar,
    mark: firstNode && { node: firstNode, text: `first divergence, node ${firstNode.index}` },
    describe: (node) => [
      nodeCaption(node),
      statusOf(node).text,
      value(node) != null && `relative error: ${relativeErrorText(node)}`,
    ],
    height: 230,
  };
  // What is within tolerance stays cold and what is not stays warm, however the run's errors compare.
  const heat = (node) =>
    optional(value(node), (error) =>
      statusOf(node).bar === "plain" ? 0.2 * scale.at(error) : 0.5 + 0.5 * scale.at(error),
    );
  const present = ["match", "inherited", "diverged"].filter((status) =>
    data.nodes.some((node) => node.status === status),
  );
  const explanation = plotted
    ? note(
        "Relative error is the root mean square of the difference, over the reference's. A wrong NaN, Inf or shape fills the height. A dashed node has no figures.",
      )
    : absent(
        errors.length
          ? "Every compared tensor is identical, so there is no error to plot."
          : "No values were compared, so there is no error to plot.",
      );
  return section(
    "dataflow",
    "Error",
    heading(
      "Error along the graph",
      plotted && swatches(present.map((status) => [STATUSES[status].bar, STATUSES[status].text])),
    ),
    explanation,
    dataflowWithOverview(strip, { heat, caption: relativeErrorText }),
  );
}

function comparedNodesSection(data) {
  return tableSection({
    title: "Nodes",
    items: data.nodes,
    words: (node) => `${nodeWords(node)} ${statusOf(node).text}`,
    columns: [
      ...nodeColumns(data.nodes),
      { title: "Status", text: true, width: 96, value: (node) => statusOf(node).text, cell: statusBadge },
      numberColumn("Max error", (node) => node.max_abs_error, errorSize, 70),
      numberColumn("Relative", relativeError, (_, node) => relativeErrorText(node), 62),
      spare(numberColumn("Cosine", (node) => node.cosine, cosineText, 64)),
      numberColumn("Own error", (node) => node.own_max_abs_error, errorSize, 72),
      numberColumn(
        "Time B÷A",
        (node) => node.time_ratio,
        (ratio) => `${fixed(ratio, 2)}×`,
        72,
      ),
    ],
    footer:
      data.nodes.some((node) => node.own_max_abs_error != null) &&
      note("Own error is the largest error when the node is given the reference's inputs."),
  });
}

function buildPage(data) {
  const first = data.nodes.find((node) => node.index === data.first_divergence?.index);
  if (first && data.first_divergence.layer) first.main_layer = data.first_divergence.layer;
  selection.offer(data.nodes, first ?? greatestBy(data.nodes, (node) => relativeError(node) ?? -1));
  linkNodes(data.nodes);
  const views = data.nodes.length > 0 && [errorFlowSection(data), comparedNodesSection(data)];
  return { sections: [divergenceSummary(data), views], inspect: (node) => inspectComparedNode(node, data) };
}
