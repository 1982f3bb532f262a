// The current input and its prediction. They are replaced together, so they always belong together.
import { getElement } from "../components/dom.js";
import { announce } from "../components/messages.js";
import { getTaskView } from "./tasks.js";

const OOD_WARNING = "Out of distribution: this input is unlike the training data, so the prediction is unreliable.";

// Shows only `name` and a heading, such as "Predicting…", in place of the previous answer.
export function clearAnswer(name, heading, errorMessage = "") {
  getElement("input-name").textContent = name;
  getElement("label").textContent = heading;
  getElement("confidence").textContent = "";
  Object.assign(getElement("notice"), { textContent: errorMessage, className: errorMessage && "failed" });
  getElement("bars").replaceChildren();
  getElement("overlay").hidden = true;
}

export function showFailure(name, message) {
  clearAnswer(name, "No prediction", message);
  announce(`No prediction for ${name || "this input"}: ${message}`);
}

// An input without a `name` is live, so only a change of its answer is announced.
export function showPrediction(model, name, prediction, inputSize) {
  const view = getTaskView(model);
  const [answer, qualifier] = [view.formatAnswer(prediction), view.formatQualifier(prediction)];
  const warning = prediction.unfamiliar ? OOD_WARNING : "";
  clearAnswer(name, answer);
  getElement("confidence").textContent = qualifier;
  getElement("notice").textContent = warning;
  getElement("bars").replaceChildren(...view.createDetails(prediction, model));
  drawOverlay(prediction.heat, view.getBox(prediction), inputSize);
  announce(`${name ? `${name}: ${answer}, ${qualifier}` : answer}. ${warning}`);
}

// Shows one of the elements `hint`, `image` and `player`.
export function showInputElement(id, isMirrored = false) {
  for (const otherId of ["hint", "image", "player"]) getElement(otherId).hidden = otherId !== id;
  getElement("preview").classList.toggle("mirrored", isMirrored);
}

export function showHint(text) {
  getElement("hint").textContent = text;
  showInputElement("hint");
}

export function showImage(image) {
  const { naturalWidth: width, naturalHeight: height } = image;
  Object.assign(getElement("image"), { width, height }).getContext("2d").drawImage(image, 0, 0);
  showInputElement("image");
}

// Shows a player, or the file name if the browser cannot play `file`.
export function showMedia(file) {
  const player = getElement("player");
  URL.revokeObjectURL(player.src);
  Object.assign(player, { src: URL.createObjectURL(file), onerror: () => showHint(file.name) });
  showInputElement("player");
}

function drawOverlay(saliencyRows, box, inputSize) {
  const canvas = getElement("overlay");
  const { width, height, hidden } = getElement("image");
  canvas.hidden = hidden || !(saliencyRows || box);
  if (canvas.hidden) return;
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  if (saliencyRows) context.drawImage(renderSaliency(saliencyRows), 0, 0, width, height);
  if (box) {
    const [left, top, right, bottom] = box.map((coordinate) => coordinate * width / inputSize.width);
    Object.assign(context, { strokeStyle: "cyan", lineWidth: Math.max(width, height) / 200 });
    context.strokeRect(left, top, right - left, bottom - top);
  }
}

function renderSaliency(rows) {
  const pixels = new ImageData(rows[0].length, rows.length);
  rows.flat().forEach((value, index) => {
    pixels.data.set([Math.min(3 * value, 255), value * value / 255, 0, 90 + value / 5], 4 * index);
  });
  const canvas = new OffscreenCanvas(pixels.width, pixels.height);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
