// What the user can do. A change is shown only after the server has replied that it is on disk.
import { formatCount, getElement } from "../components/dom.js";
import { announce, showError } from "../components/messages.js";
import { cells, fitGridToScreen, moveFocus, showTiles, updateCell } from "./grid.js";
import { formatInstruction } from "./instructions.js";
import { showStatus } from "./panel.js";
import { fetchGrid, postJson, refreshStatus, status } from "./server.js";

// The query of the visible grid, and the server's response to it.
let query = { view: "next" };
export let grid = { tiles: [] };
// For each edit on this page, the grid before it, so that undo can bring that back.
const history = [];
let queue = Promise.resolve();

// Runs `action` after all earlier ones, so that quick keystrokes are saved in order.
export function enqueueAction(action) {
  queue = queue.then(async () => {
    showError("");
    await action();
  }).catch(async (error) => {
    // A modal dialog would cover the message.
    document.querySelector("dialog[open]")?.close();
    showError(error.message);
    await refreshStatus().catch(() => {});
  }).finally(() => {
    showStatus();
    updateConfirmButton();
  });
  return queue;
}

export async function openView(newQuery) {
  if (newQuery.view === "review") await postJson("audit");
  await loadGrid(newQuery);
}

export async function loadGrid(newQuery = query) {
  showStatus();
  const newGrid = await fetchGrid({ ...newQuery, size: fitGridToScreen() }).catch((error) => {
    // Otherwise the page would keep waiting for it.
    if (error.status && grid.is_waiting) showGrid(query, { ...grid, is_waiting: false }, error.message);
    throw error;
  });
  for (const tile of newGrid.tiles) tile.isSkipped = newQuery.view === "skipped";
  showGrid(newQuery, newGrid);
}

function showGrid(newQuery, newGrid, instruction = formatInstruction(newGrid, newQuery)) {
  [query, grid] = [newQuery, newGrid];
  for (const button of getElement("views").children) button.ariaCurrent = button.dataset.view === query.view;
  getElement("instruction").textContent = instruction;
  const onAlternative = (cell) => enqueueAction(() => assignLabels([cell], (tile) => tile.alternative));
  showTiles(grid.tiles, { onAlternative, onLoad: updateConfirmButton });
  fitGridToScreen();
  if (grid.tiles.length && document.activeElement !== getElement("class-name")) moveFocus(0);
  announce(instruction);
}

const getUnconfirmedCells = () => cells.filter(({ tile, error }) => {
  const isOpen = grid.kind === "review" ? !tile.isEdited : !tile.saved_labels;
  return isOpen && tile.labels && !tile.isSkipped && !error;
});

function updateConfirmButton() {
  const count = getUnconfirmedCells().length;
  getElement("confirm").textContent = count ? `${grid.kind === "review" ? "Keep" : "Confirm"} ${count}` : "Continue";
  getElement("confirm").disabled = !cells.length || !cells.every(({ isLoaded }) => isLoaded);
}

async function sendEdit(edit) {
  const [revision, previous] = [status.revision, structuredClone({ query, grid })];
  const { description, conflicts } = await postJson("edit", edit);
  await refreshStatus();
  if (status.revision !== revision) history.push({ description, ...previous });
  announce(`Saved: ${description}`);
  return conflicts;
}

// `getLabels` maps a tile to its new labels, or to null in order to skip it.
export async function assignLabels(targets, getLabels) {
  if (!targets.length) return;
  const assignments = targets.map(({ tile }) => ({ index: tile.index, labels: getLabels(tile), previous_labels: tile.saved_labels }));
  const conflicts = await sendEdit({ type: "assign", assignments, is_review: grid.kind === "review" });
  if (conflicts.length) {
    await loadGrid();
    throw new Error(`Kept the label of ${formatCount(conflicts.length, "image")} that had been changed elsewhere. The rest is saved.`);
  }
  targets.forEach((cell, position) => {
    const { labels } = assignments[position];
    const { tile } = cell;
    // The replaced label becomes the alternative, so that a second click reverts the first.
    if (tile.alternative && labels && `${labels}` !== `${tile.labels}`) tile.alternative = tile.labels;
    Object.assign(tile, { labels: labels ?? tile.labels, saved_labels: labels, isSkipped: !labels, isEdited: true });
    updateCell(cell);
  });
}

// With several labels per image, this toggles the class.
export function assignClass(targets, name) {
  if (!status.is_multilabel) return assignLabels(targets, () => [name]);
  const shouldRemove = targets.every(({ tile }) => tile.labels?.includes(name));
  return assignLabels(targets, ({ labels }) => {
    const others = (labels ?? []).filter((label) => label !== name);
    return shouldRemove ? others : [...others, name];
  });
}

export async function createAndAssignClass(targets, name) {
  const { class_name: className } = await postJson("edit", { type: "create_class", name });
  await refreshStatus();
  showStatus();
  fitGridToScreen();
  await assignClass(targets, className);
}

export async function confirmGrid() {
  await assignLabels(getUnconfirmedCells(), (tile) => tile.labels);
  // These views keep their images, except for those whose label has changed.
  const isKept = {
    similar: (tile) => !tile.isSkipped,
    skipped: (tile) => tile.isSkipped,
    labeled: (tile) => tile.saved_labels && (!query.class_name || tile.labels.includes(query.class_name)),
  }[query.view];
  if (!isKept) return loadGrid();
  const isLastPage = (query.offset ?? 0) + grid.tiles.length >= grid.total;
  await loadGrid(isLastPage ? { view: "next" } : { ...query, offset: (query.offset ?? 0) + grid.tiles.filter(isKept).length });
}

// For an edit that can change any suggestion or class name.
export async function editAndReload(edit) {
  await sendEdit(edit);
  await loadGrid(query.class_name ? { view: "next" } : query);
}

export async function undoEdit() {
  const { description } = await postJson("undo", { revision: status.revision });
  await refreshStatus();
  if (history.at(-1)?.description === description) {
    const previous = history.pop();
    showGrid(previous.query, previous.grid);
  } else {
    await loadGrid(query.class_name ? { view: "next" } : query);
  }
  announce(`Undone: ${description}`);
}

export async function toggleTraining() {
  await postJson(status.training?.state === "running" ? "stop-training" : "train");
  await refreshStatus();
}
