// How each task's prediction is displayed. A task without an entry in `TASK_VIEWS` has `DEFAULT_VIEW`.
import { createBar } from "../components/bars.js";
import { formatPercent } from "../components/dom.js";

// `prediction` is a response of `/predict`, and `model` is the response of `/model`.
const DEFAULT_VIEW = {
  // The answer and its qualifier, in the heading, in a tile's caption and for screen readers.
  formatAnswer: (prediction) => prediction.label || "No label",
  formatQualifier: (prediction) => formatPercent(prediction.confidence),

  // Returns the `li` elements below the heading.
  createDetails({ top }, { classes }) {
    const getClassIndex = ({ label }) => classes.indexOf(label);
    // If every class has a bar, keep a fixed order, so that each bar is easy to follow over time.
    const hasAllClasses = top.length === classes.length && top.every((entry) => getClassIndex(entry) >= 0);
    const entries = hasAllClasses ? top.toSorted((first, second) => getClassIndex(first) - getClassIndex(second)) : top;
    return entries.map(({ label, confidence }) => createBar(label, confidence));
  },

  // Returns a box to draw, as [left, top, right, bottom] in pixels of the input, or null.
  getBox: () => null,
};

// For each value of `model.task`, the functions that replace those of `DEFAULT_VIEW`.
const TASK_VIEWS = {
  regression: {
    formatQualifier({ label, interval, confidence }) {
      if (!interval) return "no interval";
      const decimalCount = label?.match(/\.(\d+)/)?.[1].length ?? 0;
      const [low, high] = interval.map((bound) => bound.toFixed(decimalCount));
      return `${Math.round(100 * confidence)}% interval ${low} to ${high}`;
    },
  },
  anomaly: {
    formatQualifier: ({ score }) => `score ${score.toFixed(2)}`,
    // The threshold is at the middle of the bars.
    createDetails: ({ score, threshold }) => Object.entries({ score, threshold }).map(
      ([name, value]) => createBar(name, Math.min(value / threshold / 2, 1), value.toFixed(2)),
    ),
    getBox: ({ label, box }) => label === "anomalous" ? box : null,
  },
};

export const getTaskView = (model) => ({ ...DEFAULT_VIEW, ...TASK_VIEWS[model.task] });
