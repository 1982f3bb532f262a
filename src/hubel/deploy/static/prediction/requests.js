// Requests to `/predict`.
import { fetchJson } from "../components/api.js";
import { getElement } from "../components/dom.js";

const MAX_BAR_COUNT = 10;

export const isImageModel = (model) => model.medium === "image";
export const needsSaliency = (model) => model.has_heat_map && getElement("show-saliency").checked;

export function requestPrediction(body, parameters = {}, signal = null) {
  const query = new URLSearchParams({ top: MAX_BAR_COUNT, ...parameters });
  return fetchJson(`predict?${query}`, { method: "POST", body, signal });
}

// The server gets the original file and returns the preview, because it decodes formats that a browser cannot.
export async function predictFile(model, file, { previewSize, heat = false, signal }) {
  // `fetch` reports both of these failures as network errors.
  if (file.size > model.max_body_bytes) {
    throw new Error(`the file exceeds the limit of ${model.max_body_bytes >> 20} MB`);
  }
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("the file was moved, or its permissions do not allow reading it");
  });
  return requestPrediction(body, { heat, preview: isImageModel(model) ? previewSize : 0 }, signal);
}
