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

export const healthOf = ({ health }) => HEALTH[health] ?? { tone: "calm", title: health };

export function HealthBadge({ pipeline }) {
  const { tone, mark, title, meaning } = healthOf(pipeline);
  return html`<span class="badge ${tone}" title=${meaning}><span aria-hidden="true">${mark}</span>${title}</span>`;
}
