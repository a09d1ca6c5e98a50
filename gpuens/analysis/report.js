"use strict";

// Numbers sort highest first, ranks and text lowest first, until the heading is selected again. Empty cells stay last.
function sortBy(table, heading) {
  const isText = heading.classList.contains("text");
  const order = heading.getAttribute("aria-sort");
  const rising = order ? order === "descending" : isText || /rank$/i.test(heading.textContent);
  const key = (row) => {
    const cell = row.cells[heading.cellIndex];
    return isText ? cell.textContent : parseFloat(cell.dataset.value);
  };
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    const difference = isText ? a.localeCompare(b, undefined, { numeric: true }) : a - b;
    return Number.isNaN(difference) ? Number.isNaN(a) - Number.isNaN(b) : rising ? difference : -difference;
  });
  table.tBodies[0].append(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll("table.sortable th[scope=col]")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading.closest("table"), heading));
  heading.append(button);
}

const form = document.querySelector("form");
form.addEventListener("change", () => {
  for (const table of document.querySelectorAll("[data-choice]")) {
    table.hidden = table.dataset.choice !== `${form.elements.baseline.value} ${form.elements.weighting.value}`;
  }
});
