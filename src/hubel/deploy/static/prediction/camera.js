// Predicting the frames of the camera.
import { getElement } from "../components/dom.js";
import { showError } from "../components/messages.js";
import { needsSaliency, requestPrediction } from "./requests.js";
import { clearAnswer, showFailure, showInputElement, showPrediction } from "./stage.js";

// One frame is in transit while the server processes another.
const MAX_PENDING_FRAMES = 2;
const RETRY_DELAY_MILLISECONDS = 1000;

// Streams frames until `controller` is aborted.
export async function startCamera(model, controller) {
  const { signal } = controller;
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  const releaseCamera = () => video.srcObject?.getTracks().forEach((track) => track.stop());
  getElement("camera").textContent = "Turn off the camera";
  signal.onabort = () => {
    releaseCamera();
    getElement("camera").textContent = "Turn on the camera";
    getElement("frame-rate").textContent = "";
  };
  try {
    if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or over HTTPS.");
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", frameRate: 30 } });
    await video.play();
  } catch (error) {
    if (!signal.aborted) showError(`The camera cannot be used: ${error.message}`);
    controller.abort();
  }
  if (signal.aborted) return releaseCamera();
  const [track] = video.srcObject.getTracks();
  track.onended = () => controller.abort();
  clearAnswer("", "Predicting…");
  // Only the preview is mirrored. The model gets the unmirrored frames.
  showInputElement("image", track.getSettings().facingMode !== "environment");
  streamFrames(model, video, signal);
}

function streamFrames(model, video, signal) {
  const frame = document.createElement("canvas");
  const responseTimes = [];
  // Frames are numbered, so that a late response never replaces a newer one.
  let [pendingCount, lastSentIndex, lastShownIndex] = [0, 0, 0];
  video.requestVideoFrameCallback(async function handleFrame() {
    if (signal.aborted) return;
    video.requestVideoFrameCallback(handleFrame);
    drawCenterCrop(getElement("image"), video, model, 480);
    if (pendingCount === MAX_PENDING_FRAMES) return;
    pendingCount++;
    const index = ++lastSentIndex;
    drawCenterCrop(frame, video, model, 2 * Math.max(model.width, model.height));
    try {
      const prediction = await requestPrediction(encodeJpeg(frame), { heat: needsSaliency(model) });
      if (signal.aborted) return;
      if (index > lastShownIndex) showPrediction(model, "", prediction, frame);
      lastShownIndex = Math.max(lastShownIndex, index);
      responseTimes.push(performance.now());
      showFrameRate(responseTimes);
    } catch (error) {
      if (signal.aborted) return;
      showFailure("", error.message);
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));
    }
    pendingCount--;
  });
}

// Crops to the model's aspect ratio, so that resizing does not distort the frame.
function drawCenterCrop(canvas, video, model, maxSide) {
  const cropScale = Math.min(video.videoWidth / model.width, video.videoHeight / model.height);
  const [width, height] = [model.width * cropScale, model.height * cropScale];
  const scale = Math.min(maxSide / Math.max(width, height), 1);
  Object.assign(canvas, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(video, (video.videoWidth - width) / 2, (video.videoHeight - height) / 2, width, height, 0, 0, canvas.width, canvas.height);
}

// `toBlob` would wait until the browser is idle.
function encodeJpeg(canvas) {
  const bytes = atob(canvas.toDataURL("image/jpeg", 0.92).split(",")[1]);
  return Uint8Array.from(bytes, (character) => character.charCodeAt(0));
}

function showFrameRate(responseTimes) {
  responseTimes.splice(0, responseTimes.length - 60);
  if (responseTimes.length <= 5) return;
  const frameRate = (responseTimes.length - 1) * 1000 / (responseTimes.at(-1) - responseTimes[0]);
  getElement("frame-rate").textContent = `${frameRate.toFixed(0)} frames per second`;
}
