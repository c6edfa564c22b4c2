// One case's history: a plot that zooms, and the same commits as a table.
"use strict";

const MOST_LISTED = 300;
const dialog = byId("history-view");
const historyPlot = dialog.querySelector(".history");
const CLOSED = { history: "", case: "", line: "", from: "", to: "" };
const MARKS = {
  failed: () => ({ symbol: "x", size: 10, color: colour("bad") }),
  flagged: () => ({ symbol: "diamond-open", size: 13, color: colour("ink"), line: { width: 1.5 } }),
  changed: () => ({ symbol: "triangle-down", size: 10, color: colour("quiet") }),
  step: () => ({ symbol: "circle-open", size: 15, color: colour("ink"), line: { width: 1.5 } }),
};
let span = [0, commits.length - 1];

async function showHistory() {
  const [asked, address] = [view(), location.search];
  if (!asked.history) return dialog.close();
  if (!dialog.open) dialog.showModal();
  byId("history-title").textContent = `${asked.history} ${asked.case ?? ""}`;
  const rows = data.rows.filter((row) => row.benchmark === asked.history && row.case === asked.case);
  const names = rows.map((row) => row.implementation);
  byId("history-line").replaceChildren(new Option("all", ""), ...names.map((name) => new Option(name, name)));
  byId("history-line").value = asked.line ?? "";
  let [lines, problem] = [[], ""];
  try {
    if (!rows.length || (asked.line && !names.includes(asked.line))) throw new Error("This page has no such row.");
    span = [asked.from ? commitNamed(asked.from).place : 0, asked.to ? commitNamed(asked.to).place : commits.length - 1];
    lines = await load(rows[0].history);
  } catch (error) {
    problem = error.message;
  }
  if (address !== location.search) return;
  Object.assign(byId("history-problem"), { textContent: problem, hidden: !problem });
  const isShown = ([place]) => place >= span[0] && place <= span[1];
  lines = lines.map(({ implementation, timed, marks }, index) => {
    const steps = rows[index].steps.map(([place, size, notes]) => [place, "step", `${percent(size)} ${notes}`.trim()]);
    return { implementation, timed: timed.filter(isShown), marks: [...steps, ...marks].filter(isShown) };
  }).filter((line) => !asked.line || line.implementation === asked.line);
  listCommits(lines);
  await drawHistory(lines);
}

async function drawHistory(lines) {
  const traces = [];
  const marks = { step: [], failed: [], flagged: [], changed: [] };
  for (const { implementation, timed, marks: own } of lines) {
    const [x, y, low, high] = [0, 1, 2, 3].map((i) => timed.map((point) => point[i] / (i ? 1e6 : 1)));
    const style = { ...styled(implementation), legendgroup: implementation };
    traces.push(
      { ...style, x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()], mode: "none",
        fill: "toself", fillcolor: `${style.line.color}30`, hoverinfo: "skip", showlegend: false },
      { ...style, x, y, text: x.map(commitText), mode: x.length > 100 ? "lines" : "lines+markers",
        hovertemplate: "%{text}<br>%{y:.4r} µs" },
    );
    for (const [place, kind, note] of own) {
      const text = kind === "changed" ? note : `${implementation}: ${note}`;
      marks[kind].push({ place, text, y: { failed: 0.03, changed: 0.97 }[kind] ?? y[x.indexOf(place)] });
    }
  }
  for (const [kind, list] of Object.entries(marks).filter(([, each]) => each.length)) {
    const at = Map.groupBy(list, (mark) => mark.place);
    traces.push({
      name: kind, mode: "markers", marker: MARKS[kind](), yaxis: ["failed", "changed"].includes(kind) ? "y2" : "y",
      x: list.map((mark) => mark.place), y: list.map((mark) => mark.y),
      text: list.map(({ place }) => [commitText(place), ...new Set(at.get(place).map((m) => wrapped(m.text)))].join("<br>")),
      hovertemplate: "%{text}<extra></extra>",
    });
  }
  await draw(historyPlot, traces, {
    xaxis: commitAxis(historyPlot, ...span),
    yaxis: { title: { text: "µs, with quartiles" }, fixedrange: true },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: [...new Set(marks.changed.map((mark) => mark.place))].map((place) => ({
      type: "line", x0: place, x1: place, yref: "paper", y0: 0, y1: 1,
      line: { color: colour("quiet"), width: 1, dash: "dot" },
    })),
  });
  for (const name of ["plotly_relayout", "plotly_doubleclick"]) historyPlot.removeAllListeners(name);
  historyPlot.on("plotly_doubleclick", () => go({ from: "", to: "" }));
  historyPlot.on("plotly_relayout", ({ "xaxis.range[0]": first, "xaxis.range[1]": last }) => {
    if (first !== undefined && last !== undefined) zoomTo(Math.ceil(first), Math.floor(last));
  });
}

const wrapped = (text) => text.match(/.{1,90}(\s|$)|.{1,90}/g).map(plain).join("<br>");

function listCommits(lines) {
  const times = lines.map(({ timed }) => new Map(timed.map(([place, picoseconds]) => [place, picoseconds / 1e12])));
  const notes = Map.groupBy(lines.flatMap(({ implementation, marks }) => marks.map(([place, kind, note]) => (
    { place, text: kind === "changed" ? note : `${implementation}: ${note}` }
  ))), (note) => note.place);
  const all = commits.filter(({ place }) => notes.has(place) || times.some((each) => each.has(place))).reverse();
  const url = dialog.dataset.commitUrl;
  const body = all.slice(0, MOST_LISTED).map(({ hash, short, date, author, subject, place }) => element("tr", {},
    element("th", { scope: "row" }, element(url ? "a" : "span", url ? { href: url + hash } : {}, element("code", {}, short))),
    ...[date, author, subject].map((text) => element("td", {}, text)),
    ...times.map((each) => element("td", { className: "number" }, each.has(place) ? duration(each.get(place)) : "")),
    element("td", {}, [...new Set(notes.get(place)?.map((note) => note.text))].join("; "))));
  const rest = all.length > MOST_LISTED ? ` The newest ${MOST_LISTED} are listed; zoom in or go earlier for the rest.` : "";
  byId("history-commits").replaceChildren(
    element("caption", {}, `Measured commits in view: ${all.length}.${rest}`),
    element("thead", {}, element("tr", {},
      ...["commit", "date", "author", "message"].map((text) => element("th", {}, text)),
      ...lines.map((line) => element("th", { className: "number" }, line.implementation)),
      element("th", {}, "notes"))),
    element("tbody", {}, ...body),
  );
}

// The view keeps its width when it meets an end of the history.
function zoomTo(first, last) {
  const newest = commits.length - 1;
  const width = Math.min(Math.max(Math.round(last - first), 1), newest);
  const start = Math.min(Math.max(Math.round(first), 0), newest - width);
  const isAll = width === newest;
  go({ from: isAll ? "" : commits[start].short, to: isAll ? "" : commits[start + width].short });
}

for (const button of dialog.querySelectorAll("[data-zoom], [data-pan]")) {
  const { zoom = 1, pan = 0 } = button.dataset;
  button.onclick = () => {
    const width = span[1] - span[0];
    const middle = (span[0] + span[1]) / 2 + Math.sign(pan) * Math.ceil(Math.abs(pan) * width);
    zoomTo(middle - zoom * width / 2, middle + zoom * width / 2);
  };
}
byId("history-reset").onclick = () => go({ from: "", to: "" });
byId("history-line").onchange = ({ target }) => go({ line: target.value });
byId("history-close").onclick = () => go(CLOSED);
dialog.oncancel = () => go(CLOSED);
