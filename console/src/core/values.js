// The values of arguments and headers as one line of text, and back.

import { parseJson } from "./api.js";

/** What reads as JSON is that, and anything else is a string. @param {string} text @returns {unknown} */
export function parseValue(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

/** A string has quotes only where it needs them. @param {unknown} value */
export function showValue(value) {
  const isPlain = typeof value === "string" && /^.+$/.test(value) && parseValue(value) === value;
  return isPlain ? value : JSON.stringify(value);
}
