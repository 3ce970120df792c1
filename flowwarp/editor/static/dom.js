// Elements are built, never parsed, so that what users typed stays text.

export const byId = (id) => document.getElementById(id);

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function html(tag, attributes, ...children) {
  const element = set(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

// Follows the pointer until it is let go. The element under it may be redrawn meanwhile.
export function drag(move, end = () => {}) {
  const listening = new AbortController();
  const finish = (event) => {
    listening.abort();
    end(event);
  };
  for (const [name, listener] of [
    ["pointermove", move],
    ["pointerup", finish],
    ["pointercancel", finish],
  ]) {
    addEventListener(name, listener, { signal: listening.signal });
  }
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const rounded = (value, places = 1) => Number(value.toFixed(places));
