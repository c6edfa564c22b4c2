// What the overview's scripts share: its data, its address, and text made into elements.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("page-data").textContent);
const commits = data.commits.map(([hash, subject, author, date], place) => (
  { hash, short: hash.slice(0, 8), subject, author, date, place }
));

// The query string is the only state, so every view survives a reload, Back and being sent on.
const view = () => Object.fromEntries(new URLSearchParams(location.search));

function go(changes, { replace = false } = {}) {
  const track = document.querySelector("#tracks [aria-current]")?.dataset.track;
  const pairs = Object.entries({ ...view(), offline: "", track, ...changes }).filter(([, v]) => v);
  const address = new URL(location);
  address.search = new URLSearchParams(pairs);
  if (address.href === location.href) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("popstate"));
}

function commitNamed(name) {
  const found = commits.filter((commit) => commit.hash.startsWith(name.trim().toLowerCase()));
  if (found.length === 1) return found[0];
  throw new Error(`${found.length ? "More than one" : "No"} measured commit begins with “${name}”.`);
}

// A page that is opened from a disk may not fetch, so each file is a script that calls `arrived`.
const loading = new Map();
const arrived = (content) => document.currentScript.resolve(content);

function load(src) {
  if (!loading.has(src)) {
    loading.set(src, new Promise((resolve, reject) => {
      const onerror = () => {
        loading.delete(src);
        reject(new Error(`${src} could not be loaded.`));
      };
      document.head.append(element("script", { src, resolve, onerror }));
    }));
  }
  return loading.get(src);
}

// Strings become text nodes, and so are never read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function duration(seconds) {
  const [scale, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${(seconds * scale).toPrecision(4)} ${unit}`;
}

const percent = (change) => `${change > 0 ? "+" : ""}${(100 * change).toFixed(1)}%`;
