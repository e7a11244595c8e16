// What one step was given and what it produced.
/** @import { ComponentChildren } from "preact" */
/** @import { StepDetail, StepMessage } from "../api.js" */
/** @import { Row } from "./rows.js" */
import { useApi } from "./fetching.js";
import { colour, cost, count, duration, tokens } from "./format.js";
import { html } from "./html.js";
import { Pending, Status } from "./parts.js";
import { Link, stepUrl } from "./router.js";
import { status, title, whereabouts } from "./rows.js";
import { useState } from "./vendor/hooks.js";

/** Characters shown before the reader asks for the rest. */
const PREVIEW = 20_000;

/** @param {{ row: Row, rows: Map<string, Row> }} props */
export function StepPanel({ row, rows }) {
  const { step, helper } = row;
  const isLive = /** @param {StepDetail} detail */ (detail) => detail.status === "running";
  const { data: detail, failure } = useApi(`/traces/${step.trace_id}/spans/${step.span_id}`, isLive);
  const isHelper = helper !== undefined && step.kind === "agent";
  const usage = isHelper ? helper.usage : step.usage;
  const facts = [
    isHelper ? count(helper.iterations, "iteration") : step.iteration !== null && whereabouts(row),
    step.duration_ms !== null && duration(step.duration_ms),
    usage && tokens(usage),
    usage && cost(usage),
  ];
  return html`<aside class="panel" aria-label="Step" tabindex="0" style=${{ "--colour": colour(helper?.number) }}>
    <h2>${title(row)}</h2>
    <p class="quiet"><${Status} status=${status(row)} /> ${facts.filter(Boolean).join(" · ")}</p>
    ${[step.error ?? [], step.warnings ?? []].flat().map((text) => html`<p class="problem">${text}</p>`)}
    ${detail ? html`<${Contents} detail=${detail} rows=${rows} />` : html`<${Pending} failure=${failure} />`}
  </aside>`;
}

/** @param {{ detail: StepDetail, rows: Map<string, Row> }} props */
function Contents({ detail, rows }) {
  const { input, output, call, tools, links, events } = detail;
  /** @param {string} spanId */
  const linkTo = (spanId) => {
    const row = spanId === detail.span_id ? undefined : rows.get(spanId);
    const where = row && row.step.iteration !== null ? ` (${whereabouts(row)})` : "";
    return row && html`<${Link} href=${stepUrl(detail.trace_id, spanId)}>from ${title(row)}${where}<//>`;
  };
  /** @param {StepMessage} message */
  const show = (message) => html`<${Message} message=${message} source=${linkTo(message.span_id)} />`;
  // What came after the model's previous reply is what is new to it.
  const firstNew = input.findLastIndex((message) => message.role === "assistant") + 1;
  const attributes = Object.entries({
    span_id: detail.span_id,
    name: detail.name,
    ...detail.usage,
    ...detail.attributes,
  });
  return html`
    ${call && html`<h3>Arguments</h3><div class="message"><${Text} code text=${call.malformed ?? call.arguments} /></div>`}
    ${output && html`<h3>Output</h3>${show(output)}`}
    ${input.length > 0 && html`<h3>Input</h3>`}
    ${firstNew > 0 && html`<${Fold} label=${count(firstNew, "earlier message")}>${input.slice(0, firstNew).map(show)}<//>`}
    ${input.slice(firstNew).map(show)}
    ${
      tools.length > 0 &&
      html`<${Fold} label="${count(tools.length, "tool")} offered"><${Text} code text=${JSON.stringify(tools, null, 2)} /><//>`
    }
    ${links.length > 0 && html`<h3>Results read</h3><ul>${links.map((link) => html`<li>${linkTo(link.span_id)}</li>`)}</ul>`}
    ${
      events.length > 0 &&
      html`<h3>Events</h3><ul>${events.map((event) => html`<li><code>${event.name}</code> ${Object.values(event.attributes).join(" ")}</li>`)}</ul>`
    }
    <${Fold} label="Attributes">
      <dl>${attributes.map(([name, value]) => html`<dt>${name}</dt><dd>${String(value ?? "unknown")}</dd>`)}</dl>
    <//>
  `;
}

/** @param {{ message: StepMessage, source: ComponentChildren }} props */
function Message({ message, source }) {
  return html`<article class="message">
    <header><b>${message.role}</b>${source}</header>
    ${message.reasoning && html`<div class="reasoning quiet"><b>Reasoning</b><${Text} text=${message.reasoning} /></div>`}
    ${message.text && html`<${Text} code=${message.role === "tool"} text=${message.text} />`}
    ${message.calls.map((call) => html`<${Text} code text="→ ${call.name} ${call.malformed ?? call.arguments}" />`)}
  </article>`;
}

/** @param {{ text: string, code?: boolean }} props */
function Text({ text, code }) {
  const [whole, setWhole] = useState(text.length <= PREVIEW);
  return html`<pre class=${code ? "code" : "prose"}>${whole ? text : text.slice(0, PREVIEW)}</pre>
    ${!whole && html`<button onClick=${() => setWhole(true)}>Show all ${count(text.length, "character")}</button>`}`;
}

/** Its contents are drawn only once it is open. @param {{ label: string, children: ComponentChildren }} props */
function Fold({ label, children }) {
  const [open, setOpen] = useState(false);
  return html`<details onToggle=${() => setOpen(true)}><summary>${label}</summary>${open && children}</details>`;
}
