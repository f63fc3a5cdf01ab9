// The server draws everything. This asks for it again and again, keeps the viewer's choice, and shows values on hover.
const POLL_MS = 2000;
const [main, offline, tip, marks] = ["main", "#offline", "#tip", "#marks"].map((name) => document.querySelector(name));
let [requests, shown, pointer] = [0, "", null];

// Changes only what differs, so that scrolling and the keyboard's focus stay where they are.
function patch(parent, fresh) {
  const children = [...fresh.children];
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.matches("section, div, ul, li") && old.cloneNode().isEqualNode(child.cloneNode())) patch(old, child);
    else old.replaceWith(child);
  });
  [...parent.children].slice(children.length).forEach((child) => child.remove());
}

async function refresh() {
  const request = ++requests;
  const html = await fetch(`panels?${location.hash.slice(1)}`)
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  if (request !== requests) return;
  offline.hidden = html !== null;
  if (html === null || html === shown) return;
  const [template, focused] = [document.createElement("template"), document.activeElement.id];
  template.innerHTML = shown = html;
  patch(main, template.content);
  document.getElementById(focused)?.focus({ preventScroll: true });
  document.title = `${main.querySelector("h1")?.textContent ?? "Waiting"} · fedclock`;
  hover();
}

// The choice lives in the address, so it survives a reload and can be bookmarked.
function choose(key, value) {
  const choice = new URLSearchParams(location.hash.slice(1));
  choice.set(key, value);
  history.replaceState(null, "", `#${choice}`);
  refresh();
}

function element(tag, children, style) {
  const node = document.createElement(tag);
  node.append(...children);
  Object.assign(node.style, style);
  return node;
}

function hover() {
  const svg = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("figure svg");
  tip.hidden = !svg;
  marks.replaceChildren();
  if (!svg) return;
  const toScreen = svg.getScreenCTM();
  const at = new DOMPoint(pointer.x, pointer.y).matrixTransform(toScreen.inverse()).x;
  const [across, up] = [".x-title", ".y-title"].map((name) => svg.querySelector(name).textContent);
  tip.replaceChildren(element("div", [`${up} at ${across.toLowerCase()}`]));
  for (const { dataset } of svg.querySelectorAll("[data-values]:not([data-values=''])")) {
    const points = dataset.values.split(" ").map((point) => point.split(","));
    const [left, top, x, y] = points.reduce((a, b) => (Math.abs(b[0] - at) < Math.abs(a[0] - at) ? b : a));
    const place = new DOMPoint(left, top).matrixTransform(toScreen);
    marks.append(element("i", [], { left: `${place.x}px`, top: `${place.y}px`, background: dataset.colour }));
    tip.append(element("div", [element("b", [y]), ` at ${x} · ${dataset.label}`], { borderColor: dataset.colour }));
  }
  const left = Math.max(4, Math.min(pointer.x + 14, document.documentElement.clientWidth - tip.offsetWidth - 4));
  const below = pointer.y + 20;
  const top = below + tip.offsetHeight < innerHeight ? below : pointer.y - tip.offsetHeight - 14;
  Object.assign(tip.style, { left: `${left}px`, top: `${Math.max(4, top)}px` });
}

main.addEventListener("change", () => {
  choose("show", [...main.querySelectorAll("input:checked")].map((box) => box.value).join());
});
main.addEventListener("click", ({ target }) => target.matches("button") && choose("detail", target.value));
for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    pointer = { x: event.clientX, y: event.clientY };
    hover();
  });
}
addEventListener("scroll", hover);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

for (;;) {
  if (!document.hidden || !shown) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
