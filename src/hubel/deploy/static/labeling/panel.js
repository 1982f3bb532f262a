// The parts of the page that show the server's status: progress, classes, estimate and training.
import { createBar } from "../components/bars.js";
import { createElement, formatCount, formatPercent, getElement } from "../components/dom.js";
import { announce } from "../components/messages.js";
import { setClassColor } from "./colors.js";
import { getClassNames, status } from "./server.js";

export const CLASS_KEYS = "1234567890";

let shownClassNames = null;
let shownTrainingState = status.training?.state;

export function showStatus() {
  getElement("summary").textContent = status.dataset_name;
  getElement("table-path").textContent = `Labels: ${status.table_path}`;
  getElement("undo").disabled = !status.undo_description;
  getElement("undo").title = status.undo_description ?? "";
  for (const name of ["is_multilabel", "saves_suggestions"]) getElement(name).checked = status[name];
  getElement("suggestion-option").hidden = status.is_multilabel;
  showProgress();
  showClasses();
  showEstimate(status.estimate);
  showTraining(status.training);
}

function showProgress() {
  const total = status.image_count;
  const createCountBar = (name, count) => createBar(name, count / total, `${count.toLocaleString("en")} of ${total.toLocaleString("en")}`);
  const bars = [createCountBar("Labeled", status.labeled_count)];
  if (status.is_indexing) bars.push(createCountBar("Analyzed", status.processed_count));
  getElement("progress").replaceChildren(...bars);
  const counts = [[status.skipped_count, "skipped image"], [status.unreadable_count, "unreadable file"]];
  const notes = counts.filter(([count]) => count).map(([count, noun]) => formatCount(count, noun));
  getElement("index-note").textContent = status.index_error ?? notes.join(", ");
  getElement("index-note").classList.toggle("failed", Boolean(status.index_error));
}

function showClasses() {
  const names = getClassNames();
  // Replacing a button would take the focus from it.
  if (JSON.stringify(names) !== shownClassNames) {
    shownClassNames = JSON.stringify(names);
    const createButton = (name, ...children) => setClassColor(createElement("button", { value: name }, ...children), name);
    const createKey = (index) => CLASS_KEYS[index] && createElement("kbd", {}, CLASS_KEYS[index]);
    getElement("class-buttons").replaceChildren(...names.map((name, index) => createButton(name, createKey(index), name)));
    getElement("classes").replaceChildren(...names.map((name) => createButton(name, createElement("span", {}, name), createElement("span"))));
    getElement("class-names").replaceChildren(...names.map((name) => createElement("option", { value: name })));
  }
  status.classes.forEach(([, count], index) => {
    getElement("classes").children[index].lastChild.textContent = `${count.toLocaleString("en")} ›`;
  });
}

function showEstimate(estimate) {
  getElement("accuracy").textContent = estimate && formatPercent(estimate.accuracy, 0);
  getElement("trend").textContent = "";
  getElement("estimate-note").textContent = "Unknown until you have labeled a random sample.";
  if (!estimate) return;
  const [low, high] = estimate.interval.map((bound) => formatPercent(bound, 0));
  getElement("estimate-note").textContent = `${low} to ${high} (95% interval), on ${estimate.count} random images that are held out.`;
  const verdict = estimate.more_labels_help ? "More labels still help" : "More labels help little";
  getElement("trend").textContent = `${verdict}: with half of them, ${formatPercent(estimate.changed_fraction, 0)} of the suggestions would differ.`;
}

function showTraining(training) {
  const { state, message, fraction, directory } = training ?? {};
  const note = state === "finished" ? `${message}\nSaved to ${directory}` : message;
  getElement("train").textContent = state === "running" ? "Stop training" : "Train";
  getElement("train").disabled = !status.labeled_count && state !== "running";
  getElement("training-note").textContent = note;
  getElement("training-note").classList.toggle("failed", state === "failed");
  Object.assign(getElement("report"), { href: status.report_url, hidden: state !== "finished" });
  const progress = getElement("training-progress");
  progress.hidden = state !== "running";
  if (fraction) progress.value = fraction;
  else progress.removeAttribute("value");
  if (state && state !== shownTrainingState) announce(`Training: ${state}. ${note}`);
  shownTrainingState = state;
}
