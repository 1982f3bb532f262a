// The server's status, and the requests that depend on it.
import { fetchJson, fetchWithLogin, sendRequest } from "../components/api.js";

// The latest response of `/status`.
export let status = await fetchWithLogin("status");

// The image indices on this page are valid only for the dataset that it was loaded with.
const headers = { "Dataset-Id": status.dataset_id };
let [lastRequestIndex, lastResponseIndex] = [0, 0];

export async function refreshStatus() {
  const index = ++lastRequestIndex;
  const response = await fetchJson("status");
  if (index > lastResponseIndex) [status, lastResponseIndex] = [response, index];
}

export const fetchGrid = (query) => fetchJson(`grid?${new URLSearchParams(query)}`, { headers });

export function postJson(path, value = {}) {
  const options = { method: "POST", body: JSON.stringify(value) };
  return fetchJson(path, { ...options, headers: { ...headers, "Content-Type": "application/json" } });
}

// An `img` element cannot send the token, so it gets the bytes through an object URL.
export async function loadImage(element, index, size, signal) {
  const response = await sendRequest(`images/${index}?size=${size}`, { headers, signal });
  const blob = await response.blob();
  element.onload = () => URL.revokeObjectURL(element.src);
  element.src = URL.createObjectURL(blob);
}

export const getClassNames = () => status.classes.map(([name]) => name);
