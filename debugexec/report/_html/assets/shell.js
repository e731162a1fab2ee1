// What is around every page: its data, the navigation bar, the theme, the inspector and the shortcuts.

async function readData() {
  const holder = document.getElementById("data");
  if (holder.dataset.encoding === "json") return JSON.parse(holder.textContent);
  const packed = atob(holder.textContent);
  const bytes = new Uint8Array(packed.length);
  for (let i = 0; i < packed.length; i++) bytes[i] = packed.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function startThemeSwitch() {
  const toggle = document.getElementById("theme");
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const relabel = () => (toggle.textContent = isDark() ? "Light" : "Dark");
  toggle.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    relabel();
  });
  system.addEventListener("change", relabel);
  relabel();
  toggle.hidden = false;
}

function startNavigation(sections) {
  // Buttons, because a link would take the fragment from the selection.
  const jump = (target) => {
    target.scrollIntoView();
    target.focus({ preventScroll: true });
  };
  const entry = (target) => button({ class: "quiet", onclick: () => jump(target) }, target.getAttribute("aria-label"));
  setChildren(document.querySelector("nav"), sections.length > 1 && sections.map(entry));
}

/** Says so when the address links to a node that the page does not have. */
function startBrokenLinkNotice() {
  const notice = html("p", { class: "banner bad", role: "alert" });
  const show = () => {
    notice.textContent = `This page has no ${selection.noun} ${selection.missing}.`;
    if (selection.missing == null) notice.remove();
    else document.querySelector("main").prepend(notice);
  };
  selection.watch(show);
  show();
}

function startShortcuts() {
  addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.target === search && (search.value || event.key !== "Escape")) return;
    if (event.key === "Escape") selection.choose(null);
    if (event.key === "/" && search) {
      event.preventDefault();
      search.focus();
    }
  });
  addEventListener("scroll", () => tooltip.hide(), true);
}

/** `buildPage(data)` calls selection.offer, and gives {sections, inspect(item)}. */
async function start() {
  const status = document.querySelector("#lead .note");
  status.textContent = "Loading…";
  try {
    const page = buildPage(await readData());
    const sections = page.sections.flat().filter(Boolean);
    setChildren(document.querySelector("main"), sections);
    startNavigation(sections);
    startThemeSwitch();
    startBrokenLinkNotice();
    startInspector(page.inspect);
    startShortcuts();
  } catch (error) {
    status.textContent = `The rest could not be shown (${error.message}). The file may be cut short, or the browser too old.`;
    throw error;
  }
}
