import { html, useEffect, useState } from "../vendor/preact.js";
import { ActionButton, Dialog, Pager } from "../components/controls.js";
import { PageHeader, Tabs } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { toast } from "../components/toasts.js";
import { api } from "../lib/api.js";
import { count, counted, instant } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/route.js";

const PAGE_LETTERS = 25;
const REFRESH_MS = 5000;

const toneOfReplay = ({ replayed, remaining }) => (remaining === 0 ? "good" : replayed > 0 ? "warning" : "bad");

const None = ({ title }) =>
  html`<${Empty} title=${title}>
    A record that cannot become a row is kept here with its reason, and the rest of its batch lands.
  <//>`;

function Letter({ letter }) {
  const part = (title, text) =>
    html`<dt>${title}${letter.encoding === "base64" && " (base64)"}</dt>
      <dd><pre tabindex="0">${text ?? html`<span class="null">NULL</span>`}</pre></dd>`;
  return html`<article class="card padded letter">
    <h2>${letter.reason}</h2>
    <p class="muted">
      ${letter.topic} · partition ${letter.partition} · offset ${JSON.stringify(letter.offset)}
      ${letter.at_ms != null && ` · ${instant(letter.at_ms)} UTC`}
    </p>
    <dl class="facts">${letter.key != null && part("Key", letter.key)} ${part("Value", letter.value)}</dl>
    ${letter.truncated && html`<p class="warning text">Cut at 16 kB. <code>frazil dlq list</code> prints all of it, and a replay uses all of it.</p>`}
  </article>`;
}

function Letters({ pipeline, onChange }) {
  const [skip, setSkip] = useState(0);
  // The list as it was when the dialog opened. Letters that come later are not discarded.
  const [discarding, setDiscarding] = useState(null);
  const state = useLoad(() => api.deadLetters(pipeline, { skip, limit: PAGE_LETTERS }), [pipeline, skip], REFRESH_MS);
  // Someone else's replay or discard can take the page away.
  const isPastTheEnd = skip > 0 && skip >= state.data?.total;
  useEffect(() => {
    if (isPastTheEnd) setSkip(0);
  }, [isPastTheEnd]);

  function changed() {
    setSkip(0);
    state.reload();
    onChange();
  }
  async function discard() {
    toast((await api.discard(pipeline, discarding.shown)).message);
    changed();
  }

  function page({ dead_letters: letters, total, shown }) {
    if (total === 0) return html`<${None} title="${pipeline} has no dead letters" />`;
    return html`
      <div class="page-header">
        <p class="muted">Mend the pipeline's definition, then replay. Each record lands once; what still fails stays here.</p>
        <div class="actions">
          <button onClick=${() => setDiscarding({ total, shown })}>Discard all</button>
          <${ActionButton} class="primary" action=${() => api.replay(pipeline)} toneOf=${toneOfReplay} onDone=${changed}>Replay all<//>
        </div>
      </div>
      <${Pager} first=${skip} size=${PAGE_LETTERS} total=${total} onChange=${setSkip} />
      ${letters.map((letter) => html`<${Letter} key=${letter.id} letter=${letter} />`)}
    `;
  }

  return html`
    <${Loaded} state=${state}>${page}<//>
    ${discarding &&
    html`<${Dialog} title="Discard dead letters" submit="Discard" tone="danger" onSubmit=${discard} onClose=${() => setDiscarding(null)}>
      <p>This deletes ${counted(discarding.total, "dead letter")} of ${pipeline}. They cannot be replayed afterwards.</p>
    <//>`}
  `;
}

export function DeadLetters({ parts: [named] }) {
  const status = useLoad(api.status, [], REFRESH_MS);
  const pipelines = status.data?.pipelines ?? [];
  const shown = named ?? pipelines.find((pipeline) => pipeline.dead_letters > 0)?.name;
  // With the choice in the address, a later poll cannot swap the pipeline under the buttons.
  useEffect(() => {
    if (shown && !named) location.replace(link("dead-letters", shown));
  }, [shown, named]);

  function page() {
    if (!shown) return html`<${None} title="No dead letters" />`;
    const tabs = pipelines
      .filter(({ name, dead_letters: number }) => number > 0 || name === shown)
      .map(({ name, dead_letters: number }) => ({
        href: link("dead-letters", name),
        title: html`${name} <span class="badge ${number ? "warning" : "calm"}">${count(number)}</span>`,
        current: name === shown,
      }));
    return html`<${Tabs} label="Pipelines" tabs=${tabs} />`;
  }

  return html`<${PageHeader} title="Dead letters" /><${Loaded} state=${status}>${page}<//>
    ${named && html`<${Letters} key=${named} pipeline=${named} onChange=${status.reload} />`}`;
}
