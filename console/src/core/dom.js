// Builds elements, and brings those on the page up to date. A string only ever becomes text.

/** @type {WeakMap<Element, Table>} */
const handlers = new WeakMap();

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child == null || child === false) return [];
  return [child instanceof Node ? child : new Text(String(child))];
}

/** @template {Element} E @param {E} element @param {Props} props @param {Child} children */
function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") handlers.set(element, { ...handlers.get(element), [name]: value });
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return Object.assign(element, handlers.get(element));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props} props Attributes, and handlers such as `onclick`. @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/** @param {string} tag @param {Props} props @param {Child[]} children @returns {SVGElement} */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/** @param {Element} old @param {Element} fresh */
function update(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name in handlers.get(old)) Object.assign(old, { [name]: null });
  handlers.set(old, handlers.get(fresh) ?? {});
  Object.assign(old, handlers.get(old));
  patch(old, [...fresh.childNodes]);
}

/**
 * Makes an element hold these children, changing as little as it can, so that focus, selection and scrolling stay.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const [olds, nodes] = [[...parent.childNodes], nodesOf(children)];
  nodes.forEach((fresh, place) => {
    const old = olds[place];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) update(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
  olds.slice(nodes.length).forEach((old) => old.remove());
}

/** For children with a state of their own, which a patch would mix up. @param {Element} parent @param {Child} children */
export function replace(parent, children) {
  parent.replaceChildren();
  fill(parent, {}, children);
}

/** @param {string} name @param {BlobPart} content */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
