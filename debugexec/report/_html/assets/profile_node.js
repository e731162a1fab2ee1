// Everything that a profile knows about one node.

const percentileText = (node, name) =>
  duration(node[`${name}_us`]) + (node.unsupported_percentiles.includes(name) ? "*" : "");

function tooFewSamples(names, data) {
  const needs = names.map((name) => `${name} needs ${data.samples_needed[name]}`).join(", ");
  return names.length > 0 && note(`* Too few samples (${needs}); raise number or repeat.`);
}

function timeBlock(node, data) {
  if (node.mean_us == null) return block("Time", note("This node was not timed."));
  const singly = node.sample_kind === "calls";
  return block(
    `Time · ${counted(node.samples, singly ? "call" : "repeat mean")}`,
    figures([
      ["Mean", duration(node.mean_us)],
      ...PERCENTILES.map((name) => [name, percentileText(node, name)]),
      ["Share", percent(node.share_percent)],
      ["Min", duration(node.min_us)],
      ["Max", duration(node.max_us)],
      ["Std", duration(node.std_us)],
    ]),
    timeHistogram(node, singly ? "Time of a call" : "Mean of a repeat"),
    tooFewSamples(node.unsupported_percentiles, data),
  );
}

function workBlock(node) {
  return block(
    "Work",
    facts([
      ["FLOPs", optional(node.flops, whole)],
      ["Bytes touched", optional(node.bytes, byteSize)],
      ["Speed", optional(node.gflops_per_s, (speed) => `${figure(speed)} GFLOP/s`)],
      ["Bandwidth", optional(node.gb_per_s, (speed) => `${figure(speed)} GB/s`)],
      [`Of its ${node.bound} roof`, optional(node.percent_of_peak, (share) => `${whole(share)}%`)],
      ["Live intermediates", byteSize(node.live_bytes)],
      ["Timed on", node.device],
    ]),
  );
}

function valuesView(output, command) {
  const { stats, counts } = output;
  if (output.problem) return note(`No histogram: ${output.problem}`);
  if (!output.stored)
    return note(
      `${stats ? "No histogram: the values were" : "The values and their statistics were"} not stored. Profile with --tensors all.`,
    );
  if (!counts) return note("No histogram: the page's reading limit was reached. See ", html("code", {}, command), ".");
  if (!counts.length) return note("It has no finite value.");
  if (counts.length === 1) return note(`Every finite value is ${quantity(stats.min)}.`);
  const x = {
    scale: linearScale(stats.min, stats.max),
    title: output.shape.startsWith("complex") ? "Magnitude" : "Value",
  };
  return histogram({ counts, x, noun: "values", logCounts: true });
}

function outputBlock(node, output, position) {
  const stats = output.stats;
  const nonFinite = [
    [stats?.nan, "NaN"],
    [stats?.inf, "Inf"],
  ].filter(([count]) => count);
  return block(
    node.outputs.length > 1 ? `Output ${position}` : "Output",
    facts([[output.shape, byteSize(output.bytes)]]),
    stats &&
      figures([
        ["Min", known(stats.min, quantity)],
        ["Mean", known(stats.mean, quantity)],
        ["Max", known(stats.max, quantity)],
        [
          "NaN, Inf",
          nonFinite.length ? nonFinite.map(([count, name]) => badge(`${whole(count)} ${name}`, "bad")) : "none",
        ],
      ]),
    valuesView(output, `debugexec tensors DUMP ${node.index}`),
  );
}

function tirBlock(node, data) {
  const kernel = data.kernels.find(({ name }) => name === node.kernel);
  const why = kernel
    ? "Left out to keep the page small; the dump has it."
    : "Not known: only a model built by debugexec carries its TIR.";
  const element = block("TIR", kernel?.tir ? html("pre", { tabindex: 0 }, kernel.tir) : note(why));
  element.classList.add("whole");
  return element;
}

function inspectProfiledNode(node, data) {
  const why = !selection.chosen && data.total_us && !data.alarms.length ? " · the slowest" : "";
  return [
    inspectorHead(`Node ${node.index}${why}`, nodeTitle(node), node.name),
    timeBlock(node, data),
    node.outputs.map((output, position) => outputBlock(node, output, position)),
    workBlock(node),
    layersBlock(node),
    block("Arguments", node.reads.length ? facts(node.reads) : note("None recorded.")),
    neighbourBlocks(node),
    tirBlock(node, data),
  ];
}
