// The page of one `debugexec opperf` run.

/** Rows are ranked by their median, which one outlier does not move. */
const rankingUs = (row) => row.forward?.p50_us ?? row.mean_us ?? 0;

function operatorsSummary(data, rows) {
  const timed = rows.filter((row) => row.avg_time_forward != null);
  const failed = rows.filter((row) => row.error);
  const slowest = greatestBy(timed, rankingUs);
  const quickest = greatestBy(rows, (row) => row.gflops_per_s ?? 0);
  const alarms = [...data.above.slice(0, -1), failed.length > 0 && `${counted(failed.length, "input")} failed.`].filter(
    Boolean,
  );
  return section(
    "summary",
    "Summary",
    alarms.length > 0 &&
      banner(
        "bad",
        alarms.map((alarm) => html("p", {}, alarm)),
        failed.slice(0, 5).map((row) => showNodeButton(row.index, `Show ${row.op}`)),
      ),
    tiles([
      [
        "Operators",
        whole(new Set(rows.map((row) => row.op)).size),
        `${whole(timed.length)} of ${counted(rows.length, "input")} timed`,
      ],
      slowest && ["Slowest forward", fromMs(slowest.avg_time_forward), showNodeButton(slowest.index, slowest.op)],
      quickest?.gflops_per_s > 0 && [
        "Most GFLOP/s",
        figure(quickest.gflops_per_s),
        showNodeButton(quickest.index, quickest.op),
      ],
      data.conditions.peak && ["The device's peak", figure(data.conditions.peak.gflops), "GFLOP/s"],
    ]),
    notes(data.above.slice(-1)),
  );
}

function operatorsTableSection(data, rows) {
  const forward = numberColumn("Forward", (row) => row.avg_time_forward, fromMs, 68);
  return tableSection({
    title: "Operators",
    noun: "result",
    items: rows,
    words: (row) => `${operatorWords(row)} ${row.error ? "error" : ""}`,
    columns: [
      ...operatorColumns(rows),
      {
        ...vital(forward),
        value: (row) => (row.error ? Infinity : forward.value(row)),
        cell: (row) => (row.error ? badge("error", "bad") : forward.cell(row)),
      },
      numberColumn("Backward", (row) => row.avg_time_backward, fromMs, 74),
      ...["p50", "p99"].map((name) =>
        numberColumn(
          name,
          (row) => row[`${name}_time`],
          (_, row) => operatorPercentile(row, name),
          62,
        ),
      ),
      numberColumn("GFLOP/s", (row) => row.gflops_per_s || null, figure, 66),
      numberColumn("% peak", (row) => row.percent_of_peak, percent, 58),
    ],
    // Here each time carries its own unit.
    footer: notes(data.below.map((text) => text.replace(" in ms,", ""))),
  });
}

function buildPage(data) {
  // The roofline takes a row for a node, so a row has a node's fields too.
  const rows = data.results.map((result, index) => ({
    ...result,
    index,
    name: `${result.op} ${result.label}`,
    mean_us: optional(result.avg_time_forward, (time) => 1e3 * time),
    bytes: 1e6 * result.gb_per_s * result.avg_time_forward,
  }));
  selection.offer(rows, greatestBy(rows, rankingUs), "result");
  const roofline = rooflineSection(rows, data.conditions.peak, "No operator here has both a time and a FLOP count.");
  return {
    sections: [operatorsSummary(data, rows), rows.length > 0 && [operatorsTableSection(data, rows), roofline]],
    inspect: (row) => [operatorHead(row), operatorBlock("Result", row, data.conditions.peak)],
  };
}
