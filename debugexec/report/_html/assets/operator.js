// One operator's result, as both pages of `debugexec opperf` show it. Its times are in milliseconds.

const fromMs = (milliseconds) => duration(1e3 * milliseconds);
const operatorWords = (row) => [row.index, row.op, row.category, row.label].join(" ");

function operatorColumns(rows) {
  const [shortenName, shortenLabel] = ["op", "label"].map((field) => shortener(rows.map((row) => row[field] ?? "")));
  const cell = (row) => [
    fittedName(row.op, shortenName),
    row.label ? fittedName(row.label, shortenLabel, { style: "second" }) : null,
  ];
  return [
    indexColumn(),
    vital({ title: "Operator and inputs", text: true, value: (row) => row.op, cell }),
    {
      title: "Category",
      text: true,
      spare: true,
      width: 92,
      value: (row) => row.category,
      cell: (row) => html("span", { class: "clip muted" }, row.category),
    },
  ];
}

function operatorPercentile(result, name) {
  return optional(
    result[`${name}_time`],
    (time) => fromMs(time) + (result.unsupported_percentiles.includes(name) ? "*" : ""),
  );
}

function operatorBlock(title, result, peak) {
  if (!result) return block(title, note("It was not run."));
  if (result.error) return block(title, banner("bad", verbatim(result.error)));
  const both = result.avg_time_backward == null ? "" : ", both passes";
  return block(
    title,
    facts([
      ["Forward", optional(result.avg_time_forward, fromMs)],
      ["Backward", optional(result.avg_time_backward, fromMs)],
      ...PERCENTILES.map((name) => [name + both, operatorPercentile(result, name)]),
      ["Calls", whole(result.samples)],
      ["Memory allocated", optional(result.memory_allocated_bytes, byteSize)],
      ["Speed", optional(result.gflops_per_s || null, (speed) => `${figure(speed)} GFLOP/s`)],
      ["Bandwidth", optional(result.gb_per_s, (speed) => `${figure(speed)} GB/s`)],
      ...roofFacts(result, peak, percent),
      ["Kernels", optional(result.kernels, whole)],
    ]),
    result.forward && timeHistogram(result.forward, "Time of a forward call"),
    result.notes.map((text) => note(text)),
  );
}

const operatorHead = (row) => inspectorHead(row.category ?? "Operator", row.op, row.label);
