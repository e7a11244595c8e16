// The traces, newest first.
/** @import { TraceSummary } from "../api.js" */
import { useApi } from "./fetching.js";
import { duration, moment, tokens } from "./format.js";
import { html } from "./html.js";
import { Pending, Problem, Status } from "./parts.js";
import { Link } from "./router.js";

const PAGE = 50;

/** @param {{ before: string | null }} props */
export function TraceList({ before }) {
  // One more than a page is asked for, to learn whether there is another.
  const path = `/traces?limit=${PAGE + 1}${before ? `&before=${encodeURIComponent(before)}` : ""}`;
  const { data: traces, failure } = useApi(path, /** @param {TraceSummary[]} _ */ (_) => true);
  document.title = "Traces · Spanloom";
  if (!traces) return html`<${Pending} failure=${failure} />`;
  if (traces.length === 0) {
    return html`<section class="notice">
      <h1>No traces yet</h1>
      <p>Run <code>spanloom run "your question"</code> and its trace appears here as it works.</p>
    </section>`;
  }
  const oldest = traces.length > PAGE ? traces[PAGE - 1] : undefined;
  return html`<section class="list">
    <h1>Traces</h1>
    <${Problem} failure=${failure} />
    <table>
      <thead>
        <tr>
          <th>Request</th>
          <th>Status</th>
          <th class="optional">Started</th>
          <th class="number">Time</th>
          <th class="number optional">Helpers</th>
          <th class="number optional">Spans</th>
          <th class="number optional">Usage</th>
        </tr>
      </thead>
      <tbody>${traces.slice(0, PAGE).map(row)}</tbody>
    </table>
    ${oldest && html`<p><${Link} href="/?before=${oldest.trace_id}">Older traces<//></p>`}
  </section>`;
}

/** @param {TraceSummary} trace */
function row(trace) {
  return html`<tr key=${trace.trace_id}>
    <td class="request">
      <${Link} href="/traces/${trace.trace_id}">${trace.title || trace.trace_id}<//>
      <div class="quiet">${trace.trace_id.slice(0, 8)} · ${trace.workspace}</div>
    </td>
    <td><${Status} status=${trace.status} /></td>
    <td class="optional">${moment(trace.started_at)}</td>
    <td class="number">${duration(trace.duration_ms)}</td>
    <td class="number optional">${trace.helper_count.toLocaleString("en")}</td>
    <td class="number optional">${trace.span_count.toLocaleString("en")}</td>
    <td class="number optional">${tokens(trace.usage)}</td>
  </tr>`;
}
