// The viewer's frame, and which page an address shows.
import { html } from "./html.js";
import { Link, useUrl } from "./router.js";
import { TraceList } from "./trace-list.js";
import { TracePage } from "./trace-page.js";
import { render } from "./vendor/preact.js";

function App() {
  const { pathname, searchParams } = useUrl();
  const traceId = pathname.match(/^\/traces\/([^/]+)/)?.[1];
  const page = traceId
    ? html`<${TracePage} key=${traceId} traceId=${traceId} spanId=${searchParams.get("span")} />`
    : html`<${TraceList} before=${searchParams.get("before")} />`;
  return html`
    <nav>
      <${Link} href="/" class="brand"><img src="/app/icon.svg" alt="" />Spanloom<//>
      <${Link} href="/">Traces<//>
    </nav>
    <main>${page}</main>
  `;
}

render(html`<${App} />`, document.body);
