// Errors, which are always on screen, and announcements for screen readers.
import { createElement } from "./dom.js";

const errorText = createElement("p", { id: "error", role: "alert" });
const dismissButton = createElement("button", { ariaLabel: "Dismiss the error", onclick: () => showError("") }, "×");
const status = createElement("p", { id: "status", role: "status", className: "visually-hidden" });
document.body.append(createElement("div", { className: "toast" }, errorText, dismissButton), status);

// An empty `message` hides the error.
export function showError(message) {
  if (errorText.textContent !== message) errorText.textContent = message;
}

export function announce(message) {
  if (status.textContent !== message) status.textContent = message;
}
