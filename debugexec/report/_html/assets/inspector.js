// The details of the selection: a column beside a wide page, and a sheet over the bottom of a narrow one.

/** Scrolls the window as little as it takes to keep what was chosen clear of the header and the sheet. */
function keepInSight(panel, origin) {
  const row = document.querySelector(".grid [aria-selected=true]");
  const isSheet = getComputedStyle(panel).position === "fixed";
  const covered = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return isSheet && top < innerHeight && bottom > panel.getBoundingClientRect().top;
  };
  const fromTable = origin?.closest("#table");
  const target = origin && !fromTable ? origin : row;
  if (target && (fromTable || covered(target))) target.scrollIntoView({ block: "nearest", inline: "start" });
}

/**
 * The details come last in the document, far from what opens them. So Enter, or the first Tab after another kind of
 * choice, takes the focus to them, and closing them brings it back.
 */
function startInspector(inspect) {
  const panel = document.getElementById("inspector");
  const main = document.querySelector("main");
  let opener, openerSection, lastKey;
  let tabEnters = false;

  const enter = () => {
    tabEnters = false;
    panel.focus({ preventScroll: true });
  };
  // A chart may have redrawn the button that had the focus.
  const leave = () =>
    (opener?.isConnected ? opener : (openerSection ?? main.querySelector(".grid")))?.focus({ preventScroll: true });

  function show() {
    const focused = document.activeElement;
    const hadFocus = panel.contains(focused);
    const origin = main.contains(focused) ? focused : null;
    document.body.classList.toggle("chosen", selection.chosen);
    panel.hidden = !selection.current;
    setChildren(panel, selection.current && inspect(selection.current));
    panel.scrollTop = 0;
    if (origin) [opener, openerSection] = [origin, origin.closest("section")];
    tabEnters = selection.chosen;
    if (selection.chosen) {
      keepInSight(panel, origin);
      if (hadFocus || (origin && ["Enter", " "].includes(lastKey))) enter();
    } else if (hadFocus) leave();
  }

  function onKey(event) {
    lastKey = event.key;
    if (event.key !== "Tab") return;
    const entering = !event.shiftKey && tabEnters && event.target === opener;
    const leaving = event.shiftKey && selection.chosen && opener && event.target === panel;
    if (!entering && !leaving) return;
    event.preventDefault();
    (entering ? enter : leave)();
  }

  addEventListener("keydown", onKey, true);
  addEventListener("pointerdown", () => (lastKey = null), true);
  selection.watch(show);
  show();
}
