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
export function tokens({ input_tokens, output_tokens, unreported_calls, estimated_tokens }) {
  const total = count((input_tokens ?? 0) + (output_tokens ?? 0) + (estimated_tokens ?? 0), "token");
  if (estimated_tokens) return `an estimated ${total}`;
  if (input_tokens === null && output_tokens === null)
    return unreported_calls ? "tokens unknown" : "no tokens";
  return unreported_calls ? `at least ${total}` : total;
}

/** Empty where no call was made. @param {Usage} usage */
export function cost({ cost_usd, unpriced_calls, estimated_tokens }) {
  if (cost_usd === null) return unpriced_calls ? "cost unknown" : "";
  const mark = unpriced_calls ? "at least " : estimated_tokens ? "about " : "";
  const digits = cost_usd < 1 ? { maximumSignificantDigits: 3 } : {};
  return mark + cost_usd.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** @param {string} timestamp */
export function moment(timestamp) {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** A helper keeps one colour everywhere. @param {number | undefined} helperNumber */
export function colour(helperNumber) {
  return helperNumber === undefined ? "var(--main)" : `oklch(0.66 0.14 ${(40 + helperNumber * 137.5) % 360})`;
}
