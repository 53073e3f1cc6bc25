// Two axes, with a tile for every row that falls into a cell: an average would hide the one that is slower.
const MOST_MAP_VALUES = 60, MOST_TILES = 24, DEEPEST_FACTOR = 3;

function shade(row) {
  if (row.verdict === "failed" || row.flaws.length) return "var(--failed)";
  if (!["faster", "slower"].includes(row.verdict)) return row.verdict === "same" ? "var(--band)" : "var(--unsure)";
  const depth = Math.min(1, Math.abs(Math.log(row.values[2])) / Math.log(DEEPEST_FACTOR));
  return `color-mix(in srgb, var(--${row.verdict}) ${Math.round(16 + 50 * depth)}%, transparent)`;
}

function heatCell(rows, filters) {
  if (!rows) return element("td");
  const speedOf = (row) => (row.verdict === "failed" || row.flaws.length ? 0 : row.values[2] ?? 1);
  rows.sort((one, other) => speedOf(one) - speedOf(other));
  // Of too many, both ends stay.
  const count = Math.min(rows.length, MOST_TILES);
  const tiles = Array.from({ length: count }, (_, at) => rows[Math.round((at * (rows.length - 1)) / Math.max(count - 1, 1))]);
  const timed = rows.filter((row) => row.values[2]).sort((one, other) => one.values[2] - other.values[2]);
  const ends = timed.length ? [...new Set([timed[0], timed.at(-1)].map((row) => row.texts[2].slice(0, -1)))].join("–") : "–";
  const signs = ["failed", "slower", "faster"].filter((verdict) => rows.some((row) => (row.flaws.length ? "failed" : row.verdict) === verdict));
  const isOpen = rows.every((row) => row.verdict === "inconclusive");
  const button = element("button", { title: tiles.map((row) => `${row.label}: ${row.texts[2]} ${[row.verdict, ...row.flaws].join(", ")}`).join("\n") },
    signs.map((verdict) => SIGNS[verdict].trim()).join("") + ` ${ends}${isOpen ? "?" : ""}`);
  const stops = tiles.map((row, at) => `${shade(row)} ${(100 * at) / count}% ${(100 * (at + 1)) / count}%`);
  button.style.background = `linear-gradient(to right, ${stops.join(", ")})`;
  button.onclick = () => {
    for (const [name, value] of filters) state.filters.set(name, value);
    draw();
  };
  return element("td", {}, button);
}

function mappableAxes(matrix) {
  const rows = state.pairing.rows.filter((row) => row.axes.matrix === matrix);
  return varyingAxes(rows).filter((name) => valuesOf(rows, name).length <= MOST_MAP_VALUES);
}

// Of one matrix at a time, since each has axes of its own.
function drawMap() {
  const tellingAxes = new Map(state.pairing.mapAxes), isOneOfSeveral = tellingAxes.size > 1;
  const matrices = [...tellingAxes.keys()].filter((own) => own === (state.filters.get("matrix") ?? own) && mappableAxes(own).length > 1);
  document.getElementById("map").hidden = !matrices.length;
  if (!matrices.length) return;
  const matrix = matrices.includes(state.mapMatrix) ? state.mapMatrix : matrices[0], names = mappableAxes(matrix);
  const [down, across] = new Set([...state.mapAxes, ...tellingAxes.get(matrix), ...names].filter((name) => names.includes(name)));
  const matrixChooser = chooser("map", matrices, matrices.indexOf(matrix), (index) => {
    Object.assign(state, { mapMatrix: matrices[index], mapAxes: [] });
    drawMap();
  });
  const choose = (title, own, place) => chooser(title, names, names.indexOf(own), (index) => {
    const other = [down, across][1 - place], pair = [names[index], names[index] === other ? own : other];
    state.mapAxes = place ? pair.reverse() : pair;
    drawMap();
  });
  document.getElementById("map-axes").replaceChildren(...(isOneOfSeveral ? [matrixChooser] : []), choose("down", down, 0), choose("across", across, 1));
  const cells = new Map(), shown = keptRows([down, across]).filter((row) => row.axes.matrix === matrix && row.verdict !== "reference");
  for (const row of shown) {
    const key = JSON.stringify([row.axes[down], row.axes[across]]);
    if (!cells.has(key)) cells.set(key, []);
    cells.get(key).push(row);
  }
  const columns = valuesOf(shown, across), cell = (line, column) =>
    heatCell(cells.get(JSON.stringify([line, column])), [[down, line], [across, column], ...(isOneOfSeveral ? [["matrix", matrix]] : [])]);
  document.getElementById("heat").replaceChildren(
    element("tr", {}, element("th", {}, `${down} ↓ ${across} →`), ...columns.map((value) => element("th", { scope: "col" }, value))),
    ...valuesOf(shown, down).map((line) =>
      element("tr", {}, element("th", { scope: "row" }, line), ...columns.map((column) => cell(line, column)))));
}
