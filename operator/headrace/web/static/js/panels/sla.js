import { bound, measure, plural } from "../format.js";
import { html } from "../html.js";
import { linkTo } from "../route.js";
import { Breaches } from "./breach.js";
import { Badge, Facts, Few, JobLink, NodeRow, Row, Section, StatusLine, Time } from "./parts.js";

const reading = ({ spec, value, state }) => (value === null ? state : measure(spec.metric, value));

export function SlaRow({ sla }) {
  return html`<${Row} href=${linkTo("sla", sla.name)} icon="gauge" state=${sla.state} name=${sla.name}>
    ${sla.spec.metric} · ${reading(sla)}
  <//>`;
}

function Alert({ alert: { state, time, deliveries }, now }) {
  return html`<div class="row">
    <${Badge} state=${state} />
    <span class="grow muted">
      ${deliveries.map((each) => html`<span title=${each.error}>${each.connection}: ${each.state} </span>`)}
    </span>
    <span class="muted"><${Time} time=${time} now=${now} /></span>
  </div>`;
}

export function SlaPanel({ data: sla, model }) {
  const { spec, impact, alerts } = sla;
  const rows = [
    ["Measures", html`${spec.metric}${sla.job && html` of <${JobLink} job=${sla.job} />`}`],
    ["Value", reading(sla)],
    ["Should be", bound(spec)],
    ["Window", /Rat(e|io)$/.test(spec.metric) && spec.window],
    ["Tolerated for", spec.for !== "0s" && spec.for],
    ["Topology", spec.topology && html`<a href=${linkTo("topology", spec.topology)}>${spec.topology}</a>`],
    ["Notifies", spec.notify.map(({ connection }) => connection).join(", ")],
    ["Alert text", spec.alertText],
  ];
  return html`${
    sla.state === "Breached"
      ? html`<${Breaches} slas=${[sla]} model=${model} />`
      : html`<${StatusLine} state=${sla.state ?? "Pending"} message=${sla.message} />`
  }
    ${
      impact.length > 0 &&
      html`<${Section} title="Impact" aside=${plural(impact.length, "node")}>
      <${Few} items=${impact.map((id) => html`<${NodeRow} node=${model.byId.get(id)} />`)} />
    <//>`
    }
    <${Section} title="Agreement"><${Facts} rows=${rows} /><//>
    ${
      alerts.length > 0 &&
      html`<${Section} title="Alerts">
        ${alerts.toReversed().map((alert) => html`<${Alert} alert=${alert} now=${model.now} />`)}
      <//>`
    }`;
}
