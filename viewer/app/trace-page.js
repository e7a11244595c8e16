// One trace: its totals, its call tree, and the selected step.
/** @import { Tree } from "../api.js" */
/** @import { Row } from "./rows.js" */
import { CallTree } from "./call-tree.js";
import { useApi } from "./fetching.js";
import { cost, count, duration, moment, tokens } from "./format.js";
import { html } from "./html.js";
import { Pending, Problem, Status } from "./parts.js";
import { navigate, stepUrl } from "./router.js";
import { buildRows } from "./rows.js";
import { StepPanel } from "./step-panel.js";
import { useMemo } from "./vendor/hooks.js";

/** @param {{ traceId: string, spanId: string | null }} props */
export function TracePage({ traceId, spanId }) {
  const isLive = /** @param {Tree} tree */ (tree) => tree.status === "running";
  const { data: tree, failure } = useApi(`/traces/${traceId}`, isLive);
  const rows = useMemo(() => tree && buildRows(tree), [tree]);
  const length = useMemo(() => tree && lengthMs(tree), [tree]);
  if (!tree || !rows) return html`<${Pending} failure=${failure} />`;

  document.title = `${tree.title} · Spanloom`;
  const selected = rows.get(spanId ?? "") ?? rows.values().next().value;
  /** @param {Row} row @param {boolean} replace */
  const select = (row, replace) => navigate(stepUrl(traceId, row.step.span_id), { replace });
  const facts = [
    moment(tree.started_at),
    duration(tree.duration_ms),
    count(tree.helper_count, "helper"),
    count(tree.span_count, "span"),
    tokens(tree.usage),
    cost(tree.usage),
  ].filter(Boolean);
  return html`<div class="trace">
    <header>
      <h1>${tree.title}</h1>
      <p class="quiet"><${Status} status=${tree.status} /> ${facts.join(" · ")} · <code>${tree.trace_id}</code></p>
      <${Problem} failure=${failure} />
    </header>
    <${CallTree} rows=${rows} length=${length} selected=${selected} select=${select} />
    ${selected && html`<${StepPanel} key=${selected.step.span_id} row=${selected} rows=${rows} />`}
  </div>`;
}

/** The time that the waterfall spans: up to now, while the trace runs. @param {Tree} tree */
function lengthMs(tree) {
  const least = tree.duration_ms ?? Date.now() - Date.parse(tree.started_at);
  return tree.spans.reduce((end, step) => Math.max(end, step.start_ms + (step.duration_ms ?? 0)), least) || 1;
}
