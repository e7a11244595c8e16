// The call tree with its waterfall. Rows have one height, and only those near the view exist.
/** @import { Row } from "./rows.js" */
import { colour, duration } from "./format.js";
import { html } from "./html.js";
import { Status } from "./parts.js";
import { ancestors, status, title, visibleRows } from "./rows.js";
import { useLayoutEffect, useMemo, useRef, useState } from "./vendor/hooks.js";

const ROW_HEIGHT = 26;
const SPARE_ROWS = 20;

/**
 * @param {object} props
 * @param {Map<string, Row>} props.rows
 * @param {number} props.length Milliseconds across the waterfall.
 * @param {Row} props.selected
 * @param {(row: Row, replace: boolean) => void} props.select
 */
export function CallTree({ rows, length, selected, select }) {
  const [folded, setFolded] = useState(/** @type {Set<string>} */ (new Set()));
  const [topRow, setTopRow] = useState(0);
  const scroller = useRef(/** @type {HTMLElement | null} */ (null));
  const visible = useMemo(() => visibleRows(rows, folded), [rows, folded]);
  const position = useMemo(() => visible.indexOf(selected), [visible, selected]);
  const selectedId = selected.step.span_id;

  // A step that is chosen by a link or by Back may be folded away or out of view.
  useLayoutEffect(() => {
    const above = ancestors(selected);
    if (position < 0) setFolded(new Set([...folded].filter((id) => !above.has(id))));
    else if (scroller.current) reveal(scroller.current, position);
  }, [selectedId, position < 0]);

  /** @param {Set<string>} next */
  const fold = (next) => {
    const cover = rows.get([...ancestors(selected)].findLast((id) => next.has(id)));
    if (cover) select(cover, true);
    setFolded(next);
  };
  /** @param {Row} row */
  const toggle = ({ step }) => {
    const next = new Set(folded);
    if (!next.delete(step.span_id)) next.add(step.span_id);
    fold(next);
  };
  const foldHelpers = () => fold(new Set([...rows.values()].flatMap(({ helper }) => helper?.id ?? [])));

  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => {
    const isOpen = selected.hasChildren && !folded.has(selectedId);
    /** @param {Row | undefined} row */
    const go = (row) => row && select(row, true);
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowDown: () => go(visible[position + 1]),
      ArrowUp: () => go(visible[position - 1]),
      ArrowLeft: () => (isOpen ? toggle(selected) : go(selected.parent)),
      ArrowRight: () => (isOpen ? go(visible[position + 1]) : selected.hasChildren && toggle(selected)),
      Home: () => go(visible[0]),
      End: () => go(visible.at(-1)),
    };
    const action = event.altKey || event.metaKey ? undefined : actions[event.key];
    if (action) event.preventDefault();
    action?.();
  };

  const first = Math.max(0, topRow - SPARE_ROWS);
  const drawn = visible.slice(first, topRow + Math.ceil(screen.height / ROW_HEIGHT) + SPARE_ROWS);
  const onScroll = () => setTopRow(Math.floor((scroller.current?.scrollTop ?? 0) / ROW_HEIGHT));
  return html`<section class="call-tree">
    <div class="row axis">
      <div class="label">
        <button onClick=${foldHelpers}>Fold helpers</button>
        <button onClick=${() => fold(new Set())}>Unfold all</button>
      </div>
      <div class="track">${[0, 0.5, 1].map((part) => html`<span>${duration(length * part)}</span>`)}</div>
    </div>
    <div class="scroller" role="tree" aria-label="Call tree" aria-activedescendant="step-${selectedId}"
      tabindex="0" ref=${scroller} onScroll=${onScroll} onKeyDown=${onKeyDown}>
      <div style=${{ height: `${visible.length * ROW_HEIGHT}px`, paddingTop: `${first * ROW_HEIGHT}px` }}>
        ${drawn.map(
          (row) => html`<${TreeRow} key=${row.step.span_id} row=${row} length=${length}
            isSelected=${row === selected} isFolded=${folded.has(row.step.span_id)}
            select=${() => select(row, false)} toggle=${() => toggle(row)} />`,
        )}
      </div>
    </div>
  </section>`;
}

/**
 * @param {{ row: Row, length: number, isSelected: boolean, isFolded: boolean, select: () => void,
 *   toggle: () => void }} props
 */
function TreeRow({ row, length, isSelected, isFolded, select, toggle }) {
  const { step } = row;
  const bar = {
    left: `${(100 * step.start_ms) / length}%`,
    width: `${(100 * (step.duration_ms ?? length - step.start_ms)) / length}%`,
  };
  /** @param {MouseEvent} event */
  const onToggle = (event) => {
    event.stopPropagation();
    toggle();
  };
  return html`<div class="row ${step.kind}" id="step-${step.span_id}" role="treeitem" aria-level=${row.depth + 1}
    aria-selected=${isSelected} aria-expanded=${row.hasChildren ? !isFolded : undefined} onClick=${select}
    style=${{ height: `${ROW_HEIGHT}px`, "--depth": row.depth, "--colour": colour(row.helper?.number) }}>
    <div class="label">
      <span class="twist" aria-hidden="true" onClick=${row.hasChildren ? onToggle : undefined} />
      <span class="name">${title(row)}</span>
      ${step.status !== "ok" && html`<${Status} status=${status(row)} />`}
      ${step.warnings && html`<span class="status stopped">warning</span>`}
      <span class="summary quiet">${step.summary}</span>
    </div>
    <div class="track"><span class="bar ${step.status}" style=${bar} /></div>
    <div class="time quiet">${step.duration_ms !== null && duration(step.duration_ms)}</div>
  </div>`;
}

/** Scrolls just far enough to show a row. @param {HTMLElement} scroller @param {number} position */
function reveal(scroller, position) {
  const top = position * ROW_HEIGHT;
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight));
}
