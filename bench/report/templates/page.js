const byId = (id) => document.getElementById(id);
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};

// The first press puts the best first. Controls stay apart, and rows without a value stay last.
function sortBy(heading) {
  const table = heading.closest("table");
  const column = heading.cellIndex;
  const earlier = heading.getAttribute("aria-sort");
  const descending = earlier ? earlier === "ascending" : heading.dataset.best === "1";
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const compare = (first, second) => {
    if (column === 0) return sign * first.textContent.localeCompare(second.textContent);
    const [a, b] = [first, second].map((cell) => Number(cell.dataset.value));
    return isNaN(a) - isNaN(b) || sign * (a - b) || 0;
  };
  for (const body of table.tBodies) {
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  }
}

const games = JSON.parse(byId("pictures").textContent);
const states = () => games[byId("game").selectedIndex][1];

function showGame() {
  byId("state").replaceChildren(...states().map((state) => new Option(state.title)));
  showState();
}

function showState() {
  const state = states()[byId("state").selectedIndex];
  const figures = [["frame"], ...state.maps].map(([label, heat]) => {
    const layers = [element("img", { src: state.screen, alt: heat ? "" : `State ${state.title}` })];
    if (heat) layers.push(element("img", { src: heat, alt: `Map by ${label}` }));
    return element("figure", {}, element("div", {}, ...layers), element("figcaption", {}, label));
  });
  byId("maps").replaceChildren(...figures);
}

const fade = () => byId("maps").style.setProperty("--opacity", byId("opacity").value / 100);

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
if (games.length) {
  byId("game").append(...games.map(([name]) => new Option(name)));
  byId("game").addEventListener("change", showGame);
  byId("state").addEventListener("change", showState);
  byId("opacity").addEventListener("input", fade);
  showGame();
  fade();
}
