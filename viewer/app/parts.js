// Small pieces that several pages use.
/** @import { RunStatus, SpanStatus } from "../api.js" */
/** @import { Failure } from "./fetching.js" */
import { html } from "./html.js";

/** @type {Record<RunStatus | SpanStatus, "good" | "busy" | "bad" | "stopped">} */
const TONES = {
  ok: "good",
  completed: "good",
  queued: "busy",
  running: "busy",
  error: "bad",
  failed: "bad",
  denied: "bad",
  iteration_limit: "stopped",
  budget_exhausted: "stopped",
  timed_out: "stopped",
  cancelled: "stopped",
  interrupted: "stopped",
};

/** @param {{ status: RunStatus | SpanStatus }} props */
export function Status({ status }) {
  return html`<span class="status ${TONES[status]}">${status.replace("_", " ")}</span>`;
}

/** What stands in for data that is on its way or failed to come. @param {{ failure?: Failure }} props */
export function Pending({ failure }) {
  if (!failure) return html`<p class="quiet padded" role="status">Loading…</p>`;
  return failure.status === 401 ? html`<${SignIn} />` : html`<${Problem} failure=${failure} />`;
}

/** @param {{ failure?: Failure }} props */
export function Problem({ failure }) {
  return failure && html`<p class="problem" role="alert">${failure.message}</p>`;
}

function SignIn() {
  const kept = [...new URLSearchParams(location.search)];
  return html`<form class="notice">
    <h1>This viewer needs its token</h1>
    <p>
      Open the link that <code>spanloom serve</code> printed, or enter the token. It is the value
      of <code>SPANLOOM_TOKEN</code>, or else the file <code>token</code> in the data folder.
    </p>
    ${kept.map(([name, value]) => html`<input type="hidden" name=${name} value=${value} />`)}
    <label>Token <input name="token" type="password" required /></label>
    <button>Open</button>
  </form>`;
}
