// Create and update elements. Strings become text nodes, never markup.

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Only changed children are replaced, so a refresh preserves focus, scroll position and selection.
export function updateChildren(id, ...children) {
  const parent = getElement(id);
  const newChildren = [...createHtml("div", {}, ...children).childNodes];
  newChildren.forEach((child, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(child);
    else if (!current.isEqualNode(child)) current.replaceWith(child);
  });
  while (parent.childNodes.length > newChildren.length) parent.lastChild.remove();
}

export const createBadge = (text, tone = "", title = "") =>
  createHtml("span", { class: `badge ${tone}`, title }, text);

export const createCaption = (...children) => createHtml("p", { class: "muted" }, ...children);

export const createTile = (title, value, caption, tone = "") =>
  createHtml(
    "div",
    { class: "tile" },
    createCaption(title),
    createHtml("b", { class: tone }, value),
    createCaption(caption),
  );

export const createEmptyState = (title, ...details) =>
  createHtml("div", { class: "empty" }, createHtml("b", {}, title), createHtml("p", {}, ...details));

export function createTable(headings, rows) {
  const createRow = (tag, cells) =>
    createHtml(
      "tr",
      {},
      cells.map((cell) => createHtml(tag, {}, cell)),
    );
  const body = rows.map((cells) => createRow("td", cells));
  return createHtml(
    "table",
    {},
    createHtml("thead", {}, createRow("th", headings)),
    createHtml("tbody", {}, body),
  );
}

export function createBar(fraction, tone = "") {
  const width = `${(100 * fraction || 0).toFixed(1)}%`;
  const rectangle = createSvg("rect", { width, height: "100%", rx: 3 });
  return createSvg("svg", { class: `bar ${tone}`, "aria-hidden": true }, rectangle);
}
