// Reading the API, and reading it again while the answer can still change.
import { useEffect, useState } from "./vendor/hooks.js";

/** @typedef {{ status: number, message: string }} Failure */

const REFRESH_MS = 700;

/**
 * The latest answer stays in place when a later request fails.
 * @template T
 * @param {string} path
 * @param {(data: T) => boolean} isLive
 * @returns {{ data?: T, failure?: Failure }}
 */
export function useApi(path, isLive) {
  const [state, setState] = useState(/** @type {{ path?: string, data?: T, failure?: Failure }} */ ({}));
  useEffect(() => {
    const stop = new AbortController();
    let timer = 0;
    /** @type {T | undefined} */
    let data;
    const load = async () => {
      const started = performance.now();
      const answer = await get(path, stop.signal);
      if (stop.signal.aborted) return;
      data = answer.failure ? data : /** @type {T} */ (answer.data);
      setState({ path, data, failure: answer.failure });
      const again = answer.failure ? answer.failure.status >= 500 : data !== undefined && isLive(data);
      // A large trace is slow to load, and is asked for less often.
      if (again) timer = setTimeout(load, Math.max(REFRESH_MS, 4 * (performance.now() - started)));
    };
    load();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path]);
  return state.path === path ? state : {};
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<{ data?: unknown, failure?: Failure }>}
 */
async function get(path, signal) {
  try {
    const response = await fetch(`/api${path}`, { signal });
    const body = await response.json().catch(() => undefined);
    if (response.ok && body) return { data: body };
    const status = response.ok ? 502 : response.status;
    return { failure: { status, message: body?.error ?? `the server answered ${status}.` } };
  } catch {
    return { failure: { status: 503, message: "the server cannot be reached. Trying again…" } };
  }
}
