import { html } from "../html.js";
import { Hash } from "./changes.js";
import { Facts, Section, StatusLine, Time } from "./parts.js";

export function SourcePanel({ data: source, model }) {
  const { applied, attempted, problems, reverted } = source;
  const rows = [
    ["Repository", html`<code>${source.url}</code>`],
    ["Follows", Object.entries(source.ref).flat().join(" ") || "the default branch"],
    ["Paths", source.paths.join(", ")],
    ["Polls", source.suspend ? "never: it is suspended" : `every ${source.interval}`],
    ["Applied", applied ? html`<${Hash} commit=${applied} />` : "nothing yet"],
    ["Not applied", attempted && attempted.id !== applied?.id && html`<${Hash} commit=${attempted} />`],
    [
      "Manages",
      Object.entries(source.inventory)
        .map(([kind, number]) => `${number} × ${kind}`)
        .join(", "),
    ],
  ];
  const undone = ({ kind, name, fields, time }) => html`<div class="row">
    <span class="grow">${kind} ${name}: ${fields.join(", ") || "deleted"}</span>
    <span class="muted"><${Time} time=${time} now=${model.now} /></span>
  </div>`;
  return html`<${StatusLine} state=${source.verdict} message=${source.message} />
    <${Facts} rows=${rows} />
    ${
      problems.length > 0 &&
      html`<${Section} title="Problems">${problems.map((problem) => html`<p class="note warn">${problem}</p>`)}<//>`
    }
    ${reverted.length > 0 && html`<${Section} title="Hand edits undone">${reverted.map(undone)}<//>`}`;
}
