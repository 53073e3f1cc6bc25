"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 300, PLOT_WIDTH = 260, PLOT_HEIGHT = 20, MOST_CHOICES = 200;
const SIGNS = { slower: "▼ ", faster: "▲ ", same: "= ", failed: "✖ " };
const VERDICTS = ["failed", "slower", "faster", "not measured", "inconclusive", "same", "reference", "none"];
const state = { pairing: data.pairings[0], filters: new Map(), column: "Verdict", ascending: true, shown: PAGE };

// Text only ever enters the page as text nodes, never as markup.
function element(tag, attributes = {}, ...children) {
  const isDrawing = ["svg", "line", "rect", "circle", "text"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A logarithmic scale, so that twice as fast and twice as slow lie equally far from 1.
function scaleFor(rows) {
  let least = 1 / 1.1, most = 1.1;
  for (const row of rows) {
    least = Math.min(least, (row.values[2] ?? 1) / 1.05);
    most = Math.max(most, (row.values[2] ?? 1) * 1.05);
  }
  const x = (value) => (PLOT_WIDTH * Math.log(Math.min(most, Math.max(least, value)) / least)) / Math.log(most / least);
  const ticks = [];
  for (const tick of [1, 2, 0.5, 4, 0.25, 10, 0.1, 100, 0.01, 1.5, 0.7, 1.2, 0.8, 1.05, 0.95]) {
    if (tick >= least && tick <= most && ticks.every((other) => Math.abs(x(other) - x(tick)) > 34)) ticks.push(tick);
  }
  return { x, ticks };
}

function plot({ x, ticks }, ...marks) {
  const edge = 1 + data.threshold / 100;
  return element("svg", { width: PLOT_WIDTH, height: PLOT_HEIGHT, "aria-hidden": "true" },
    element("rect", { class: "band", x: x(1 / edge), width: x(edge) - x(1 / edge), height: PLOT_HEIGHT }),
    ...ticks.map((tick) => element("line", { class: "grid", x1: x(tick), x2: x(tick), y2: PLOT_HEIGHT })),
    ...marks);
}

function estimatePlot(row, scale) {
  const [low, high] = row.interval, middle = PLOT_HEIGHT / 2, marks = [];
  if (low) marks.push(element("line", { class: "interval", x1: scale.x(low), x2: scale.x(high), y1: middle, y2: middle }));
  if (row.values[2]) marks.push(element("circle", { cx: scale.x(row.values[2]), cy: middle, r: 3 }));
  return plot(scale, ...marks);
}

function samplesRow(row, scale) {
  const dots = row.samples.map((value, round) => element("circle", { cx: scale.x(value), cy: 4 + (round % 4) * 4, r: 1.7 }));
  const rounds = row.samples.length ? `Speed-up in each round: ${row.samples.map((v) => v.toFixed(3)).join(", ")}` : "No rounds.";
  return element("tr", { class: "samples" },
    element("td", { colspan: 5 }, ...[rounds, ...row.notes].map((text) => element("div", {}, text))),
    element("td", {}, plot(scale, ...dots)), element("td", { colspan: 1 + data.metrics.length }));
}

function tableRow(row, scale) {
  const figures = row.texts.map((text) => element("td", { class: "number" }, text));
  const verdict = row.verdict === "none" ? "–" : (SIGNS[row.verdict] ?? "") + row.verdict;
  const line = element("tr", { class: `row ${row.verdict.replace(" ", "-")}`, tabindex: 0 },
    element("td", {}, element("code", {}, row.label)), ...figures.slice(0, 4),
    element("td", {}, estimatePlot(row, scale)),
    element("td", { class: "verdict" }, [verdict, ...row.flaws].join(", ")), ...figures.slice(4));
  let open = null;
  line.onclick = () => {
    open?.remove();
    open = open ? null : samplesRow(row, scale);
    if (open) line.after(open);
  };
  line.onkeydown = (event) => event.key === "Enter" && line.onclick();
  return line;
}

const SORT_KEYS = {
  Case: (row) => row.position,
  Base: (row) => row.values[0],
  Head: (row) => row.values[1],
  "Speed-up": (row) => row.values[2],
  Verdict: (row) => VERDICTS.indexOf(row.verdict) * 100 - Math.abs(Math.log(row.values[2] ?? 1)),
  ...Object.fromEntries(data.metrics.map((title, index) => [title, (row) => row.values[3 + index]])),
};

function heading(column, text = column) {
  const button = element("button", {}, text);
  button.onclick = () => {
    state.ascending = state.column !== column || !state.ascending;
    state.column = column;
    drawRows();
  };
  const sorted = state.column === column ? { "aria-sort": state.ascending ? "ascending" : "descending" } : {};
  return element("th", { class: ["Case", "Verdict"].includes(column) ? "" : "number", ...sorted }, button);
}

function valueOf(row, name) {
  return name === "verdict" ? row.verdict : row.axes[name];
}

function drawRows() {
  const { rows, base, head } = state.pairing, key = SORT_KEYS[state.column], sign = state.ascending ? 1 : -1;
  rows.forEach((row, position) => (row.position = position));
  const kept = rows.filter((row) => [...state.filters].every(([name, value]) => valueOf(row, name) === value));
  kept.sort((one, other) => (key(one) === null) - (key(other) === null) || sign * (key(one) - key(other)));
  const scale = scaleFor(kept);
  const axis = element("svg", { width: PLOT_WIDTH, height: 14 },
    ...scale.ticks.map((tick) => element("text", { x: scale.x(tick), y: 11 }, `${tick}×`)));
  document.querySelector("#rows thead").replaceChildren(element("tr", {},
    heading("Case"), heading("Base", base), heading("Head", head), heading("Speed-up"),
    element("th", { class: "number" }, "95% interval"), element("th", {}, axis), heading("Verdict"), ...data.metrics.map((title) => heading(title))));
  document.querySelector("#rows tbody").replaceChildren(...kept.slice(0, state.shown).map((row) => tableRow(row, scale)));
  document.getElementById("count").textContent =
    `${kept.length} of ${rows.length} rows. Click a heading to sort, and a row for its samples.`;
  document.getElementById("more").hidden = kept.length <= state.shown;
}

function chooser(name, texts, onChoice) {
  const select = element("select", { name }, ...texts.map((text) => element("option", {}, text)));
  select.onchange = () => onChoice(select.selectedIndex);
  return element("label", {}, `${name} `, select);
}

function drawFilters() {
  const { rows } = state.pairing, choosers = [];
  if (data.pairings.length > 1) {
    choosers.push(chooser("compared", data.pairings.map((pairing) => pairing.title), (index) => {
      Object.assign(state, { pairing: data.pairings[index], filters: new Map(), shown: PAGE });
      drawFilters();
      drawRows();
    }));
    choosers[0].lastChild.selectedIndex = data.pairings.indexOf(state.pairing);
  }
  for (const name of new Set(["verdict", ...rows.flatMap((row) => Object.keys(row.axes))])) {
    const values = [...new Set(rows.map((row) => valueOf(row, name)))].filter((value) => value !== undefined);
    if (values.length < 2 || values.length > MOST_CHOICES) continue;
    choosers.push(chooser(name, ["all", ...values], (index) => {
      if (index) state.filters.set(name, values[index - 1]);
      else state.filters.delete(name);
      drawRows();
    }));
  }
  document.getElementById("filters").replaceChildren(...choosers);
}

document.getElementById("more").onclick = () => {
  state.shown += 5 * PAGE;
  drawRows();
};
drawFilters();
drawRows();
