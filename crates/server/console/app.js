// The frame around the pages. Everything is rendered through Preact, so data is only ever text.
import { html, render, useErrorBoundary, useLayoutEffect, useRef } from "./vendor/preact.js";
import { Icon } from "./components/icon.js";
import { Notice } from "./components/states.js";
import { ThemeButton } from "./components/theme-button.js";
import { Toasts } from "./components/toasts.js";
import { TokenPrompt } from "./components/token-prompt.js";
import { tokenRefused } from "./lib/api.js";
import { useStore } from "./lib/hooks.js";
import { link, route } from "./lib/route.js";
import { placePage } from "./lib/scroll.js";
import { KEEPS_NUMBERS_EXACT } from "./lib/values.js";
import { Dashboards } from "./pages/dashboards.js";
import { DeadLetters } from "./pages/dead-letters.js";
import { Overview } from "./pages/overview.js";
import { Tables } from "./pages/tables.js";
import { Workbench } from "./pages/workbench.js";

const PAGES = [
  { path: "overview", title: "Overview", Page: Overview },
  { path: "workbench", title: "Workbench", Page: Workbench },
  { path: "tables", title: "Tables", Page: Tables },
  { path: "dead-letters", title: "Dead letters", Page: DeadLetters },
  { path: "dashboards", title: "Dashboards", Page: Dashboards },
];

function Navigation({ current, onSkip }) {
  return html`<header class="sidebar">
    <button class="skip" onClick=${onSkip}>Skip to the page</button>
    <a class="brand" href=${link("overview")}><img src="icon.svg" alt="" />Frazil</a>
    <nav aria-label="Pages">
      ${PAGES.map(
        ({ path, title }) => html`<a href=${link(path)} aria-current=${path === current && "page"}>
          <${Icon} name=${path} />${title}
        </a>`,
      )}
    </nav>
    <${ThemeButton} />
  </header>`;
}

/** A fault in one page leaves the rest of the console working. */
function Guarded({ children }) {
  const [error, retry] = useErrorBoundary((fault) => reportError(fault));
  if (!error) return children;
  return html`<${Notice} tone="bad">
    <p>This page cannot be shown: ${error.message}</p>
    <button onClick=${retry}>Try again</button>
  <//>`;
}

function App() {
  const [section, ...parts] = useStore(route);
  const locked = useStore(tokenRefused);
  const { path, title, Page } = PAGES.find((page) => page.path === section) ?? PAGES[0];
  const main = useRef();
  useLayoutEffect(() => {
    document.title = `${parts[0] ?? title} · Frazil`;
    placePage();
  }, [title, parts[0]]);

  return html`
    <${Navigation} current=${path} onSkip=${() => main.current.focus()} />
    <main ref=${main} tabindex="-1">
      ${!KEEPS_NUMBERS_EXACT &&
      html`<${Notice} tone="warning">This browser rounds numbers past 15 digits. A current one shows them exactly.<//>`}
      ${locked ? html`<${TokenPrompt} />` : html`<${Guarded} key="${path}/${parts[0]}"><${Page} parts=${parts} /><//>`}
    </main>
    <${Toasts} />
  `;
}

render(html`<${App} />`, document.getElementById("app"));
