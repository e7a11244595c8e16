// The address bar is the state: each page and selection has a URL, and Back works.
/** @import { ComponentChildren } from "preact" */
import { html } from "./html.js";
import { useLayoutEffect, useState } from "./vendor/hooks.js";

/** @param {string} url @param {{ replace?: boolean }} [options] */
export function navigate(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function useUrl() {
  const [href, setHref] = useState(location.href);
  useLayoutEffect(() => {
    const update = () => setHref(location.href);
    addEventListener("popstate", update);
    return () => removeEventListener("popstate", update);
  }, []);
  return new URL(href);
}

/** @param {string} traceId @param {string} spanId */
export function stepUrl(traceId, spanId) {
  return `/traces/${traceId}?span=${spanId}`;
}

/** @param {{ href: string, class?: string, children: ComponentChildren }} props */
export function Link(props) {
  /** @param {MouseEvent} event */
  const follow = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(props.href);
  };
  return html`<a ...${props} onClick=${follow} />`;
}
