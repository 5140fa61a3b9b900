import { count, duration, exact, secondsBetween } from "../format.js";
import { StageGraph } from "../graph/stages.js";
import { html } from "../html.js";
import { Icon } from "../icons.js";
import { toneOf } from "../model.js";
import { jobId, linkTo } from "../route.js";
import { Breaches } from "./breach.js";
import { Changes } from "./changes.js";
import { RateChart, Windows } from "./chart.js";
import { Facts, JobLink, Section, StatusLine, Time } from "./parts.js";
import { SlaRow } from "./sla.js";

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const asWord = (text) => (/^[\w./=:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const settings = (values) => Object.entries(values).map(([name, value]) => [name, html`<code>${asText(value)}</code>`]);

// A ref is called once, when its element appears. By the next frame that has its place.
const bringIntoView = (element) => void requestAnimationFrame(() => element?.scrollIntoView({ block: "nearest" }));

function Totals({ records }) {
  return html`<div class="totals">
    ${["in", "out", "errors"].map(
      (name) => html`<div title="${exact(records[name])} over all runs">
        <strong class=${name === "errors" && records.errors ? "mark bad" : ""}>${count(records[name])}</strong>
        <span class="muted">${name === "errors" ? "in error" : `records ${name}`}</span>
      </div>`,
    )}
  </div>`;
}

/** The latest failed run, and the latest refused record. A present failure is in the status line already. */
function LastErrors({ job: { lastError, status }, now }) {
  const run = status.failures.length ? null : status.runs.find(({ phase }) => phase === "Failed");
  const note = (tone, title, time, message, event) => html`<div class="note ${tone}">
    <p class="line">
      <strong class="grow">${title}</strong>
      ${time && html`<span class="mark">${event} <${Time} time=${time} now=${now} /></span>`}
    </p>
    <p>${message}</p>
  </div>`;
  const notes = [
    ...status.failures.map(({ instance, reason, count: times, message, retryAt }) =>
      note("bad", `${reason} in instance ${instance}, ${times}× in a row`, retryAt, message, "retry"),
    ),
    run && note("bad", `Run ${run.id} failed`, run.finishedAt, run.message),
    lastError && note("warn", `${lastError.code} in ${lastError.stage}`, lastError.time, lastError.message),
  ].filter(Boolean);
  return notes.length > 0 && html`<${Section} title="Last error">${notes}<//>`;
}

function Runs({ runs, now, isTask }) {
  const row = ({ id, trigger, phase, version, startedAt, finishedAt, records, message }) => html`<tr
    key=${id}
    title=${[`${id}, started by ${trigger}`, message].filter(Boolean).join("\n")}
  >
    <td><span class="line mark ${toneOf(phase)}"><${Icon} name=${toneOf(phase)} />${phase}</span></td>
    <td><${Time} time=${startedAt} now=${now} /></td>
    <td>${duration(secondsBetween(startedAt, finishedAt ?? now))}</td>
    ${!isTask && html`<td>${version && `v${version}`}</td>`}
    ${!isTask && [records.in, records.out, records.errors].map((value) => html`<td class="number">${count(value)}</td>`)}
  </tr>`;
  return html`<table class="runs">
    <thead>
      <tr>
        ${["Run", "Started", "Took", ...(isTask ? [] : ["On"])].map((name) => html`<th>${name}</th>`)}
        ${!isTask && ["In", "Out", "Errors"].map((name) => html`<th class="number">${name}</th>`)}
      </tr>
    </thead>
    <tbody>${runs.map(row)}</tbody>
  </table>`;
}

function StageSettings({ stage: { name, type, description, inputs, config } }) {
  const lanes = inputs.map(({ stage, lane }) => (lane ? `${stage}.${lane}` : stage)).join(", ");
  return html`<article class="change settings" key=${name} ref=${bringIntoView}>
    <p><strong>${name}</strong> <span class="muted">${type}</span></p>
    ${description && html`<p>${description}</p>`}
    <${Facts} rows=${[["inputs", lanes], ...settings(config)]} />
  </article>`;
}

function About({ job: { spec, status, description, owner }, now }) {
  const { schedule, pipeline, task } = spec;
  const next = status.schedule?.nextTick;
  const rows = [
    ["Pipeline", pipeline && html`<a href=${linkTo("pipeline", pipeline.name)}>${pipeline.name}</a>`],
    ["Pinned to", pipeline?.version],
    ["Image", task && html`<code>${task.image}</code>`],
    ["Command", task?.command.length > 0 && html`<code>${task.command.map(asWord).join(" ")}</code>`],
    ["Timeout", spec.timeout],
    ["Does", description],
    ["Owner", owner],
    ["Schedule", schedule && html`<code>${schedule.cron}</code> ${schedule.timeZone}`],
    ["Next tick", next && html`<${Time} time=${next} now=${now} />`],
    ["After", spec.after.length && spec.after.map((job) => html`<${JobLink} job=${job} /> `)],
    ["Instances", `${status.instances} of ${spec.instances} running`],
    ["Guarantee", status.guarantee],
    [
      "Rollout",
      status.rollout &&
        [`v${status.rollout.version} ${status.rollout.state}`, status.rollout.cause].filter(Boolean).join(": "),
    ],
    ...settings(spec.parameters).map(([name, value]) => [`\${${name}}`, value]),
  ];
  return html`<${Facts} rows=${rows} />`;
}

export function JobPanel({ data: job, model, route }) {
  const { now } = model;
  const { causes = [], suffers = [], slas = [] } = model.byId.get(jobId(job.name)) ?? {};
  const stage = job.stages.find(({ name }) => name === route.stage);
  const failed = job.status.failures.map((failure) => failure.stage);
  const isTask = Boolean(job.spec.task);
  const changes =
    (job.changes.version || job.changes.others.length > 0) &&
    html`<${Section} title="Last change"><${Changes} changes=${job.changes} now=${now} /><//>`;
  const isSuspect = causes.length > 0 || toneOf(job.health) === "bad";
  return html`<${StatusLine} state=${job.health} message=${job.status.failures.length ? "" : job.message} />
    ${job.status.warnings.map((warning) => html`<p class="note warn">${warning}</p>`)}
    <${Breaches} slas=${suffers} model=${model} />
    ${isSuspect && html`<${LastErrors} job=${job} now=${now} />${changes}`}
    ${
      !isTask &&
      html`<${Totals} records=${job.status.records} />
      <${Section} title="Records a second" aside=${html`<${Windows} chart=${job.chart} />`}>
        <${RateChart} chart=${job.chart} />
      <//>`
    }
    ${
      job.stages.length > 0 &&
      html`<${Section} title="Stages" aside=${job.countedRun && `in → out, in run ${job.countedRun}`}>
      <${StageGraph} stages=${job.stages} selected=${route.stage} failed=${failed} />
      ${stage && html`<${StageSettings} stage=${stage} />`}
    <//>`
    }
    ${!isSuspect && html`<${LastErrors} job=${job} now=${now} />`}
    ${
      slas.length + causes.length > 0 &&
      html`<${Section} title="SLAs">${[...new Set([...causes, ...slas])].map((sla) => html`<${SlaRow} sla=${sla} />`)}<//>`
    }
    ${job.status.runs.length > 0 && html`<${Section} title="Recent runs"><${Runs} runs=${job.status.runs} now=${now} isTask=${isTask} /><//>`}
    ${!isSuspect && changes}
    <${Section} title="About"><${About} job=${job} now=${now} /><//>`;
}
