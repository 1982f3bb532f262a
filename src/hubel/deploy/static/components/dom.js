// Building elements. Text is inserted only as text nodes, so a name is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);
export const formatPercent = (fraction, digits = 1) => `${(100 * fraction).toFixed(digits)}%`;
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Returns a new element with `properties`. A child is a node or a string, and others are omitted.
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}
