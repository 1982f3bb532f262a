// A thumbnail with a caption, as one cell of a `.grid`.
import { createElement } from "./dom.js";

// Returns the tile's button as `element`, and the parts that the caller fills.
export function createTile(name) {
  const image = createElement("img", { alt: "", draggable: false });
  const caption = createElement("span", { className: "caption" });
  const nameText = createElement("span", { className: "name" }, name);
  const element = createElement("button", { className: "tile", title: name }, createElement("span", { className: "frame" }, image), caption, nameText);
  return { element, image, caption };
}
