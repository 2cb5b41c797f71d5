import { html } from "../vendor/preact.js";

const PATHS = {
  overview: "M2 8h4v4H2zM14 3h4v4h-4zM14 13h4v4h-4zM6 10h4M14 5h-4v10h4",
  workbench: "M3 5l5 5-5 5M10 15h7",
  tables: "M3 4h14v12H3zM3 8h14M3 12h14M8 8v8",
  "dead-letters": "M2.5 4.5h15v11h-15zM2.5 5l7.5 6 7.5-6",
  dashboards: "M3 3v14h14M7 13V9M11 13V5M15 13v-3",
  theme: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14v14M10 7h6M10 10h7M10 13h6",
  edit: "M4 16l1-4 8-8 3 3-8 8zM11.5 5.5l3 3",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 20 20" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
