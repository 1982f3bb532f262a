// A horizontal bar with a name and a value, as one item of a `.bars` list.
import { createElement, formatPercent } from "./dom.js";

export function createBar(name, fraction, valueText = formatPercent(fraction)) {
  const fill = createElement("i");
  fill.style.setProperty("--fraction", formatPercent(fraction));
  return createElement("li", {}, createElement("span", {}, name), createElement("span", {}, valueText), fill);
}
