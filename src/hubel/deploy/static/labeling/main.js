// The page of `hubel label`: it connects the keys and the buttons to the actions.
import { getElement } from "../components/dom.js";
import { showError } from "../components/messages.js";
import * as actions from "./actions.js";
import { showClassDialog, showZoom } from "./dialogs.js";
import { cells, currentCell, getColumnCount, getSelectedCells, isPointerActive, moveFocus, selectCells } from "./grid.js";
import { CLASS_KEYS, showStatus } from "./panel.js";
import { getClassNames, refreshStatus, status } from "./server.js";

const BUSY_POLL_MILLISECONDS = 400;
const IDLE_POLL_MILLISECONDS = 3000;

const { enqueueAction } = actions;
const zoomDialog = getElement("zoom-dialog");

// Calls `handler` with the selected cells, or else with the focused one.
const applyToTargets = (handler) => (event) => {
  const selected = zoomDialog.open ? [] : getSelectedCells();
  // On its way to a button, the pointer crosses cells that the user does not mean.
  const isClick = event.type === "click" && event.detail > 0;
  const targets = selected.length || isClick || !currentCell ? selected : [currentCell];
  if (!targets.length) return showError("Select one or more images first.");
  handler(targets, !selected.length && !isPointerActive);
};

// Saves an edit of the targets. If it `isFinal`, the selection ends, and the keyboard focus moves on.
const editTargets = (edit, isFinal = true) => applyToTargets((targets, usesKeyboardFocus) => {
  enqueueAction(() => edit(targets)).then(updateZoom);
  if (isFinal) selectCells(targets, false);
  moveFocus(usesKeyboardFocus && isFinal ? 1 : 0);
});

const assignClass = (name) => editTargets((targets) => actions.assignClass(targets, name), !status.is_multilabel);
const skipTargets = editTargets((targets) => actions.assignLabels(targets, () => null));
const assignAlternative = editTargets((targets) => actions.assignLabels(targets.filter(({ tile }) => tile.alternative), (tile) => tile.alternative));
const showSimilar = applyToTargets(([{ tile }]) => {
  zoomDialog.close();
  enqueueAction(() => actions.openView({ view: "similar", image_index: tile.index }));
});
const toggleZoom = applyToTargets(([cell]) => {
  if (zoomDialog.open) return zoomDialog.close();
  cell.element.focus();
  showZoom(cell);
});
const typeClassName = applyToTargets((targets) => {
  zoomDialog.close();
  selectCells(targets, true);
  getElement("class-name").focus();
});
const undoEdit = () => enqueueAction(actions.undoEdit).then(updateZoom);
const toggleAll = () => selectCells(cells, getSelectedCells().length < cells.length);
const showHelp = () => getElement("help-dialog").showModal();

function updateZoom() {
  if (zoomDialog.open) showZoom(currentCell);
}

function confirmGrid() {
  if (getElement("confirm").disabled) return;
  // A double press must not confirm the next grid, which the user has not seen.
  const { grid } = actions;
  enqueueAction(() => actions.grid === grid && actions.confirmGrid());
}

const KEY_HANDLERS = {
  ArrowLeft: () => moveFocus(-1),
  ArrowRight: () => moveFocus(1),
  ArrowUp: () => moveFocus(-getColumnCount()),
  ArrowDown: () => moveFocus(getColumnCount()),
  Enter: confirmGrid,
  Escape: () => selectCells(cells, false),
  a: toggleAll,
  f: showSimilar,
  n: typeClassName,
  o: assignAlternative,
  s: skipTargets,
  u: undoEdit,
  z: toggleZoom,
  "?": showHelp,
};

function findKeyHandler({ key, code, target, ctrlKey, metaKey, altKey }) {
  if (target.matches("input:not([type=checkbox])")) return key === "Escape" && !target.closest("dialog") && (() => moveFocus(0));
  if (document.querySelector("dialog[open]:not(#zoom-dialog)") || altKey) return null;
  if (ctrlKey || metaKey) return key === "z" && undoEdit;
  // Outside the grid, these keys keep their usual meaning.
  if (["Enter", "Escape"].includes(key) && !target.matches("body, .tile")) return null;
  // On some keyboard layouts, a digit key needs Shift to produce its digit.
  const className = getClassNames()[CLASS_KEYS.indexOf(/^Digit(\d)$/.exec(code)?.[1] ?? key)];
  return className ? assignClass(className) : KEY_HANDLERS[key.length === 1 ? key.toLowerCase() : key];
}

document.onkeydown = (event) => {
  const handler = findKeyHandler(event);
  if (!handler) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) handler(event);
  updateZoom();
};

// Calls `handler` with the button that was clicked inside a container.
const delegateClick = (handler) => (event) => {
  const button = event.target.closest("button");
  if (button) handler(button, event);
};

getElement("views").onclick = delegateClick(({ dataset }) => enqueueAction(() => actions.openView({ view: dataset.view })));
getElement("class-buttons").onclick = delegateClick(({ value }, event) => assignClass(value)(event));
getElement("classes").onclick = delegateClick(({ value }) => showClassDialog(value));
getElement("class-form").onsubmit = (event) => {
  event.preventDefault();
  const [targets, name] = [getSelectedCells(), getElement("class-name").value];
  event.target.reset();
  enqueueAction(() => actions.createAndAssignClass(targets, name));
  selectCells(targets, false);
  if (targets.length) moveFocus(isPointerActive || status.is_multilabel ? 0 : 1);
};
getElement("confirm").onclick = confirmGrid;
getElement("skip").onclick = skipTargets;
getElement("undo").onclick = undoEdit;
getElement("zoom").onclick = toggleZoom;
getElement("similar").onclick = showSimilar;
getElement("select-all").onclick = toggleAll;
getElement("help").onclick = showHelp;
getElement("train").onclick = () => enqueueAction(actions.toggleTraining);
zoomDialog.onclose = () => document.activeElement === getElement("class-name") || moveFocus(0);
for (const name of ["is_multilabel", "saves_suggestions"]) {
  getElement(name).onchange = ({ target: { checked: value } }) => enqueueAction(() => actions.editAndReload({ type: "set_option", name, value }));
}

async function pollStatus() {
  for (let hasFailed = false; ;) {
    const isBusy = status.is_indexing || actions.grid.is_waiting || status.training?.state === "running";
    await new Promise((resolve) => setTimeout(resolve, isBusy ? BUSY_POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS));
    try {
      await refreshStatus();
      showStatus();
      if (hasFailed) showError("");
      hasFailed = false;
      if (actions.grid.is_waiting) await enqueueAction(() => actions.grid.is_waiting && actions.loadGrid());
    } catch (error) {
      hasFailed = true;
      showError(error.message);
    }
  }
}

getElement("main").hidden = false;
await enqueueAction(() => actions.openView({ view: status.pending_count ? "next" : "review" }));
pollStatus();
