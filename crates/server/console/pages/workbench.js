import { html, useEffect, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { Editor } from "../components/editor.js";
import { Card, PageHeader } from "../components/layout.js";
import { Empty, Loaded, Notice } from "../components/states.js";
import { api } from "../lib/api.js";
import { counted, KINDS } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { identifier, previewQuery } from "../lib/sql.js";
import { createStore, persistentStore } from "../lib/store.js";
import { handedOver } from "../lib/workbench-link.js";
import { Result } from "./workbench-result.js";

// A script can hold a password, so the draft lasts no longer than the tab.
const draft = persistentStore("sessionStorage", "frazil.draft", "");
/** The catalog and namespace that the last USE chose. */
const scope = createStore({});
const RUN_KEYS = /Mac|iP/.test(navigator.platform) ? "⌘ Enter" : "Ctrl Enter";
const CANCELLED = "Cancelled. Statements that had already started may still take effect.";

function Names({ tables, editor }) {
  const [filter, setFilter] = useState("");
  const shown = tables.filter(({ name }) => name.toLowerCase().includes(filter.toLowerCase()));
  if (tables.length === 0) return html`<p class="muted padded">Tables appear here once a pipeline has made them.</p>`;
  return html`<div class="names">
    <input type="search" aria-label="Filter tables" placeholder="Filter" onInput=${(event) => setFilter(event.target.value)} />
    ${shown.length === 0 && html`<p class="muted">No table has that in its name.</p>`}
    ${shown.map(
      ({ name, kind, columns }) => html`<details key=${name}>
        <summary title="${name}: ${KINDS[kind]}">${name}</summary>
        <button class="quiet link" onClick=${() => editor.current.append(previewQuery(name))}>Write a query</button>
        ${columns.map(
          (column) => html`<button class="quiet" onClick=${() => editor.current.insert(identifier(column.name))}>
            <span>${column.name}</span><small title=${column.type}>${column.type}</small>
          </button>`,
        )}
      </details>`,
    )}
  </div>`;
}

function Outcome({ outcome: { id, request, results, error }, editor }) {
  const before = results.length > 0 && ` ${counted(results.length, "statement")} before it ran.`;
  // The server names the query behind a result. A SHOW can only be repeated if it is the whole script.
  const whole = results.length === 1 && !error ? { ...request, sql: request.sql.trim() } : null;
  return html`
    ${error &&
    html`<${Notice} tone="bad" isPinned>
      <p>${error.message}<span class="muted">${before}</span></p>
      ${error.line && html`<button onClick=${() => editor.current.goTo(error)}>Go to line ${error.line}</button>`}
    <//>`}
    ${results.map((result, index) => html`<${Result} key=${index} run=${id} result=${result} query=${result.query ?? whole} />`)}
  `;
}

function useRunner(editor, afterRun) {
  const running = useRef(null);
  const [state, setState] = useState({});
  useEffect(() => () => running.current?.abort(), []);

  async function run() {
    const sql = editor.current.script();
    if (running.current || !sql.trim()) return;
    const { signal } = (running.current = new AbortController());
    setState((last) => ({ ...last, busy: true }));
    const request = { sql, ...scope.get() };
    let outcome;
    try {
      const { results, catalog, namespace } = await api.sql(request, signal);
      scope.set({ catalog, namespace });
      outcome = { results };
    } catch (error) {
      outcome = { results: error.results ?? [], error: signal.aborted ? { message: CANCELLED } : error };
    }
    running.current = null;
    editor.current?.mark(outcome.error);
    setState((last) => ({ outcome: { ...outcome, request, id: (last.outcome?.id ?? 0) + 1 } }));
    afterRun();
  }

  return { ...state, run, cancel: () => running.current?.abort() };
}

export function Workbench() {
  const frame = useRef();
  const editor = useRef();
  const tables = useLoad(api.tables, []);
  const { outcome, busy, run, cancel } = useRunner(editor, tables.reload);

  useLayoutEffect(() => {
    editor.current = new Editor(frame.current, { text: draft.get(), onChange: draft.set, onRun: run });
    if (handedOver.get()) editor.current.append(handedOver.get());
    handedOver.set(null);
    return () => {
      editor.current.destroy();
      editor.current = null;
    };
  }, []);
  useEffect(() => editor.current?.setTables(tables.data ?? []), [JSON.stringify(tables.data)]);

  const inUse = [scope.get().catalog, scope.get().namespace].filter(Boolean).join(".");
  return html`
    <${PageHeader} title="Workbench" subtitle=${inUse && `Using ${inUse}`} />
    <div class="workbench">
      <div class="stack">
        <section class="card" aria-label="Editor">
          <div class="editor" ref=${frame}></div>
          <footer class="toolbar">
            <button class="primary" aria-busy=${busy} onClick=${run}>Run</button>
            ${busy && html`<button onClick=${cancel}>Cancel</button>`}
            <span class="muted"><kbd>${RUN_KEYS}</kbd> runs the selection, or everything</span>
          </footer>
        </section>
        ${outcome
          ? html`<${Outcome} outcome=${outcome} editor=${editor} />`
          : html`<${Empty} title="Results appear here">
              Try <code>SHOW PIPELINES</code>, or open a table in the list and let it write a query.
            <//>`}
      </div>
      <${Card} title="Tables">
        <${Loaded} state=${tables}>${(list) => html`<${Names} tables=${list} editor=${editor} />`}<//>
      <//>
    </div>
  `;
}
