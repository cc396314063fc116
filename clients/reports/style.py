"""The HTML report's style sheet, and the colour of each result."""

from skill_oracle.clients.reports.outline import Standing

_SHADES = {Standing.ACCEPT: "good", Standing.NO_FINDING: "good", Standing.REJECT: "bad", Standing.FINDINGS: "bad"}


def shade(standing: Standing) -> str:
    return _SHADES.get(standing, "unsure")


SHEET = """
:root { color-scheme: light dark; --line: #8885; }
.good { --hue: #1a7f3f; } .bad { --hue: #d12f2f; } .unsure { --hue: #a06800; } .level { --hue: #777; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 1.2rem auto; padding: 0 1rem; }
h1, h2, p, li, code { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.3; border-left: 8px solid var(--hue); padding-left: .7rem; margin: 0 0 .7rem; }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; } h1 + h2 { margin-top: 0; } h1 span { white-space: nowrap; }
h3 { font-size: 1rem; margin: 1.2rem 0 .4rem; }
h4 { font-size: .85rem; margin: .8rem 0 .2rem; } p, ul { margin: .4rem 0; }
code, pre, .diff { font: 13px/1.5 ui-monospace, monospace; }
.badge { background: var(--hue); color: #fff; border-radius: 4px; padding: .15rem .45rem; white-space: nowrap;
  font: 600 12px system-ui, sans-serif; }
.quiet { opacity: .75; font-size: 13px; } .scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid var(--line); padding: .25rem .6rem; text-align: left; }
th { vertical-align: bottom; } .trap, .cell { text-align: center; padding: .25rem .35rem; }
.cell small { display: block; opacity: .75; white-space: nowrap; } .figures td { white-space: nowrap; }
.trap span { writing-mode: vertical-rl; rotate: 180deg; font-weight: 400; white-space: nowrap; }
td.good, td.bad, td.unsure, tr.bad, tr.unsure { background: color-mix(in srgb, var(--hue) 24%, transparent); }
.path { min-width: 16rem; } .status { white-space: nowrap; }
svg { display: block; } svg text { font-size: 10px; text-anchor: middle; fill: currentColor; }
.axis { stroke: #888; } .range { stroke: var(--hue); stroke-width: 4; } circle { fill: var(--hue); }
details { border: 1px solid var(--line); border-radius: 6px; padding: .4rem .8rem; margin: .5rem 0; }
summary { cursor: pointer; } details td { padding-block: .1rem; }
.tree { list-style: none; margin: 0; padding: 0; } .tree .tree { padding-left: 1.2rem; }
.tree .tree > li::before { content: "\\2514\\2500  "; opacity: .6; }

.offence { border-left: 4px solid var(--hue); background: color-mix(in srgb, var(--hue) 10%, transparent);
  padding: .3rem .7rem; margin: .35rem 0; }
.offence code { font-size: 14px; font-weight: 700; } .offence p { margin: 0; font-size: 13px; }
.diff, .talk { width: 100%; border: 1px solid var(--line); }
.diff td { border: 0; padding: 0 .4rem; vertical-align: top; white-space: nowrap; width: 1%; }
.diff th { background: #8882; padding: .15rem .5rem; overflow-wrap: anywhere; }
.diff .number { text-align: right; opacity: .65; }
.diff .text { width: auto; white-space: pre-wrap; overflow-wrap: anywhere; }
.diff .added { background: #2b7fff1c; } .diff .removed .text { text-decoration: line-through; opacity: .65; }
.diff .badge { padding-block: 0; } .diff .badge:empty { display: none; } .diff .mark { text-align: right; }
.talk td { vertical-align: top; } .talk .who { width: 1%; white-space: nowrap; font-size: 12px; font-weight: 600; }
.talk pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }

.filters { display: flex; flex-wrap: wrap; gap: .35rem; margin-bottom: .8rem; font-size: 13px; }
.filters label { border: 1px solid var(--line); border-radius: 1rem; padding: .1rem .65rem; cursor: pointer; }
.filters input { position: absolute; opacity: 0; }
.filters label:has(:checked) { background: CanvasText; color: Canvas; }
.filters label:has(:focus-visible) { outline: 2px solid Highlight; }
.row { border: 0; border-left: 6px solid var(--hue); border-radius: 0; padding: 0; margin: 3px 0; }
.columns, .row > summary { display: grid; gap: 0 .7rem; padding: .4rem .6rem; align-items: center; font-size: 13px;
  grid-template-columns: 10.5rem minmax(0, 3fr) minmax(0, 4fr) minmax(0, 2.5fr) 5.5rem 8.5rem; }
.columns { margin-left: 6px; padding-block: 0; opacity: .75; }
.row > summary { background: color-mix(in srgb, var(--hue) 13%, transparent); overflow-wrap: anywhere; }
.result { white-space: nowrap; } .result::before { content: "\\25B8  "; }
.row[open] > summary .result::before { content: "\\25BE  "; }
.skill { font-size: 14px; } .why > * { display: block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.history i { display: inline-block; width: 15px; margin-right: 2px; border-radius: 3px; background: var(--hue);
  color: #fff; font: 11px/15px system-ui, sans-serif; text-align: center; }
.covered span { display: block; white-space: nowrap; }
pre.scroll { background: #8882; padding: .5rem .7rem; }
.opened { padding: .3rem .8rem 1rem; }
@media (max-width: 56rem) {
  .columns, .row > summary > :empty { display: none; }
  .row > summary { display: flex; flex-wrap: wrap; gap: .15rem .7rem; }
  .covered { display: flex; flex-wrap: wrap; gap: 0 .7rem; }
  .why { flex-basis: 100%; min-width: 0; } .history { margin-left: auto; }
}
@media (max-width: 36rem) {
  h1 { font-size: 1.2rem; } .opened, .opened details { padding-inline: .4rem; }
  .files thead, .files td:empty, .events tr > :nth-child(2), .events tr > :nth-child(3) { display: none; }
  .files tr, .files td, .talk td { display: block; min-width: 0; } .files td, .talk .who { border: 0; }
  .files tr { border-bottom: 1px solid var(--line); }
  .files [data-column]::before { content: attr(data-column) ": "; opacity: .75; }
  .diff { font-size: 12px; } .diff td { padding-inline: .2rem; }
  .diff .badge { display: inline-block; white-space: normal; font-size: 11px; padding-inline: .25rem; }
}
"""
