// Draws the overview's plots, each when it is first wanted.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#1f66b3", "#2a9d6f", "#8a4fbf", "#b5791f", "#17a2b8", "#c2569a", "#6b7280"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross"]; // equal rates overlap
const CONFIG = { responsive: true, displayModeBar: false };
const MARKS = {
  failed: { symbol: "x", size: 10, color: "#b3261e" },
  flagged: { symbol: "diamond-open", size: 12, color: "#d97706", line: { width: 2 } },
  changed: { symbol: "triangle-down", size: 10, color: "#5b6570" },
};

// Plotly reads tags and links in any text that it is given.
const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const styleOf = (name, styles) => styles[data.implementations.indexOf(name) % styles.length];
const commitOf = (place) => plain(data.commits[place].join(" ").slice(0, 80));
const layout = (more) => ({
  margin: { l: 60, r: 20, t: 10, b: 45 },
  font: { family: "system-ui, sans-serif" },
  hovermode: "closest",
  showlegend: true,
  ...more,
});

function drawRoofline(element) {
  const all = data.dots[element.dataset.family];
  const matmuls = all.filter((dot) => dot.flops);
  const copies = all.filter((dot) => !dot.flops);
  const { bytes_per_second: memory, flops_per_second: arithmetic } = data.ceilings;
  const limit = (name, x, y) => ({
    x, y, mode: "lines+text", text: [...x.slice(1).fill(""), name], textposition: "top left",
    line: { color: "#9aa3ad", width: 1.5 }, showlegend: false, hoverinfo: "skip",
  });

  if (matmuls.length) {
    const x = (dot) => dot.flops / dot.bytes;
    const [least, most] = span(matmuls.map(x));
    const precisions = Object.keys(arithmetic).filter((p) => matmuls.some((d) => d.precision === p));
    const limits = groupClose(precisions, arithmetic).map(([names, peak], place, groups) => {
      const corners = [least, Math.min(Math.max(peak / memory, least), most), most];
      const line = limit(names, corners, corners.map((at) => Math.min(peak, at * memory) / 1e12));
      const crowded = place > 0 && peak > 0.6 * groups[place - 1][1];
      return crowded ? { ...line, textposition: "bottom left" } : line;
    });
    const y = (dot) => dot.tflops;
    const axis = (text) => ({ type: "log", title: { text }, dtick: "D2", minorloglabels: "complete" });
    scatter(element, matmuls, memory ? limits : [], x, y, axis("FLOPs a byte"), axis("TFLOP/s"));
  }
  if (copies.length) {
    // With no arithmetic the limit is flat, so the cases stand side by side under it.
    const target = matmuls.length ? element.insertAdjacentElement("afterend", element.cloneNode()) : element;
    const labels = [...new Set(copies.map((dot) => dot.label))];
    const limits = memory ? [limit("copy", [-0.5, labels.length - 0.5], [memory / 1e9, memory / 1e9])] : [];
    const cases = {
      tickvals: [...labels.keys()], ticktext: labels.map((label) => plain(label.split(" ").at(-1))),
      showticklabels: labels.length <= 24, tickfont: { size: 10 }, automargin: true, zeroline: false,
    };
    scatter(target, copies, limits, (dot) => labels.indexOf(dot.label), (dot) => dot.gb_per_s,
      cases, { title: { text: "GB/s" }, rangemode: "tozero" });
  }
}

const span = (values) => [Math.min(...values) / 2, Math.max(...values) * 2];

// Peaks too close to tell apart share one line, at the higher.
function groupClose(precisions, rates) {
  const groups = [];
  for (const name of precisions.sort((a, b) => rates[b] - rates[a])) {
    const last = groups.at(-1);
    if (last && rates[name] > 0.85 * last[1]) last[0] += `, ${name}`;
    else groups.push([name, rates[name]]);
  }
  return groups;
}

function scatter(element, dots, limits, x, y, xaxis, yaxis) {
  const traces = [...new Set(dots.map((dot) => dot.implementation))].map((name) => {
    const own = dots.filter((dot) => dot.implementation === name);
    return {
      name: plain(name), mode: "markers", x: own.map(x), y: own.map(y),
      text: own.map((dot) => plain(dot.label)),
      marker: { color: styleOf(name, COLOURS), symbol: styleOf(name, SYMBOLS), size: 9, opacity: 0.7 },
      hovertemplate: `%{text}<br>%{y:.4r} ${yaxis.title.text}`,
    };
  });
  Plotly.newPlot(element, [...limits, ...traces], layout({ xaxis, yaxis }), CONFIG);
}

// Each file in history/ calls this.
function drawHistory(id, curves) {
  const traces = [];
  const marks = { failed: [], flagged: [], changed: [] };
  for (const { implementation, timed, marks: own } of curves) {
    const [x, y, low, high] = [0, 1, 2, 3].map((i) => timed.map((point) => point[i] * (i ? 1e6 : 1)));
    const color = styleOf(implementation, COLOURS);
    const group = { legendgroup: implementation, name: plain(implementation) };
    traces.push(
      { ...group, x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()], mode: "none",
        fill: "toself", fillcolor: `${color}30`, hoverinfo: "skip", showlegend: false },
      { ...group, x, y, text: x.map(commitOf), mode: x.length > 100 ? "lines" : "lines+markers",
        line: { color, width: 1.5 }, marker: { size: 5 }, hovertemplate: "%{text}<br>%{y:.4r} µs" },
    );
    for (const [place, kind, note] of own) {
      const text = kind === "changed" ? note : `${implementation}: ${note}`;
      marks[kind].push({ place, text, y: kind === "flagged" ? y[x.indexOf(place)] : 0.97 });
    }
  }
  for (const [kind, list] of Object.entries(marks).filter(([, list]) => list.length)) {
    const notesAt = (place) => new Set(list.filter((m) => m.place === place).map((m) => wrapped(m.text)));
    traces.push({
      name: kind, mode: "markers", marker: MARKS[kind], yaxis: kind === "flagged" ? "y" : "y2",
      x: list.map((mark) => mark.place),
      y: list.map((mark) => (kind === "failed" ? 0.03 : mark.y)),
      text: list.map((mark) => [commitOf(mark.place), ...notesAt(mark.place)].join("<br>")),
      hovertemplate: "%{text}<extra></extra>",
    });
  }
  const every = Math.ceil(data.commits.length / 8);
  const ticks = data.commits.map((_, place) => place).filter((place) => place % every === 0);
  Plotly.newPlot(document.getElementById(`history-${id}`), traces, layout({
    xaxis: { tickvals: ticks, ticktext: ticks.map((place) => data.commits[place][0]), zeroline: false },
    yaxis: { title: { text: "µs, with quartiles" } },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: [...new Set(marks.changed.map((mark) => mark.place))].map((place) => ({
      type: "line", x0: place, x1: place, yref: "paper", y0: 0, y1: 1,
      line: { color: "#9aa3ad", width: 1, dash: "dot" },
    })),
  }), CONFIG);
}

const wrapped = (text) => text.match(/.{1,90}(\s|$)|.{1,90}/g).map(plain).join("<br>");

function toggleHistory(button) {
  const line = button.closest("tr");
  const open = button.getAttribute("aria-expanded") === "true";
  button.setAttribute("aria-expanded", !open);
  if (open) {
    Plotly.purge(line.nextElementSibling.querySelector(".history"));
    line.nextElementSibling.remove();
    return;
  }
  const cell = line.parentElement.insertRow(line.sectionRowIndex + 1).insertCell();
  cell.colSpan = line.cells.length;
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  cell.append(
    create("div", { id: `history-${button.dataset.history}`, className: "history" }),
    create("script", { src: `history/${button.dataset.history}.js` }),
  );
}

for (const button of document.querySelectorAll("button[data-history]")) {
  button.addEventListener("click", () => toggleHistory(button));
}
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    drawRoofline(target);
  }
}, { rootMargin: "300px" });
document.querySelectorAll(".roofline").forEach((element) => watcher.observe(element));
