import { html } from "../vendor/preact.js";

// Each state has its own word and mark as well as its colour.
const HEALTH = {
  flowing: { tone: "good", mark: "▸", title: "Flowing", meaning: "Records arrive and are committed." },
  idle: { tone: "calm", mark: "○", title: "Idle", meaning: "There is nothing to read." },
  stuck: { tone: "warning", mark: "▲", title: "Stuck", meaning: "Records wait and nothing is committed." },
  failing: { tone: "bad", mark: "✕", title: "Failing", meaning: "The last run ended in an error." },
  stopped: { tone: "calm", mark: "■", title: "Stopped", meaning: "It reads nothing until it is started." },
  unknown: { tone: "calm", mark: "?", title: "Unknown", meaning: "The server does not answer." },
  unattended: { tone: "warning", mark: "?", title: "Unattended", meaning: "Nothing runs this pipeline." },
};

// Those of tables and assertions.
const STATES = {
  ...HEALTH,
  copying: { tone: "info", mark: "▸", title: "Copying", meaning: "The database's rows are not all copied yet." },
  passing: { tone: "good", mark: "✓", title: "Passing", meaning: "Its query gave no rows." },
  violated: { tone: "bad", mark: "✕", title: "Failing", meaning: "Its query gave rows." },
  broken: { tone: "bad", mark: "?", title: "Cannot be checked", meaning: "Its query ended in an error." },
  unchecked: { tone: "calm", mark: "○", title: "Not checked yet", meaning: "Its query has not run." },
};

export const healthOf = ({ health }) => STATES[health] ?? { tone: "calm", title: health };

export function Badge({ of: health }) {
  const { tone, mark, title, meaning } = healthOf({ health });
  return html`<span class="badge ${tone}" title=${meaning}><span aria-hidden="true">${mark}</span>${title}</span>`;
}

export const HealthBadge = ({ pipeline }) =>
  html`<${Badge} of=${pipeline.health} />${pipeline.tables.some((table) => table.copying) && html` <${Badge} of="copying" />`}`;
