// Building blocks. A string child always becomes a text node.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(3).filter((child) => child || child === 0);
const el = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (node, ...children) => node.replaceChildren(...present(children));
const byId = (id) => document.getElementById(id);

// `options` are pairs of a value and its text.
function choice(label, options, chosen, onchange) {
  const select = el(
    "select",
    { "aria-label": label, onchange: () => onchange(options[select.selectedIndex][0]) },
    options.map(([value, text]) => el("option", { selected: value === chosen }, text)),
  );
  return el("label", {}, el("span", {}, label), select);
}

async function unpacked(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const COLOURS = ["#3b7dd8", "#e8833a", "#2fa17b", "#c85fa8", "#8a6fd1", "#d9534f", "#1fa7bd",
  "#b39418", "#8c6d5a", "#7c8a99"];
const colour = (number) => COLOURS[number % COLOURS.length];
const swatch = (number) => el("i", { class: "swatch", style: `background:${colour(number)}` });
const nameOf = (agent) => agent.name + agent.marks;
const count = (number) => number.toLocaleString("en");
const signed = (value, decimals) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(decimals);
const heading = (title, ...controls) =>
  el("div", { class: "heading" }, el("h2", {}, title), el("div", { class: "controls" }, controls));
const card = (title, hint, ...children) =>
  el("figure", { class: "card" },
    el("figcaption", {}, el("h3", {}, title), hint && el("p", { class: "hint" }, hint)), children);
const legend = (names) =>
  el("p", { class: "legend" },
    names.map(([number, name]) => el("span", {}, swatch(number), name)));
