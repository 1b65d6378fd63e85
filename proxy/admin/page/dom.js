// Builds and updates the DOM. Everything from the proxy becomes a text node, and nothing here parses markup.

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export const keyed = (key, node) => withAttributes(node, { "data-key": key });
export const shape = (tag, attributes) =>
  withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);

export function table(className, rows, keyOf, columns) {
  const named = Object.entries(columns);
  const cell = (row, [label, show]) => withAttributes(el("td", "", show(row)), { "data-label": label });
  return keyed(className, el("table", className,
    el("thead", "", el("tr", "", named.map(([label]) => withAttributes(el("th", "", label), { scope: "col" })))),
    el("tbody", "", rows.map((row) => keyed(keyOf(row), el("tr", "", named.map((column) => cell(row, column))))))));
}

// What a person has selected, opened or focused stays where it is, even once the proxy no longer lists it.
function isInUse(node) {
  const selection = getSelection();
  return (!selection.isCollapsed && (node.contains(selection.anchorNode) || node.contains(selection.focusNode))) ||
    node.contains(document.activeElement) || Boolean(node.querySelector?.("details[open]"));
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.isEqualNode(fresh)) {
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    if (!fresh.hasAttribute("class")) old.removeAttribute("class");
    show(old, [...fresh.childNodes]);
  }
  return old;
}

// Changes only what differs. A node is known by its key, or else by its place among those of its kind.
export function show(parent, children) {
  const named = (nodes) => {
    const seen = {};
    return new Map(nodes.map((node) =>
      [node.dataset?.key ?? `${node.nodeName} ${(seen[node.nodeName] = (seen[node.nodeName] ?? 0) + 1)}`, node]));
  };
  const old = named([...parent.childNodes]);
  const fresh = named([...el("div", "", children).childNodes]);
  const wanted = [...fresh].map(([name, node]) => (old.has(name) ? update(old.get(name), node) : node));
  for (const [name, node] of old) {
    if (fresh.has(name)) continue;
    if (node.nodeName === "TR" && isInUse(node)) {
      node.className = "gone";
      wanted.push(node);
    } else node.remove();
  }
  let place = parent.firstChild;
  for (const node of wanted) {
    // Moving a node ends its selection, so the others move around it.
    if (node === place || (node.parentNode === parent && isInUse(node) && place &&
      place.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}
