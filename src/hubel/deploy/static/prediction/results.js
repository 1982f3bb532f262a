// The grid with one result for each of several files.
import { formatCount, getElement } from "../components/dom.js";
import { announce } from "../components/messages.js";
import { createTile } from "../components/tile.js";
import { isImageModel, predictFile } from "./requests.js";
import { getTaskView } from "./tasks.js";

const THUMBNAIL_SIZE = 256;
// Of a browser's six connections to a host, this leaves some for the selected file.
const CONCURRENT_REQUEST_COUNT = 4;

let controller = new AbortController();

export function clearResults() {
  controller.abort();
  getElement("results").hidden = true;
  getElement("tiles").replaceChildren();
}

// Predicts all `inputs`, and calls `onSelect` with an input when its tile is clicked.
export async function showResults(model, inputs, onSelect) {
  const { signal } = controller = new AbortController();
  const tiles = inputs.map(({ name }) => createTile(name));
  const markSelected = (selectedIndex) => tiles.forEach(({ element }, index) => { element.ariaPressed = index === selectedIndex; });
  tiles.forEach(({ element }, index) => {
    element.onclick = () => {
      markSelected(index);
      onSelect(inputs[index]);
      getElement("answer").scrollIntoView({ block: "nearest", behavior: "smooth" });
    };
    getElement("tiles").append(element);
  });
  markSelected(0);
  getElement("tiles").classList.toggle("without-images", !isImageModel(model));
  getElement("results").hidden = false;

  let [doneCount, failureCount] = [0, 0];
  const showCount = () => {
    const failures = failureCount ? `, ${failureCount} failed` : "";
    getElement("result-count").textContent = `Predicted ${doneCount - failureCount} of ${formatCount(inputs.length, "file")}${failures}`;
  };
  showCount();
  const queue = inputs.entries();
  await Promise.all(Array.from({ length: CONCURRENT_REQUEST_COUNT }, async () => {
    for (const [index, input] of queue) {
      const hasSucceeded = await fillTile(model, tiles[index], input, signal);
      if (signal.aborted) return;
      doneCount++;
      if (!hasSucceeded) failureCount++;
      showCount();
    }
  }));
  if (!signal.aborted) announce(getElement("result-count").textContent);
}

async function fillTile(model, { element, image, caption }, { name, file }, signal) {
  try {
    const prediction = await predictFile(model, file, { previewSize: THUMBNAIL_SIZE, signal });
    const view = getTaskView(model);
    const warning = prediction.unfamiliar ? "⚠ " : "";
    if (prediction.preview) image.src = prediction.preview.url;
    caption.textContent = `${warning}${view.formatAnswer(prediction)} · ${view.formatQualifier(prediction)}`;
    element.classList.toggle("warning", prediction.unfamiliar);
    element.title = `${name}: ${caption.textContent}${warning && ", out of distribution"}`;
    return true;
  } catch (error) {
    caption.textContent = error.message;
    element.classList.add("failed");
    element.title = `${name}: ${error.message}`;
    return false;
  }
}
