// The page of `hubel serve`: it passes files, typed text and the camera to the model.
import { fetchWithLogin } from "../components/api.js";
import { createElement, getElement } from "../components/dom.js";
import { showError } from "../components/messages.js";
import { startCamera } from "./camera.js";
import { listDroppedFiles, nameFiles } from "./files.js";
import { isImageModel, needsSaliency, predictFile, requestPrediction } from "./requests.js";
import { clearResults, showResults } from "./results.js";
import { clearAnswer, showFailure, showHint, showImage, showMedia, showPrediction } from "./stage.js";

const PREVIEW_SIZE = 1000;
const MAX_SHOWN_TEXT_BYTES = 100_000;

const model = await fetchWithLogin("model");
// The input on the stage: a file, the typed text or the camera.
let current = { controller: new AbortController() };

// Aborts the previous input's requests, so that a late response is never shown beside another input.
function replaceInput(properties) {
  current.controller.abort();
  current = { ...properties, controller: new AbortController() };
  showError("");
  return current.controller;
}

async function openFile({ name, file }) {
  const { signal } = replaceInput({ name, file });
  clearAnswer(name, "Predicting…");
  if (isImageModel(model)) showHint("");
  else if (!model.accepts_text) showMedia(file);
  try {
    if (model.accepts_text) {
      const text = await file.slice(0, MAX_SHOWN_TEXT_BYTES).text();
      signal.throwIfAborted();
      getElement("text").value = text;
    }
    const prediction = await predictFile(model, file, { previewSize: PREVIEW_SIZE, heat: needsSaliency(model), signal });
    if (prediction.preview) {
      const image = createElement("img", { src: prediction.preview.url });
      await image.decode();
      signal.throwIfAborted();
      showImage(image);
    }
    showPrediction(model, name, prediction, prediction.preview);
  } catch (error) {
    if (!signal.aborted) showFailure(name, error.message);
  }
}

function openFiles(inputs) {
  if (!inputs.length) return;
  clearResults();
  openFile(inputs[0]);
  if (inputs.length > 1) showResults(model, inputs, openFile);
}

async function predictText(text) {
  const { signal } = replaceInput({});
  clearResults();
  if (!text.trim()) return clearAnswer("", "No prediction yet");
  try {
    showPrediction(model, "", await requestPrediction(new Blob([text]), {}, signal));
  } catch (error) {
    if (!signal.aborted) showFailure("", error.message);
  }
}

function toggleCamera() {
  if (current.isCamera && !current.controller.signal.aborted) return current.controller.abort();
  clearResults();
  startCamera(model, replaceInput({ isCamera: true }));
}

async function handleDrop(event) {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.types.includes("Files")) {
    return showError("Drop a file. To use an image from another page, copy and paste it.");
  }
  try {
    const inputs = await listDroppedFiles(event.dataTransfer, model.file_suffixes);
    if (!inputs.length) showError(`The directory contains no ${model.input_noun} files.`);
    openFiles(inputs);
  } catch (error) {
    showError(`The directory cannot be read: ${error.message}`);
  }
}

getElement("summary").textContent = model.summary;
getElement("file").accept = [`${model.medium}/*`, ...model.file_suffixes].join(",");
if (!isImageModel(model)) {
  getElement("hint").textContent = `Drop ${model.input_noun} files here.`;
  getElement("hint").hidden = model.accepts_text;
  getElement("text").hidden = !model.accepts_text;
  getElement("choose").textContent = `Choose ${model.input_noun} files`;
  getElement("camera").hidden = true;
}
getElement("saliency-option").hidden = !model.has_heat_map;
getElement("main").hidden = false;

getElement("text").oninput = (event) => predictText(event.target.value);
getElement("choose").onclick = () => getElement("file").click();
getElement("file").onchange = (event) => {
  openFiles(nameFiles(event.target.files));
  event.target.value = "";
};
getElement("camera").onclick = toggleCamera;
getElement("show-saliency").onchange = () => {
  if (current.file) openFile(current);
  else getElement("overlay").hidden = true;
};
document.onpaste = (event) => openFiles(nameFiles(event.clipboardData.files));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = handleDrop;
