// Values as people read them.
/** @import { Usage } from "../api.js" */

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return "running";
  if (ms < 10) return `${Number(ms.toFixed(1))} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

/** @param {Usage} usage */
export function tokens({ input_tokens, output_tokens, unreported_calls }) {
  if (input_tokens === null && output_tokens === null)
    return unreported_calls ? "tokens unknown" : "no tokens";
  return (unreported_calls ? "at least " : "") + count((input_tokens ?? 0) + (output_tokens ?? 0), "token");
}

/** @param {string} timestamp */
export function moment(timestamp) {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** A helper keeps one colour everywhere. @param {number | undefined} helperNumber */
export function colour(helperNumber) {
  return helperNumber === undefined ? "var(--main)" : `oklch(0.66 0.14 ${(40 + helperNumber * 137.5) % 360})`;
}
