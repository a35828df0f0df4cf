const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The address holds the view: the `game`, each `open` section, and each explainer to `show`.
const view = () => new URLSearchParams(location.hash.slice(1));
const picker = document.getElementById("game");

function setAll(parameters, name, values) {
  parameters.delete(name);
  for (const value of values) parameters.append(name, value);
  return parameters;
}

function showView() {
  const games = all(".game");
  const chosen = games.find((game) => game.dataset.game === view().get("game")) ?? games[0];
  for (const game of games) game.hidden = game !== chosen;
  if (picker) picker.value = chosen.dataset.game;
  const open = view().getAll("open");
  for (const details of all("details")) details.open = open.includes(details.dataset.section);
  for (const draw of galleries) draw();
}

function scrollToLastOpened() {
  const key = view().getAll("open").at(-1);
  const sections = all("[data-section]").filter((section) => !section.closest("[hidden]"));
  const target = sections.find((section) => section.dataset.section === key);
  if (!target) return scrollTo(0, 0);
  target.scrollIntoView();
  if (!target.hasAttribute("tabindex")) target.tabIndex = -1;
  target.focus({ preventScroll: true, focusVisible: false });
}

function rememberSection(details) {
  const key = details.dataset.section;
  const open = view().getAll("open");
  if (details.open === open.includes(key)) return; // The address itself opened or closed it.
  const others = open.filter((other) => other !== key && !other.startsWith(`${key}/`));
  history.pushState(null, "", `#${setAll(view(), "open", details.open ? [...others, key] : others)}`);
  if (!details.open) for (const inner of all("details", details)) inner.open = false;
}

function follow(link) {
  const target = new URLSearchParams(link.hash.slice(1));
  history.pushState(null, "", `#${setAll(target, "show", view().getAll("show"))}`);
  showView();
  scrollToLastOpened();
}

// The first press puts the best first. Controls stay apart, and rows without a value stay last.
function sortBy(heading) {
  const table = heading.closest("table");
  const column = heading.cellIndex;
  const earlier = heading.getAttribute("aria-sort");
  const descending = earlier ? earlier === "ascending" : heading.dataset.best === "1";
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const sign = descending ? -1 : 1;
  const number = (cell) =>
    parseFloat(cell.dataset.value ?? cell.textContent.replace("−", "-").replaceAll(",", ""));
  const compare = (first, second) => {
    const [a, b] = [number(first), number(second)];
    if (column === 0 || (isNaN(a) && isNaN(b))) {
      return sign * first.textContent.localeCompare(second.textContent, "en", { numeric: true });
    }
    return isNaN(a) - isNaN(b) || sign * (a - b);
  };
  for (const body of table.tBodies) {
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  }
}

// Sets a gallery up, and returns the function that draws it.
function setUpGallery(gallery) {
  const part = (selector) => gallery.querySelector(selector);
  const states = JSON.parse(part("script").textContent);
  const boxes = all("[type=checkbox]", gallery);
  const atFirst = boxes.filter((box) => box.defaultChecked).map((box) => box.value);
  const chosen = () => (view().has("show") ? view().getAll("show") : atFirst);
  let shown = 0;

  function draw() {
    const state = states[shown];
    const panel = (title, ...layers) => {
      const frame = element("img", { src: state.screen, alt: layers.length ? "" : state.title });
      const stack = element("div", {}, frame, ...layers);
      return element("figure", {}, stack, element("figcaption", {}, title));
    };
    for (const box of boxes) box.checked = chosen().includes(box.value);
    const maps = boxes.filter((box) => box.checked).map((box) => {
      const title = box.parentElement.textContent;
      return panel(title, element("img", { src: state.maps[box.value], alt: `Map by ${title}` }));
    });
    part("output").textContent = `${shown + 1} of ${states.length}, ${state.title}`;
    part(".maps").replaceChildren(panel("Frame"), ...maps);
  }

  for (const button of all("[data-step]", gallery)) {
    button.addEventListener("click", () => {
      shown = (shown + Number(button.dataset.step) + states.length) % states.length;
      draw();
    });
  }
  part("fieldset").addEventListener("change", ({ target: box }) => {
    const labels = chosen().filter((label) => label && label !== box.value);
    if (box.checked) labels.push(box.value);
    // An empty label stands for a choice of none, which differs from no choice.
    history.replaceState(null, "", `#${setAll(view(), "show", labels.length ? labels : [""])}`);
    draw();
  });
  part("[type=range]").addEventListener("input", (event) => {
    part(".maps").style.setProperty("--fade", event.target.value / 100);
  });
  return draw;
}

// If the browser refuses, the text is left selected for the reader to copy.
async function copyTextAfter(button) {
  const text = button.nextElementSibling;
  const title = (button.dataset.title ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(text);
    button.textContent = "Selected: now copy it";
  }
  setTimeout(() => (button.textContent = title), 2000);
}

const galleries = all(".gallery").map(setUpGallery);
for (const button of all("thead button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
for (const button of all(".copy")) button.addEventListener("click", () => copyTextAfter(button));
for (const details of all("details")) {
  details.addEventListener("toggle", () => rememberSection(details));
}
for (const link of all("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // The reader wants a new tab.
    event.preventDefault();
    follow(link);
  });
}
picker?.addEventListener("change", () => {
  history.pushState(null, "", `#${setAll(view(), "game", picker.value ? [picker.value] : [])}`);
  showView();
});
addEventListener("popstate", showView);
showView();
if (view().has("open")) scrollToLastOpened();
