import { html } from "../html.js";
import { jobId, linkTo } from "../route.js";
import { Breaches } from "./breach.js";
import { Few, JobLink, Row, Section } from "./parts.js";

const SystemLink = ({ id }) => html`<a href=${linkTo("system", id)} title=${id}>${id.split("://").pop()}</a>`;
const formula = (maker) => maker.formula && html`<code class="formula">${maker.formula}</code>`;

function Accesses({ title, accesses, model }) {
  const rows = accesses.map(({ job, stage, errors }) => {
    const how = stage ? `${errors ? "error records, " : ""}stage ${stage}` : stage === "" ? "task" : "declared";
    const state = model.byId.get(jobId(job))?.health;
    return html`<${Row} href=${linkTo("job", job, { stage })} state=${state} name=${job}>${how}<//>`;
  });
  return html`<${Section} title=${title}>
    ${rows.length ? html`<${Few} items=${rows} />` : html`<p class="muted">No Job here.</p>`}
  <//>`;
}

function Column({ name, type, mask, optional, missing, sources = [], madeBy = [], opaque = [], usedBy }) {
  const step = (word, each) => html`<dt>${word}</dt><dd>${each}</dd>`;
  const list = (items) =>
    html`<${Few} limit=${4} items=${items.map((each) => html`<span class="item">${each}</span> `)} />`;
  const from = sources.map(
    ({ system, column }) => html`<${SystemLink} id=${system} /><span class="muted"> › </span><code>${column}</code>`,
  );
  return html`<div class="column" data-column=${name}>
    <p class="line">
      <code class="name">${name}</code><span class="grow muted">${type}${optional && " (if present)"}</span>
      ${mask && html`<span class="badge small flow">${mask}</span>`}
      ${missing && html`<span class="badge small bad">not written</span>`}
    </p>
    <dl class="facts">
      ${from.length > 0 && step("from", list(from))}
      ${madeBy.map((each) => step("made in", html`<${JobLink} ...${each} /> ${formula(each)}`))}
      ${opaque.map((each) => step("out of", html`<${JobLink} ...${each} />`))}
      ${usedBy.length > 0 && step("used by", list(usedBy.map((each) => html`<${JobLink} ...${each} />`)))}
    </dl>
  </div>`;
}

export function SystemPanel({ data: system, model }) {
  const { columns, othersFrom, isOpen } = system;
  const links = othersFrom.map((id, index) => html`${index > 0 && ", "}<${SystemLink} id=${id} />`);
  const others = othersFrom.length
    ? html`Any other passes through from ${links}.`
    : "It may have columns that no stage names.";
  return html`<p class="muted"><code>${system.id}</code></p>
    ${system.description && html`<p>${system.description}</p>`}
    <${Breaches} slas=${model.byId.get(system.id)?.suffers ?? []} model=${model} />
    <${Accesses} title="Written by" accesses=${system.writers} model=${model} />
    <${Accesses} title="Read by" accesses=${system.readers} model=${model} />
    <${Section} title="Column lineage">
      ${columns.map((column) => html`<${Column} key=${column.name} ...${column} />`)}
      ${isOpen && html`<p class="muted">${others}</p>`}
    <//>`;
}
