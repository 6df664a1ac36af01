/** Building DOM nodes. A string child always becomes a text node, and is never parsed as HTML. */

const renderedValues = new WeakMap();

/**
 * Return an element for `selector`, which is a tag name with optional `.class` suffixes.
 * A key of `attributes` that starts with `on` adds a listener, and one with `--` sets a CSS
 * variable. Attributes and children that are null, undefined or false are left out.
 */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return populateElement(element, attributes, children);
}

/** Return an SVG element. The arguments are as for `createElement`, but with a plain tag name. */
export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populateElement(element, attributes, children);
}

/** Replace the content of `container`. If it had the focus, the same `data-key` gets it again. */
export function replaceContent(container, ...children) {
  const { activeElement } = document;
  const key = container.contains(activeElement) && activeElement.dataset.key;
  container.replaceChildren(...flattenChildren(children));
  if (key) container.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
}

/** Fill `container` with `build(value)`, unless it already shows an equal value. */
export function renderOnChange(container, value, build) {
  const serialized = JSON.stringify(value);
  if (renderedValues.get(container) === serialized) return;
  renderedValues.set(container, serialized);
  replaceContent(container, build(value));
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

function flattenChildren(children) {
  return children.flat(Infinity).filter(isPresent);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
