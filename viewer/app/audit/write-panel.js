// One write: what it changed, on whose instruction, who has read it since, and whose each line now is.
/** @import { Author as Writer, Entry, Line, Reading, Story, Version } from "../../api.js" */
/** @import { Answer } from "../api.js" */
import { useApi } from "../api.js";
import { colour, moment, short } from "../format.js";
import { html } from "../html.js";
import { here, Link, stepUrl } from "../router.js";
import { Icon } from "../ui/icons.js";
import { Agent, Badge, Choices, Facts, Panel, Pending } from "../ui/parts.js";
import { Diff, LongText } from "../ui/text.js";
import { useState } from "../vendor/hooks.js";

const LINES = 500;
/** @type {Record<string, string>} */
const APPROVERS = {
  terminal: "by you, at the terminal",
  api: "by you",
  conversation: "by you, for the whole conversation",
  "--allow": "beforehand, by --allow",
  policy: "none was needed",
};

/** @param {{ author: Partial<Writer> }} props */
export function Author({ author: { trace_id, helper_number = null, holder, iteration } }) {
  return trace_id
    ? html`<${Agent} number=${helper_number} holder=${holder} iteration=${iteration} />`
    : "you";
}

/** What a list should say of a write, if anything. @param {{ entry: Entry }} props */
export function Standing({ entry: { state, undone_by, undoes } }) {
  if (state !== "applied") return html`<${Badge} tone="warning">${state}<//>`;
  if (undone_by) return html`<span class="tag">undone by ${undone_by}</span>`;
  return (
    undoes.length > 0 &&
    html`<span class="tag">undoes ${undoes.slice(0, 3).join(", ")}${undoes.length > 3 && "…"}</span>`
  );
}

/** @param {{ id: string, view: string | null }} props */
export function WritePanel({ id, view }) {
  /** @type {Answer<Entry & Story>} */
  const { data: entry, failure } = useApi(`/writes/${id}`);
  const closeTo = here({ write: null, view: null });
  if (!entry)
    return html`<${Panel} title="Write ${id}" closeTo=${closeTo}><${Pending} failure=${failure} /><//>`;
  const hasText = entry.kind === "file" || entry.kind === "note";
  const author = html`<${Author} author=${entry} />`;
  const showsLines = view === "lines" && hasText;
  return html`<${Panel} title="Write ${id}: ${entry.action} ${entry.target}" closeTo=${closeTo}>
    <${Facts} facts=${[
      ["By", entry.trace_id ? html`<${Link} href=${stepUrl(entry)}>${author}<//>` : author],
      ["With", html`<code>${entry.tool}</code>`],
      ["When", moment(entry.at)],
      ["Approval", APPROVERS[entry.approved_by ?? ""]],
      ["Workspace", entry.workspace],
    ]} />
    <div class="actions">
      ${hasText && html`<${Choices} label="View" choices=${[["This change", here({ view: null }), !showsLines], ["Line by line", here({ view: "lines" }), showsLines]]} />`}
      ${hasText && !entry.undone_by && html`<${Link} class="button" href=${here({ undo: `writes:${id}` })}><${Icon} name="undo" />Undo<//>`}
      <${Standing} entry=${entry} />
    </div>
    ${showsLines ? html`<${Lines} id=${id} />` : html`<${Change} entry=${entry} hasText=${hasText} />`}
  <//>`;
}

/** @param {{ entry: Entry & Story, hasText: boolean }} props */
function Change({ entry, hasText }) {
  const { instructions, readers, other_readers } = entry;
  const list = /** @param {Reading[]} readings */ (readings) => html`<ul class="links">
    ${readings
      .slice(0, 100)
      .map(
        (it) =>
          html`<li><${Link} href=${stepUrl(it)}><${Agent} number=${it.helper_number} holder=${it.holder} iteration=${it.iteration} />: ${it.tool}<//> <small>${moment(it.at)}, trace ${short(it.trace_id)}</small></li>`,
      )}
    ${readings.length > 100 && html`<li>And ${readings.length - 100} more.</li>`}
  </ul>`;
  return html`<div data-trace=${entry.trace_id ?? undefined} data-step=${entry.span_id}><${Diff} diff=${entry.diff ?? ""} /></div>
    ${instructions.length > 0 && html`<h3>On whose instruction</h3>`}
    ${instructions.map(
      ({ helper_number, text }) => html`<div class="message">
        <div class="heading"><b>${helper_number ? html`The task of <${Agent} number=${helper_number} />` : "Your message"}</b></div>
        <${LongText} text=${text} />
      </div>`,
    )}
    ${hasText && html`<h3>Read since by</h3>${readers.length ? list(readers) : html`<p class="quiet">No agent's read or search has shown it since.</p>`}`}
    ${other_readers.length > 0 && html`<h3>Later versions were read by</h3>${list(other_readers)}`}`;
}

/** @param {{ id: string }} props */
function Lines({ id }) {
  /** @type {Answer<Version>} */
  const { data, failure } = useApi(`/writes/${id}/lines`);
  const [most, setMost] = useState(LINES);
  if (!data) return html`<${Pending} failure=${failure} />`;
  const draw = /** @param {Line & Partial<Writer>} line @param {number} index */ (line, index) => {
    const isFirst = index === 0 || data.lines[index - 1]?.write !== line.write;
    const source = line.write
      ? html`<${Link} href=${here({ write: line.write, view: null })}>write ${line.write}<//> <small><${Author} author=${{ ...line, iteration: null }} />${line.in_doubt && ", or a later one"}</small>`
      : html`<small>outside edit</small>`;
    return html`<tr class=${isFirst ? "first" : undefined} style=${{ "--colour": line.trace_id ? colour(line.helper_number) : "var(--line)" }}>
      <th scope="row">${isFirst ? source : html`<span class="hidden">the same</span>`}</th>
      <td class="figure quiet">${line.line}</td>
      <td class="mono" data-trace=${line.trace_id ?? undefined} data-step=${line.span_id}>${line.text.slice(0, 2000)}</td>
    </tr>`;
  };
  return html`${!data.is_current && html`<p class="note">This is how write ${data.write} left it. It has been changed or deleted since.</p>`}
    <table class="lines" aria-label="Who wrote each line"><tbody>${data.lines.slice(0, most).map(draw)}</tbody></table>
    ${data.lines.length > most && html`<button class="more" onClick=${() => setMost(most + 4 * LINES)}>Show more lines</button>`}`;
}
