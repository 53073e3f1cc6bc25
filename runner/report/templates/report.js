const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 300, PLOT_WIDTH = 220, PLOT_HEIGHT = 20, MOST_CHOICES = 200, MOST_AXIS_COLUMNS = 8;
const SIGNS = { slower: "▼ ", faster: "▲ ", same: "= ", failed: "✖ " };
const VERDICTS = ["failed", "slower", "faster", "not measured", "inconclusive", "same", "reference", "none"];
const state = { pairing: data.pairings[0], filters: new Map(), column: "Verdict", ascending: true, shown: PAGE, mapAxes: [] };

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

function samplesRow(row, scale, columns) {
  const dots = row.samples.map((value, round) => element("circle", { cx: scale.x(value), cy: 4 + (round % 4) * 4, r: 1.7 }));
  const rounds = row.samples.length ? `Speed-up in each round: ${row.samples.map((v) => v.toFixed(3)).join(", ")}` : "No rounds.";
  return element("tr", { class: "samples" },
    element("td", { colspan: columns.length + 4 }, ...[row.label, rounds, ...row.notes].map((text) => element("div", {}, text))),
    element("td", {}, plot(scale, ...dots)), element("td", { colspan: 1 + data.metrics.length + state.pairing.references.length }));
}

function tableRow(row, scale, columns) {
  const figures = row.texts.map((text) => element("td", { class: "number" }, text));
  const verdict = row.verdict === "none" ? "–" : (SIGNS[row.verdict] ?? "") + row.verdict;
  const line = element("tr", { class: `row ${row.verdict.replace(" ", "-")}`, tabindex: 0, title: row.label },
    ...columns.map((column) => element("td", { class: column.kind }, element("code", {}, column.text(row)))), ...figures.slice(0, 4),
    element("td", {}, estimatePlot(row, scale)),
    element("td", { class: "verdict" }, [verdict, ...row.flaws].join(", ")), ...figures.slice(4));
  let open = null;
  line.onclick = () => {
    open?.remove();
    open = open ? null : samplesRow(row, scale, columns);
    if (open) line.after(open);
  };
  line.onkeydown = (event) => event.key === "Enter" && line.onclick();
  return line;
}

const SORT_KEYS = {
  label: (row) => row.position,
  Base: (row) => row.values[0],
  Head: (row) => row.values[1],
  "Speed-up": (row) => row.values[2],
  Verdict: (row) => VERDICTS.indexOf(row.verdict) * 100 - Math.abs(Math.log(row.values[2] ?? 1)),
  ...Object.fromEntries(data.metrics.map((title, index) => [title, (row) => row.values[3 + index]])),
};

function heading(column, text = column, kind = "number") {
  const button = element("button", {}, text);
  button.onclick = () => {
    state.ascending = state.column !== column || !state.ascending;
    state.column = column;
    drawRows();
  };
  const sorted = state.column === column ? { "aria-sort": state.ascending ? "ascending" : "descending" } : {};
  return element("th", { class: kind, ...sorted }, button);
}

function valueOf(row, name) {
  return name === "verdict" ? row.verdict : row.axes[name];
}

// In the matrix's order, but numbers by their size.
function valuesOf(rows, name) {
  const values = [...new Set(rows.map((row) => valueOf(row, name)))].filter((value) => value !== undefined);
  return values.every((value) => value.trim() && isFinite(value)) ? values.sort((one, other) => one - other) : values;
}

function varyingAxes(rows) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.axes)))];
  return names.filter((name) => rows.some((row) => row.axes[name] !== rows[0].axes[name]));
}

// Each matrix has axes of its own, so choosing one chooses the columns too.
function rowsOfOneMatrix() {
  return state.pairing.rows.filter((row) => row.axes.matrix === (state.filters.get("matrix") ?? row.axes.matrix));
}

function keptRows(whateverThese = []) {
  const filters = [...state.filters].filter(([name]) => !whateverThese.includes(name));
  return state.pairing.rows.filter((row) => filters.every(([name, value]) => valueOf(row, name) === value));
}

// One for each axis. The label stands in where those are too many, or do not tell the rows apart.
function caseColumns() {
  const rows = rowsOfOneMatrix(), names = varyingAxes(rows);
  const distinct = new Set(rows.map((row) => JSON.stringify(names.map((name) => row.axes[name])))).size;
  if (!names.length || names.length > MOST_AXIS_COLUMNS || distinct < rows.length) {
    return [{ id: "label", title: "Case", kind: "label", text: (row) => row.label }];
  }
  return names.map((name) => {
    const order = new Map(valuesOf(rows, name).map((value, at) => [value, at]));
    return { id: `axis ${name}`, title: name, kind: "axis", text: (row) => row.axes[name] ?? "", key: (row) => order.get(row.axes[name]) ?? null };
  });
}

function drawRows() {
  const { rows, base, head, references } = state.pairing, columns = caseColumns(), sign = state.ascending ? 1 : -1;
  const key = columns.find((column) => column.id === state.column)?.key ?? SORT_KEYS[state.column] ?? SORT_KEYS.label;
  rows.forEach((row, position) => (row.position = position));
  const kept = keptRows();
  kept.sort((one, other) => (key(one) === null) - (key(other) === null) || sign * (key(one) - key(other)));
  const scale = scaleFor(kept);
  const axis = element("svg", { width: PLOT_WIDTH, height: 14 },
    ...scale.ticks.map((tick) => element("text", { x: scale.x(tick), y: 11 }, `${tick}×`)));
  document.querySelector("#rows thead").replaceChildren(element("tr", {},
    ...columns.map((column) => heading(column.id, column.title, "")), heading("Base", base), heading("Head", head), heading("Speed-up"),
    element("th", { class: "number" }, "95% interval"), element("th", {}, axis), heading("Verdict", "Verdict", ""),
    ...data.metrics.map((title) => heading(title)), ...references.map((title) => element("th", { class: "number" }, title))));
  document.querySelector("#rows tbody").replaceChildren(...kept.slice(0, state.shown).map((row) => tableRow(row, scale, columns)));
  const judged = (some) => some.filter((row) => row.verdict !== "reference").length;
  const share = kept.length < rows.length ? `${judged(kept)} of ` : "";
  document.getElementById("count").textContent =
    `${share}${judged(rows)} ${judged(rows) === 1 ? "row" : "rows"}. Click a heading to sort, and a row for its samples.`;
  document.getElementById("more").hidden = kept.length <= state.shown;
}

function chooser(name, texts, chosen, onChoice) {
  const select = element("select", { name }, ...texts.map((text) => element("option", {}, text)));
  select.selectedIndex = chosen;
  select.onchange = () => onChoice(select.selectedIndex);
  return element("label", {}, `${name} `, select);
}

function drawFilters() {
  const { rows } = state.pairing, choosers = [];
  if (data.pairings.length > 1) {
    choosers.push(chooser("compared", data.pairings.map((pairing) => pairing.title), data.pairings.indexOf(state.pairing), (index) => {
      Object.assign(state, { pairing: data.pairings[index], filters: new Map(), shown: PAGE });
      draw();
    }));
  }
  for (const name of new Set(["verdict", ...varyingAxes(rows)])) {
    const values = valuesOf(rows, name);
    if (!state.filters.has(name) && (values.length < 2 || values.length > MOST_CHOICES)) continue;
    choosers.push(chooser(name, ["all", ...values], values.indexOf(state.filters.get(name)) + 1, (index) => {
      if (index) state.filters.set(name, values[index - 1]);
      else state.filters.delete(name);
      drawMap();
      drawRows();
    }));
  }
  document.getElementById("filters").replaceChildren(...choosers);
}

function draw() {
  drawFilters();
  drawMap();
  drawRows();
}

document.getElementById("more").onclick = () => {
  state.shown += 5 * PAGE;
  drawRows();
};
draw();
