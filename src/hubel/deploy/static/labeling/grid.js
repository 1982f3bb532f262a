// The grid of images: its cells, the focus and the selection.
import { createElement, formatCount, getElement } from "../components/dom.js";
import { createTile } from "../components/tile.js";
import { setClassColor } from "./colors.js";
import { loadImage } from "./server.js";

const THUMBNAIL_SIZE = 384;
const MIN_ROW_COUNT = 2;
const MAX_TILE_COUNT = 60;
// The height of a cell besides its image, including the gap.
const CAPTION_PIXELS = 58;
const MIN_IMAGE_HEIGHT_RATIO = 0.8;

const container = getElement("tiles");
// Each cell has a `tile` from the server, the elements that show it, and `isLoaded`.
export let cells = [];
export let currentCell = null;
// Whether the focus was last moved by the pointer rather than by a key.
export let isPointerActive = false;
let controller = new AbortController();

export const formatLabels = (labels) => labels.join(", ") || "No class";
export const getColumnCount = () => getComputedStyle(container).gridTemplateColumns.split(" ").length;
export const getSelectedCells = () => cells.filter(({ element }) => element.ariaPressed === "true");

// Returns how many images fit on the screen, so that none is confirmed unseen, and sizes the cells for that.
export function fitGridToScreen() {
  const columnCount = getColumnCount();
  const width = parseFloat(getComputedStyle(container).gridTemplateColumns);
  const top = container.getBoundingClientRect().top + scrollY;
  const height = innerHeight - top - getElement("dock").offsetHeight;
  const rowCount = Math.max(Math.floor(height / (MIN_IMAGE_HEIGHT_RATIO * width + CAPTION_PIXELS)), MIN_ROW_COUNT);
  const imageHeight = Math.max(Math.min(height / rowCount - CAPTION_PIXELS, width), MIN_IMAGE_HEIGHT_RATIO * width);
  container.style.setProperty("--aspect-ratio", width / imageHeight);
  return columnCount * Math.min(rowCount, Math.floor(MAX_TILE_COUNT / columnCount));
}

// `onAlternative` receives a cell whose alternative was clicked, and `onLoad` follows each image.
export function showTiles(tiles, { onAlternative, onLoad }) {
  controller.abort();
  const { signal } = controller = new AbortController();
  cells = tiles.map((tile) => createCell(tile, onAlternative));
  container.replaceChildren(...cells.map(({ wrapper }) => wrapper));
  for (const cell of cells) {
    updateCell(cell);
    loadImage(cell.image, cell.tile.index, THUMBNAIL_SIZE, signal).catch((error) => {
      cell.error = error.message;
    }).then(() => {
      if (signal.aborted) return;
      cell.isLoaded = true;
      updateCell(cell);
      onLoad();
    });
  }
  currentCell = cells[0] ?? null;
}

function createCell(tile, onAlternative) {
  const cell = { tile, ...createTile(tile.name), isLoaded: false };
  cell.alternative = createElement("button", { className: "alternative", tabIndex: -1, onclick: () => onAlternative(cell) });
  const copies = tile.group_size > 1 && `×${tile.group_size}`;
  const badge = createElement("span", { className: "badge", ariaHidden: true }, tile.note || copies);
  cell.wrapper = createElement("div", { className: "cell" }, cell.element, cell.alternative, badge);
  cell.element.ariaPressed = false;
  cell.element.onfocus = () => { currentCell = cell; };
  cell.element.onclick = () => selectCells([cell], cell.element.ariaPressed !== "true");
  cell.wrapper.onpointermove = (event) => {
    if (event.pointerType !== "mouse" || document.activeElement === getElement("class-name")) return;
    isPointerActive = true;
    cell.element.focus({ preventScroll: true });
  };
  return cell;
}

export function describeTile({ labels, saved_labels, isSkipped }) {
  if (isSkipped) return "Skipped";
  if (!labels) return "No label";
  return saved_labels ? `✓ ${formatLabels(labels)}` : `${formatLabels(labels)}?`;
}

export function updateCell({ tile, error, wrapper, element, caption, alternative }) {
  caption.textContent = error ?? describeTile(tile);
  setClassColor(caption, !tile.isSkipped && tile.labels?.[0]);
  const copies = tile.group_size > 1 && formatCount(tile.group_size - 1, "duplicate");
  element.title = element.ariaLabel = [caption.textContent, tile.name, tile.note, copies].filter(Boolean).join(" · ");
  element.classList.toggle("failed", Boolean(error));
  wrapper.classList.toggle("skipped", Boolean(tile.isSkipped));
  alternative.hidden = !tile.alternative;
  alternative.textContent = tile.alternative && `or ${formatLabels(tile.alternative)}`;
}

export function selectCells(targets, isSelected) {
  for (const { element } of targets) element.ariaPressed = isSelected;
}

// Focuses the cell that is `step` positions from the current one, if there is one.
export function moveFocus(step) {
  currentCell = cells[cells.indexOf(currentCell) + step] ?? currentCell;
  if (step) isPointerActive = false;
  currentCell?.element.focus({ preventScroll: true });
  if (step) currentCell?.wrapper.scrollIntoView({ block: "nearest" });
}
