// The overview: one lane for each agent, showing what its time went on.
/** @import { Lane, Row, Window } from "./rows.js" */
import { agent, capitalised, colour, duration } from "../format.js";
import { html } from "../html.js";
import { here } from "../router.js";
import { Icon } from "../ui/icons.js";
import { Choices, Status } from "../ui/parts.js";
import { Windowed } from "../ui/windowed.js";
import { useMemo } from "../vendor/hooks.js";
import { place } from "./rows.js";

/** @typedef {{ use: keyof typeof USES, start: number, length: number | null, row: Row }} Segment */

const USES = {
  queued: "Queued",
  model: "Model",
  tool: "Tool",
  approval: "Approval",
  idle: "Waiting for helpers",
};
const WAITS = /^execute_tool (delegate_task|wait_helpers)$/;
/** Steps of one use that start within this share of the width are drawn as one. */
const GRAIN = 1 / 300;
/** So many lanes are seen at a glance, and need no filter. */
const FEW = 8;

/**
 * @param {object} props
 * @param {Lane[]} props.lanes
 * @param {Window} props.window
 * @param {Row | undefined} props.selected
 * @param {Set<string>} props.lit The steps of a blame chain.
 * @param {Set<number | null>} props.suspects The agents that have a warning.
 * @param {string | null} props.only The name of a filter.
 * @param {(row: Row, replace: boolean) => void} props.select
 * @param {(lane: Lane) => void} props.open
 */
export function Lanes({ lanes: all, window, selected, lit, suspects, only, select, open }) {
  /** @type {Record<string, Lane[]>} */
  const groups = {
    suspects: all.filter(({ number }) => suspects.has(number)),
    running: all.filter(({ helper }) => helper?.status === "running"),
  };
  const lanes = groups[only ?? ""] ?? all;
  const choices = Object.entries(groups)
    .filter(([name, group]) => name === only || (all.length > FEW && group.length > 0))
    .map(([name, group]) => [`${capitalised(name)} ${group.length}`, here({ lanes: name }), name === only]);
  const current = lanes.findIndex(({ number }) => number === selected?.helper);
  /** @param {Lane | undefined} lane @param {boolean} replace */
  const choose = (lane, replace) => lane?.rows[0] && select(lane.rows[0], replace);
  const row = /** @param {number} index */ (index) => {
    const lane = /** @type {Lane} */ (lanes[index]);
    const { number, helper } = lane;
    return html`<div key=${number} class="row" id="lane-${number}" role="option" aria-selected=${index === current}
      aria-posinset=${index + 1} aria-setsize=${lanes.length} onClick=${() => choose(lane, false)} onDblClick=${() => open(lane)}
      style=${{ "--depth": Math.max(0, lane.depth - Math.max(1, lanes[0]?.depth ?? 0)), "--colour": colour(number) }}>
      <div class="label" title=${helper?.task}>
        <span class="number">${number ? html`<span class="hidden">helper </span>${number}` : html`<${Icon} name="chat" />`}</span>
        <span class="line">${helper?.task ?? agent(null)}</span>
        ${helper && helper.status !== "completed" && html`<${Status} status=${helper.status} />`}
        ${suspects.has(number) && html`<span class="suspect"><${Icon} name="warning" /><span class="hidden">has a warning</span></span>`}
      </div>
      <${Track} lane=${lane} window=${window} lit=${lit} selected=${selected} select=${select} />
    </div>`;
  };
  return html`<section class="lanes" aria-labelledby="lanes-title">
    <div class="bar-head">
      <h2 id="lanes-title">Agents</h2>
      ${choices.length > 0 && html`<${Choices} label="Lanes shown" choices=${[[`All ${all.length}`, here({ lanes: null }), lanes === all], ...choices]} />`}
      <ul class="legend">${Object.entries(USES).map(([use, name]) => html`<li><i class="segment ${use}" />${name}</li>`)}</ul>
    </div>
    <${Axis} window=${window} />
    <${Windowed} role="listbox" aria-label="Agents" count=${lanes.length} rowHeight=${30} row=${row} current=${current}
      currentId="lane-${selected?.helper}" moveTo=${/** @param {number} index */ (index) => choose(lanes[index], true)}
      keys=${{ Enter: () => lanes[current] && open(lanes[current]) }} />
  </section>`;
}

/** @param {{ window: Window }} props */
function Axis({ window }) {
  const { from, to } = window;
  const power = 10 ** Math.floor(Math.log10((to - from) / 5));
  const step = power * ([1, 2, 5].find((it) => (to - from) / (it * power) <= 5) ?? 10);
  const ticks = Array.from({ length: 6 }, (_, index) => (Math.ceil(from / step) + index) * step);
  return html`<div class="row axis" aria-hidden="true"><div /><div class="track">
    ${ticks.filter((time) => time < to - step / 3).map((time) => html`<span style=${{ left: place(time, 0, window).left }}>${duration(time)}</span>`)}
  </div></div>`;
}

/** @param {{ lane: Lane, window: Window, lit: Set<string>, selected?: Row, select: (row: Row, replace: boolean) => void }} props */
function Track({ lane, window, lit, selected, select }) {
  const own = selected?.helper === lane.number ? selected : undefined;
  return useMemo(() => {
    const isKept = /** @param {Row} row */ (row) => lit.has(row.id) || row === own || row.status !== "ok";
    const draw = /** @param {Segment} _ */ ({ use, start, length, row }) => {
      const isStep = row.kind !== "agent";
      const states = [
        use,
        isStep && lit.has(row.id) && "lit",
        isStep && row === own && "chosen",
        isStep && ["error", "denied"].includes(row.status) && "faulty",
      ];
      /** @param {Event} event */
      const onClick = (event) => {
        event.stopPropagation();
        select(row, false);
      };
      return html`<i class="segment ${states.filter(Boolean).join(" ")}" style=${place(start, length, window)}
        title="${USES[use]}, ${duration(length)}${isStep && row.summary ? `: ${row.summary}` : ""}" onClick=${onClick} />`;
    };
    return html`<div class="track" aria-hidden="true">${segments(lane, (window.to - window.from) * GRAIN, isKept).map(draw)}</div>`;
  }, [lane, window, lit, own]);
}

/** Later ones are drawn on top. @param {Lane} lane @param {number} grain @param {(row: Row) => boolean} isKept */
function segments({ rows, number }, grain, isKept) {
  /** @type {Record<Segment["use"], Segment[]>} */
  const byUse = { idle: [], queued: [], model: [], tool: [], approval: [] };
  /** @param {Segment["use"]} use @param {Row} row @param {number} start @param {number | null} length */
  const add = (use, row, start, length) => {
    const last = byUse[use].at(-1);
    const isNear =
      last?.length != null && length !== null && start >= last.start && start + length - last.start < grain;
    if (last && isNear && !isKept(row) && !isKept(last.row)) last.length = start + (length ?? 0) - last.start;
    else byUse[use].push({ use, start, length, row });
  };
  rows.forEach((row, index) => {
    const { kind, start, duration } = row;
    if (kind === "model" || kind === "approval") add(kind, row, start, duration);
    else if (kind === "tool" && !WAITS.test(row.name)) add("tool", row, start, duration);
    // The agent's own line already shows that it waits.
    else if (kind === "tool" && isKept(row) && row.status !== "running") add("idle", row, start, duration);
    else if (kind === "request" || (kind === "agent" && number))
      add("idle", { ...row, kind: "agent" }, start, duration);
    // A helper waits for a slot before its first iteration, and an iteration for the model's turn.
    const next = rows[index + 1];
    const isQueued = (kind === "agent" && number) || kind === "iteration";
    const wait = next?.parent === row ? next.start - start : duration;
    if (isQueued && (wait === null || wait > grain)) add("queued", { ...row, kind: "agent" }, start, wait);
  });
  return Object.values(byUse).flat();
}
