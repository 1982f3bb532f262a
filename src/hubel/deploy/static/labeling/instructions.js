// The sentence above each kind of grid.
import { formatCount } from "../components/dom.js";
import { status } from "./server.js";

const INSTRUCTIONS = {
  representative: () => (status.classes.length ? "Typical images. Give each its class, or skip it." : "Typical images. Select those of one class, and type its name below."),
  uncertain: () => "Uncertain images. Correct the wrong ones, then confirm.",
  random: () => "A random sample, which measures the accuracy. Check each one.",
  suggested: (total, name) => `${formatCount(total, "suggestion")} of “${name}”, most confident first.`,
  labeled: (total, name) => `${formatCount(total, "image")} labeled${name ? ` “${name}”` : ""}.`,
  similar: () => "The images that are most similar to the first.",
  skipped: (total) => `${formatCount(total, "skipped image")}, left out of training.`,
  review: (total) => `${formatCount(total, "label")} to check. Correct the wrong ones, then keep the rest.`,
};

export function formatInstruction({ kind, tiles, total, is_waiting: isWaiting }, query) {
  if (isWaiting && status.index_error) return `The images cannot be analyzed: ${status.index_error}`;
  if (isWaiting) return kind === "review" ? "Auditing the labels…" : "Analyzing the images…";
  if (tiles.length || !["next", "random", "review"].includes(query.view)) return INSTRUCTIONS[kind](total, query.class_name);
  if (kind === "review") return "The audit has no further findings.";
  return query.view === "random" ? "The random sample is complete." : "Every image is labeled or skipped. Review the labels, or train a model.";
}
