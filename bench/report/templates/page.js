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

function setUpGallery(gallery) {
  const part = (selector) => gallery.querySelector(selector);
  const states = JSON.parse(part("script").textContent);
  let shown = 0;

  function draw() {
    const state = states[shown];
    const panel = (title, ...layers) => {
      const frame = element("img", { src: state.screen, alt: layers.length ? "" : state.title });
      const stack = element("div", {}, frame, ...layers);
      return element("figure", {}, stack, element("figcaption", {}, title));
    };
    const maps = [...gallery.querySelectorAll(":checked")].map((box) => {
      const title = box.parentElement.textContent;
      return panel(title, element("img", { src: state.maps[box.value], alt: `Map by ${title}` }));
    });
    part("output").textContent = `${shown + 1} of ${states.length}, ${state.title}`;
    part(".maps").replaceChildren(panel("Frame"), ...maps);
  }

  for (const button of gallery.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => {
      shown = (shown + Number(button.dataset.step) + states.length) % states.length;
      draw();
    });
  }
  part("fieldset").addEventListener("change", draw);
  part("[type=range]").addEventListener("input", (event) => {
    part(".maps").style.setProperty("--fade", event.target.value / 100);
  });
  draw();
}

const picker = document.getElementById("game");
function showGame() {
  document.querySelectorAll(".game").forEach((section, index) => {
    section.hidden = index !== picker.selectedIndex;
  });
}

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
document.querySelectorAll(".gallery").forEach(setUpGallery);
if (picker) {
  picker.addEventListener("change", showGame);
  window.addEventListener("pageshow", showGame); // A browser restores the choice on going back.
}
