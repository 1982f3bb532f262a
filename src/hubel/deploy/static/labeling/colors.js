// The color of each class.
import { getClassNames } from "./server.js";

// Multiples of this angle keep the hues of neighboring classes far apart.
const GOLDEN_ANGLE_DEGREES = 137.5;

// Sets the custom properties that the style sheet mixes a color from. Without a class, it is gray.
export function setClassColor(element, className) {
  const index = getClassNames().indexOf(className);
  element.style.setProperty("--hue", 250 + GOLDEN_ANGLE_DEGREES * index);
  element.style.setProperty("--chroma", index < 0 ? 0 : 0.08);
  return element;
}
