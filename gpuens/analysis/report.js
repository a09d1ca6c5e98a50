const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const headings = (table) => [...table.tHead.rows[0].cells];
const isText = (heading) => heading.classList.contains("text");

// ---- Sorting and choosing

// Numbers sort highest first, ranks and text lowest first, until the heading is selected again. Tables that take each
// other's place are sorted together, so that the order outlasts a switch.
function sortOn(heading) {
  const order = heading.getAttribute("aria-sort");
  const rising = order ? order === "descending" : isText(heading) || heading.dataset.best === "min";
  const box = heading.closest(".table");
  for (const table of box.dataset.choice ? all("[data-choice] table", box.parentElement) : all("table", box)) {
    const same = headings(table).find((other) => other.textContent === heading.textContent);
    if (same) sortRows(table, same, rising);
  }
}

function sortRows(table, heading, rising) {
  const key = (row) => {
    const cell = row.cells[heading.cellIndex];
    return isText(heading) ? cell.textContent : parseFloat(cell.dataset.value);
  };
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    const difference = isText(heading) ? a.localeCompare(b, undefined, { numeric: true }) : a - b;
    if (Number.isNaN(difference)) return Number.isNaN(a) - Number.isNaN(b); // empty cells stay last
    return rising ? difference : -difference;
  });
  table.tBodies[0].append(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

// The headings hold no buttons, because browsers leave those out of the headings that they repeat in print.
for (const heading of all("th[scope=col]")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortOn(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortOn(heading));
}

for (const form of all("form")) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", () => {
    const choice = all("select", form).map((select) => select.value).join(" ");
    for (const box of all("[data-choice]", form.parentElement)) box.hidden = box.dataset.choice !== choice;
  });
}

document.querySelector("[name=filter]")?.addEventListener("input", ({ target }) => {
  const rows = all("#datasets > .table tbody tr");
  const wanted = target.value.trim().toLowerCase();
  for (const row of rows) {
    row.hidden = !all("th, .text", row).some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  target.form.querySelector("output").value = wanted ? `${shown} of ${rows.length}` : "";
});

// ---- Taking tables and figures away. A table goes as it is shown: sorted and filtered.

// Return each column's heading and cells. A cell's interval is empty unless it is shown.
function columnsOf(table) {
  const rows = [...table.tBodies[0].rows].filter((row) => !row.hidden);
  return headings(table).map((heading) => ({
    name: heading.textContent,
    best: heading.dataset.best,
    isText: isText(heading),
    cells: rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      const small = cell.querySelector("small");
      return {
        text: (small ? cell.firstChild : cell).textContent.replace(/[\s\x00-\x1f]+/g, " "),
        interval: small && getComputedStyle(small).display !== "none" ? small.textContent.trim() : "",
        value: cell.dataset.value ?? "",
        bounds: cell.dataset.bounds?.split(" ") ?? ["", ""],
      };
    }),
  }));
}

const linesOf = (columns, separator) => columns[0].map((_, row) => columns.map((column) => column[row]).join(separator));

// Text gets a leading ' where a spreadsheet would run it.
function field(text, needsQuotes) {
  const safe = /^\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return needsQuotes.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function asTabs(table) {
  const text = (value) => field(value, /"/);
  const columns = columnsOf(table).flatMap(({ name, isText, cells }) => {
    const values = [text(name), ...cells.map((cell) => (isText ? text(cell.text) : cell.text))];
    const intervals = [text(`${name} interval`), ...cells.map((cell) => cell.interval)];
    return cells.some((cell) => cell.interval) ? [values, intervals] : [values];
  });
  return linesOf(columns, "\t").join("\n");
}

function asCsv(table) {
  const text = (value) => field(value, /[",]/);
  const columns = columnsOf(table).flatMap(({ name, isText, cells }) => {
    const values = [text(name), ...cells.map((cell) => (isText ? text(cell.text) : cell.value))];
    const ends = ["low", "high"].map((end, at) => [text(`${name} ${end}`), ...cells.map((cell) => cell.bounds[at])]);
    return cells.some((cell) => cell.bounds[0]) ? [values, ...ends] : [values];
  });
  return `\ufeff${linesOf(columns, ",").join("\n")}\n`; // the mark tells spreadsheets that this is UTF-8
}

const escaped = (text) => [...text].map((letter) => LATEX.escapes[letter] ?? letter).join("").replace(/-(?=-)/g, "-{}");
const latexNumber = (text) => text.replaceAll("-", () => "$-$").replaceAll("%", "\\%");

function latexColumn({ name, best, isText, cells }) {
  if (isText) return [escaped(name), ...cells.map((cell) => escaped(cell.text))];
  const ranked = cells.filter((cell) => cell.value).sort((a, b) => a.value - b.value);
  const top = best && ranked[0]?.text !== ranked.at(-1)?.text ? ranked.at(best === "max" ? -1 : 0).text : null;
  const entries = cells.map(({ text, interval }) => {
    const number = text === top ? `\\textbf{${latexNumber(text)}}` : latexNumber(text);
    return interval ? `${number} {\\scriptsize ${latexNumber(interval)}}` : number;
  });
  return [escaped(name), ...entries];
}

function asLatex(table) {
  const columns = columnsOf(table);
  const [head, ...body] = linesOf(columns.map(latexColumn), " & ").map((line) => `${line} \\\\`);
  const isProse = (column) => column.cells.some((cell) => cell.text.length > 60 && cell.text.includes(" "));
  const sides = columns.map((column) => (!column.isText ? "r" : isProse(column) ? "p{0.5\\linewidth}" : "l")).join("");
  const lines = [LATEX.packages];
  for (let start = 0; start < body.length; start += LATEX.rows) {
    lines.push(LATEX.start, `\\begin{tabular}{${sides}}`, "\\toprule", head, "\\midrule");
    lines.push(...body.slice(start, start + LATEX.rows), "\\bottomrule", "\\end{tabular}", LATEX.end);
  }
  return `${lines.join("\n")}\n`;
}

// Unlike navigator.clipboard, this also works on a page that is served without HTTPS.
function copy(text, button) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  document.removeEventListener("copy", fill);
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { href, download: name.replaceAll(":", "-") }).click();
}

for (const box of all(".table")) {
  const table = box.querySelector("table");
  const tools = box.appendChild(element("div", { className: "tools" }));
  const actions = {
    Copy: (event) => copy(asTabs(table), event.target),
    CSV: () => download(`${box.dataset.name}.csv`, asCsv(table)),
    LaTeX: () => download(`${box.dataset.name}.tex`, asLatex(table)),
  };
  for (const [textContent, onclick] of Object.entries(actions)) tools.append(element("button", { textContent, onclick }));
}

for (const figure of all("figure")) {
  const link = { href: figure.querySelector("img").src, download: `${figure.id}.svg`, textContent: "Download SVG" };
  figure.querySelector("figcaption").append(element("a", link));
}

// ---- Printing: paper cannot be clicked, so every list is opened.

let closedLists = [];
addEventListener("beforeprint", () => {
  closedLists = all("details:not([open])");
  for (const list of closedLists) list.open = true;
});
addEventListener("afterprint", () => {
  for (const list of closedLists) list.open = false;
});
