// Small pieces that several panels use.
import { relative, sentence } from "../format.js";
import { Component, html } from "../html.js";
import { Icon, systemIcon } from "../icons.js";
import { nameOf, toneOf } from "../model.js";
import { linkTo, linkToNode } from "../route.js";

export const Badge = ({ state }) => html`<span class="badge ${toneOf(state)}">${state}</span>`;
export const JobLink = ({ job, stage }) =>
  html`<a href=${linkTo("job", job, { stage })}>${job}${stage && html`<span class="muted"> › </span>${stage}`}</a>`;

export function Time({ time, now }) {
  return html`<time datetime=${time} title=${new Date(time).toLocaleString()}>${relative(time, now)}</time>`;
}

export function Section({ title, aside, children }) {
  return html`<section aria-label=${title}>
    <header><h3>${title}</h3>${aside && html`<span class="muted">${aside}</span>`}</header>
    ${children}
  </section>`;
}

/** Rows are [name, value]. Those without a value are left out. */
export function Facts({ rows }) {
  const given = rows.filter(([, value]) => value);
  return html`<dl class="facts">${given.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

export function StatusLine({ state, message }) {
  return html`<p class="status-line"><${Badge} state=${state} /><span>${sentence(message)}</span></p>`;
}

export function Row({ href, icon, state, name, children }) {
  return html`<a class="row" href=${href}>
    <span class="mark ${toneOf(state)}" title=${state}><${Icon} name=${icon ?? toneOf(state)} /></span>
    <span class="grow">${name}</span><span class="muted">${children}</span>
  </a>`;
}

export function NodeRow({ node }) {
  const { scheme, title, place } = nameOf(node.id);
  const icon = node.type === "System" ? systemIcon(scheme) : null;
  return html`<${Row} href=${linkToNode(node.id)} icon=${icon} state=${node.health} name=${title}>
    ${node.health ?? place}
  <//>`;
}

/** The first few, and the rest behind a fold. */
export class Few extends Component {
  render({ items, limit = 8 }, { isOpen }) {
    if (items.length <= limit + 1) return items;
    return html`${items.slice(0, limit)}
      <details class="more" onToggle=${(event) => this.setState({ isOpen: event.target.open })}>
        <summary>${items.length - limit} more</summary>
        ${isOpen && items.slice(limit)}
      </details>`;
  }
}

export function Issues({ issues }) {
  return issues.map(
    ({ severity, path, message }) =>
      html`<p class="note ${severity === "Error" ? "bad" : "warn"}">${path && html`<code>${path}</code> `}${message}</p>`,
  );
}
