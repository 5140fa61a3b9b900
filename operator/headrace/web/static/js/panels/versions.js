// The panels of the two kinds that have versions.
import { html } from "../html.js";
import { address, go, jobId, linkTo, linkWith } from "../route.js";
import { Diff, Version } from "./changes.js";
import { Facts, Few, Issues, Row, Section, StatusLine } from "./parts.js";

function History({ versions, now }) {
  const title = ({ version }) => html`<strong>Version ${version}</strong>`;
  return html`<${Section} title="Versions">
    ${versions.map(
      (each) => html`<${Version} key=${each.version} version=${each} now=${now} limit=${8} title=${title(each)} />`,
    )}
    ${!versions.length && html`<p class="muted">None is published.</p>`}
  <//>`;
}

function Comparison({ versions: [latest, ...earlier], comparison, against = "" }) {
  return html`<${Section} title="Compare">
    <label class="picker">
      <span>Version ${latest.version} against</span>
      <select value=${against} onChange=${(event) => go(linkWith({ against: event.target.value }))}>
        <option value="">…</option>
        ${earlier.map(({ version }) => html`<option value=${version}>version ${version}</option>`)}
      </select>
    </label>
    ${comparison && html`<${Diff} diff=${comparison} limit=${50} />`}
  <//>`;
}

export function PipelinePanel({ data: pipeline, model, route }) {
  const { health, versions, unpublished } = pipeline;
  const jobs = pipeline.jobs.map(({ name, version }) => {
    const state = model.byId.get(jobId(name))?.health;
    return html`<${Row} href=${linkTo("job", name)} state=${state} name=${name}>${version && `v${version}`}<//>`;
  });
  return html`<${StatusLine} state=${health.verdict} message=${health.message} />
    <${Issues} issues=${pipeline.issues} />
    <${Facts} rows=${[
      ["Does", pipeline.description],
      ["Owner", pipeline.owner],
    ]} />
    ${unpublished?.length > 0 && html`<${Section} title="Not published"><${Diff} diff=${unpublished} /><//>`}
    ${jobs.length > 0 && html`<${Section} title="Run by"><${Few} items=${jobs} /><//>`}
    ${versions.length > 2 && html`<${Comparison} ...${pipeline} against=${route.against} />`}
    <${History} versions=${versions} now=${model.now} />`;
}

export function TopologyPanel({ data: { name, state, health, issues, versions }, model, route }) {
  const only = address({ namespace: route.namespace, topology: name, kind: "topology", name });
  return html`<${StatusLine} state=${health.verdict} message=${health.message} />
    <${Issues} issues=${issues} />
    <${Facts} rows=${[
      ["State", state],
      ["Graph", route.topology !== name && html`<a href=${only}>Show only its Jobs</a>`],
    ]} />
    <${History} versions=${versions} now=${model.now} />`;
}
