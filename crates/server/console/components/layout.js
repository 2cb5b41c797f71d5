import { html } from "../vendor/preact.js";

export const PageHeader = ({ title, subtitle, children }) =>
  html`<header class="page-header">
    <div>
      <h1>${title}</h1>
      ${subtitle && html`<p class="muted">${subtitle}</p>`}
    </div>
    <div class="actions">${children}</div>
  </header>`;

export const Card = ({ title, actions, children, class: extra = "" }) =>
  html`<section class="card ${extra}" aria-label=${title}>
    <header>
      <h2>${title}</h2>
      <div class="actions">${actions}</div>
    </header>
    ${children}
  </section>`;

export const Figures = ({ figures }) =>
  html`<dl class="figures">
    ${figures.filter(Boolean).map(
      ({ label, value, tone = "" }) => html`<div class="card padded">
        <dt>${label}</dt>
        <dd class="text ${tone}">${value}</dd>
      </div>`,
    )}
  </dl>`;

export const Tabs = ({ label, tabs }) =>
  html`<nav class="tabs" aria-label=${label}>
    ${tabs.map(({ href, title, current }) => html`<a href=${href} aria-current=${current && "page"}>${title}</a>`)}
  </nav>`;

/** Each column has a `title` and a `cell(item)`. It takes focus so that keys can scroll it. */
export const List = ({ label, columns, items, keyOf }) =>
  html`<div class="scroller" tabindex="0" role="group" aria-label=${label}>
    <table>
      <thead>
        <tr>
          ${columns.map((column) => html`<th scope="col" class=${column.class} aria-sort=${column.order}>${column.title}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${items.map(
          (item) => html`<tr key=${keyOf?.(item)}>
            ${columns.map((column) => html`<td class=${column.class}>${column.cell(item)}</td>`)}
          </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
