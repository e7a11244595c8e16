// A trace's steps as the rows of a tree that can be folded.
/** @import { HelperSummary, Step, Tree } from "../api.js" */

/**
 * @typedef {object} Row
 * @property {Step} step
 * @property {Row | undefined} parent
 * @property {number} depth
 * @property {boolean} hasChildren
 * @property {HelperSummary | undefined} helper The helper whose work it is.
 */

/** By span id, in the API's depth-first order. @param {Tree} tree */
export function buildRows(tree) {
  const helpers = new Map(tree.helpers.map((helper) => [helper.id, helper]));
  /** @type {Map<string, Row>} */
  const rows = new Map();
  for (const step of tree.spans) {
    const parent = rows.get(step.parent_span_id ?? "");
    if (parent) parent.hasChildren = true;
    const depth = parent ? parent.depth + 1 : 0;
    rows.set(step.span_id, {
      step,
      parent,
      depth,
      hasChildren: false,
      helper: helpers.get(step.helper ?? ""),
    });
  }
  return rows;
}

/** @param {Map<string, Row>} rows @param {Set<string>} folded */
export function visibleRows(rows, folded) {
  const visible = [];
  let hideBelow = Infinity;
  for (const row of rows.values()) {
    if (row.depth > hideBelow) continue;
    hideBelow = folded.has(row.step.span_id) ? row.depth : Infinity;
    visible.push(row);
  }
  return visible;
}

/** The ids of the rows above `row`. @param {Row | undefined} row */
export function ancestors(row) {
  const ids = new Set();
  for (let above = row?.parent; above; above = above.parent) ids.add(above.step.span_id);
  return ids;
}

/** @param {Row} row */
export function title({ step, helper }) {
  if (helper && step.kind === "agent") return `helper ${helper.number}`;
  return step.name.replace(/^(invoke_workflow|invoke_agent|execute_tool) /, "");
}

/** A helper's own row tells queued from running, and names the limit it hit. @param {Row} row */
export function status({ step, helper }) {
  return step.outcome ?? (helper && step.kind === "agent" ? helper.status : step.status);
}

/** Whose work the row is, and when. @param {Row} row */
export function whereabouts({ step, helper }) {
  const agent = helper ? `helper ${helper.number}` : "main";
  return step.iteration === null ? agent : `${agent}, iteration ${step.iteration}`;
}
