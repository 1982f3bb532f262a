// Requests to the server, and the form that asks for its token.
import { createElement } from "./dom.js";
import { showError } from "./messages.js";

let token = "";

// Returns the response, or throws an error with the server's reason and its `status`.
export async function sendRequest(path, { headers, ...options } = {}) {
  const authorization = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers: { ...headers, ...authorization } }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not respond. Check that it is still running.");
  });
  if (response.ok) return response;
  const { answers, detail } = await response.json().catch(() => ({}));
  const reason = answers?.[0].error ?? detail?.[0]?.msg ?? detail ?? `The server failed with status ${response.status}.`;
  throw Object.assign(new Error(reason), { status: response.status });
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

// Returns the JSON at `path`. If the server requires a token, it asks until it gets a valid one.
export async function fetchWithLogin(path) {
  const input = createElement("input", { id: "token", type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const label = createElement("label", {}, "This server requires a token ", input);
  const form = createElement("form", { className: "controls" }, label, createElement("button", {}, "Continue"));
  form.addEventListener("submit", (event) => event.preventDefault());
  for (;;) {
    try {
      const json = await fetchJson(path);
      form.remove();
      showError("");
      return json;
    } catch (error) {
      showError(error.status === 401 ? token && "The token is invalid." : error.message);
      if (error.status !== 401) throw error;
    }
    document.querySelector("header").after(form);
    input.select();
    await new Promise((resolve) => form.addEventListener("submit", resolve, { once: true }));
    token = input.value.trim();
  }
}
