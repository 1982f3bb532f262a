// The enlarged image, and the dialog that edits a class.
import { getElement } from "../components/dom.js";
import { editAndReload, enqueueAction, openView } from "./actions.js";
import { describeTile } from "./grid.js";
import { getClassNames, loadImage, status } from "./server.js";

const ZOOM_SIZE = 2048;

let zoomed = { tile: null, controller: new AbortController() };

export function showZoom(cell) {
  if (!cell) return;
  const [image, caption] = [getElement("zoom-image"), getElement("zoom-caption")];
  caption.textContent = `${describeTile(cell.tile)} · ${cell.tile.name}`;
  if (!getElement("zoom-dialog").open) getElement("zoom-dialog").showModal();
  if (zoomed.tile === cell.tile) return;
  zoomed.controller.abort();
  zoomed = { tile: cell.tile, controller: new AbortController() };
  const { signal } = zoomed.controller;
  image.removeAttribute("src");
  image.classList.remove("magnified");
  loadImage(image, cell.tile.index, ZOOM_SIZE, signal).catch((error) => {
    if (!signal.aborted) caption.textContent = error.message;
  });
}

// Magnifies around the point that was clicked.
getElement("zoom-image").onclick = ({ target: image, offsetX, offsetY }) => {
  const [x, y] = [offsetX / image.clientWidth, offsetY / image.clientHeight];
  image.classList.toggle("magnified");
  getElement("zoom-frame").scrollTo(x * image.clientWidth - offsetX, y * image.clientHeight - offsetY);
};

export function showClassDialog(name) {
  const [dialog, input] = [getElement("class-dialog"), getElement("new-name")];
  const closeAndRun = (action) => (event) => {
    event.preventDefault();
    dialog.close();
    enqueueAction(action);
  };
  getElement("class-title").textContent = input.value = name;
  input.oninput = () => {
    const isMerge = input.value !== name && getClassNames().includes(input.value.trim());
    getElement("rename").textContent = isMerge ? "Merge" : "Rename";
  };
  input.oninput();
  getElement("rename-form").onsubmit = closeAndRun(() => editAndReload({ type: "rename_class", name, new_name: input.value }));
  getElement("delete-class").hidden = new Map(status.classes).get(name) > 0;
  getElement("delete-class").onclick = closeAndRun(() => editAndReload({ type: "delete_class", name }));
  getElement("show-suggested").onclick = closeAndRun(() => openView({ view: "suggested", class_name: name }));
  getElement("show-labeled").onclick = closeAndRun(() => openView({ view: "labeled", class_name: name }));
  dialog.showModal();
  input.select();
}
