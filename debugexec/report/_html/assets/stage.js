// What the stage at fault did to the IR, on the page of `debugexec check`.

const DIFF_MARKS = { "+": "added", "-": "removed", "@": "place" };

function stageSection(first) {
  if (!first?.stage_diff) return false;
  const lines = first.stage_diff.split("\n").filter((line, at) => !(at < 2 && /^(---|\+\+\+) /.test(line)));
  const line = (text) => html("span", { class: DIFF_MARKS[text[0]] }, `${text}\n`);
  const subject = first.stage === "llvm" ? "The target" : "The IR";
  return section(
    "stage",
    "Stage",
    heading(`${subject} before and after${first.stage ? `: ${first.stage}` : " legalization"}`),
    note(first.stage_verdict, " Lines marked − are from before, and lines marked + from after."),
    html("pre", { class: "ir-diff", tabindex: 0 }, lines.map(line)),
    first.stage_script && facts([["Repeat it on stock TVM", `python ${first.stage_script}`]]),
  );
}
