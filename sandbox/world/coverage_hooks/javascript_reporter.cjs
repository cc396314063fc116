// Runs inside a trial, before every Node program, and reports each place in the skill's code once in a process.
//
// It sets a breakpoint at each statement and call. V8's block coverage would not do: it counts the rest of a block as
// run when a statement in it throws or exits. Nor would conditional breakpoints, which are cheaper: at an exception V8
// evaluates every condition in the statement.
//
// The time to set a function's breakpoints grows with the cube of their number. So in a long block, the statements that
// run one after another get none, and are reported when a later one is reached. javascript_sequences.cjs finds them.
//
// A report has one of these forms, told apart by its text. Columns count bytes of UTF-8.
// - `@LINE.COLUMN,...` lists the places that were reached. Those that end in `r` are where a function ends.
//   Those that end in `s` had no breakpoint, and precede the statement that was reached at the one that ends in `w`.
// - `spawn` says that the call at this position is starting a program. There is one for each call on the stack.
// - `left` says that this position was on the stack at an exception or `process.exit`, so it may not have returned.
// - Any other report has a failure, and takes back this process's report of the same place. Its line is 0 if the
//   failure is that of an import, or of the whole file.
"use strict";

const { existsSync, readFileSync, realpathSync } = require("fs");
const { resolve } = require("path");
const { fileURLToPath } = require("url");

// This many places fit in the path of one report.
const BATCH = 200;
// V8 lists this many places at a time.
const PAGE = 1000;
const MANY_PLACES = 400;
// Each place and each exception costs time. Beyond these numbers the hook stops, and the code counts as not run.
const MOST_PLACES = 200000;
const MOST_BREAKPOINTS = 20000;
const MOST_EXCEPTIONS = 2000;
const MISSING = /Cannot find (?:module|package) '([^'\n]+)'(?: imported from (.+))?/;
const NOT_CALLED = /^(ReferenceError: .*|TypeError: .* is not a (function|constructor))/;

function install(settings) {
  const inSkill = (path) => settings.folders.some((one) => `${path}/`.startsWith(one)) || settings.sources.includes(path);
  const real = (path) => (existsSync(path) ? realpathSync.native(path) : path);
  // Installed programs, such as npm, are spared the debugger unless they are pointed at the skill.
  const main = process.argv[1] || "";
  const installed = main.startsWith("/usr/") || main.includes("/node_modules/");
  try {
    if (!installed || [".", ...process.argv.slice(1)].some((word) => inSkill(real(resolve(word))))) {
      new Reporter(settings.marks, (path) => !path.includes("/node_modules/") && inSkill(path));
    }
  } catch {
    // The script must go on as it would without the hook. Its code then counts as not run.
  }
}

// One of the skill's files, as V8 has loaded it.
class Script {
  constructor(path, source) {
    this.path = path;
    this.source = source;
    this.lines = [];
    let line = 1;
    let before = 0;
    let start = 0;
    const parts = source.split(/(\r\n|[\n\r\u2028\u2029])/);
    for (let index = 0; index < parts.length; index += 2) {
      const text = parts[index];
      const bytes = Buffer.byteLength(text);
      const ascii = bytes === text.length;
      this.lines.push({ text, line, start, before: index === 0 && text[0] === "\ufeff" ? -3 : before, ascii });
      start += text.length + parts[index + 1]?.length;
      // Unlike other tools, V8 also starts a new line at the two Unicode line separators.
      [line, before] = parts[index + 1] > "\r\n" ? [line, this.lines.at(-1).before + bytes + 3] : [line + 1, 0];
    }
  }

  offset({ lineNumber, columnNumber }) {
    return this.lines[lineNumber]?.start + columnNumber;
  }

  // Whether a name starts here that follows no dot, nor a comment that might hide one.
  isPlainName(location) {
    const pattern = /(?<!(?:\.|\*\/|\.\s*\/\/.*)\s*)[\w$]/y;
    pattern.lastIndex = this.offset(location);
    return pattern.test(this.source);
  }

  position({ lineNumber, columnNumber }) {
    const { text, line, before, ascii } = this.lines[lineNumber] || this.lines[0];
    return [line, Math.max(0, before + (ascii ? columnNumber : Buffer.byteLength(text.slice(0, columnNumber))))];
  }
}

class Reporter {
  constructor(marks, isSkills) {
    Object.assign(this, { marks, isSkills, exceptions: 0, pending: [] });
    this.scripts = new Map();
    this.places = new Map();
    this.internal = new Set();
    this.stops = new Map();
    this.reported = new Set();
    this.later = queueMicrotask;
    this.session = new (require("inspector").Session)();
    this.session.connect();
    this.listen("Debugger.scriptParsed", (event) => this.parsed(event));
    this.listen("Debugger.paused", (event) => this.paused(event));
    this.post("Debugger.enable");
    process.on("uncaughtExceptionMonitor", (error) => this.uncaught(String(error?.stack)));
  }

  listen(name, listener) {
    this.session.on(name, ({ params }) => {
      try {
        listener(params);
      } catch {
        // Node would print a warning.
      }
    });
  }

  // A session in the thread that it inspects answers at once.
  post(method, parameters) {
    let answer;
    this.session.post(method, parameters, (error, result) => (answer = result));
    return answer || {};
  }

  parsed({ url, scriptId }) {
    if (url.startsWith("node:")) this.internal.add(scriptId);
    const path = url.startsWith("file:") ? fileURLToPath(url) : url;
    if (!this.isSkills(path)) return;
    const source = this.post("Debugger.getScriptSource", { scriptId }).scriptSource;
    const bare = (text) => text.replace(/^\ufeff/, "");
    if (bare(source) !== bare(readFileSync(path, "utf8"))) {
      return this.report(path, [], "", "Node ran a transformed copy of it");
    }
    const script = new Script(path, source);
    const locations = this.locations({ scriptId, lineNumber: 0, columnNumber: 0 });
    if (locations.length > MOST_PLACES) {
      return this.report(path, [], "", `it has more than ${MOST_PLACES} statements and calls, too many to follow`);
    }
    script.sequences = sequencesOf(source, locations.map((one) => ({ ...one, offset: script.offset(one) })));
    script.skipped = new Set(script.sequences.flat().flatMap(({ skipped = [] }) => skipped.map(({ offset }) => offset)));
    const needsBreakpoint = (location) => !script.skipped.has(script.offset(location));
    const needed = locations.filter(needsBreakpoint);
    if (needed.length > MOST_BREAKPOINTS) {
      return this.report(path, [], "", `it needs more than ${MOST_BREAKPOINTS} breakpoints, too many to follow`);
    }
    const isLong = (start) => this.locations(start, true).filter(needsBreakpoint).length >= PAGE;
    if (needed.length >= PAGE && needed.some((start, index) => index % 50 === 0 && isLong(start))) {
      const cause = `a function or its top level has ${PAGE} statements and calls that branch or wait, too many to follow`;
      return this.report(path, [], "", cause);
    }
    if (!this.scripts.size) this.start();
    this.scripts.set(scriptId, script);
    for (const location of needed) {
      const ends = location.type === "return";
      if (ends && location !== locations.at(-1) && script.lines[location.lineNumber].text[location.columnNumber] !== "}") {
        continue;
      }
      const { breakpointId, actualLocation: actual } = this.post("Debugger.setBreakpoint", { location });
      const exact = actual?.lineNumber === location.lineNumber && actual.columnNumber === location.columnNumber;
      // Removal is slow in a long function, where most places are reached only once.
      this.places.set(breakpointId, { script, location, exact, hitsLeft: needed.length < MANY_PLACES ? 1 : 2 });
    }
  }

  locations(start, restrictToFunction = false) {
    const all = [];
    while (all.length <= MOST_PLACES) {
      const { locations = [] } = this.post("Debugger.getPossibleBreakpoints", { start, restrictToFunction });
      all.push(...locations);
      if (locations.length < PAGE) break;
      start = { ...start, lineNumber: all.at(-1).lineNumber, columnNumber: all.at(-1).columnNumber + 1 };
    }
    return all;
  }

  // Only a process that runs the skill's code needs this setup.
  start() {
    const { ChildProcess, spawnSync } = require("child_process");
    const stops = [[ChildProcess.prototype.spawn, "spawn"], [spawnSync, "spawn"], [process.exit, "left"]];
    for (const [stop, text] of stops) {
      // The inspector can name only what it can evaluate.
      globalThis.__stop = stop;
      const { objectId } = this.post("Runtime.evaluate", { expression: "__stop" }).result;
      this.stops.set(this.post("Debugger.setBreakpointOnFunctionCall", { objectId }).breakpointId, text);
    }
    delete globalThis.__stop;
    this.post("Debugger.setPauseOnExceptions", { state: "all" });
  }

  reached(breakpointId) {
    const place = this.places.get(breakpointId);
    const { script, location, exact } = place;
    if (--place.hitsLeft === 0) this.post("Debugger.removeBreakpoint", { breakpointId });
    const point = script.position(location).join(".") + (location.type === "return" ? "r" : "");
    if (!exact || !this.isNew(script.path, point)) return;
    if (location.type !== "return") this.passed(script, location, true);
    if (this.pendingPath !== script.path) this.flush();
    this.pendingPath = script.path;
    this.pending.push(point);
    if (location.type || this.pending.length >= BATCH) this.flush();
    else if (this.pending.length === 1) (0, this.later)(() => this.flush());
  }

  // Reports the places without a breakpoint that lead up to this location.
  passed(script, location, isBreakpoint) {
    const offset = script.offset(location);
    for (const sequence of script.sequences) {
      if (offset < sequence[0].start || offset >= sequence.at(-1).end) continue;
      const index = sequence.findIndex(({ start, end }) => start <= offset && offset < end);
      // V8 may give the code that ends a block the position of its last statement, even if that did not run.
      if (index < 0 || sequence[index].seen || !(isBreakpoint || sequence[index].skipped)) continue;
      sequence[index].seen = true;
      const points = sequence
        .slice(0, index)
        .flatMap(({ skipped }) => skipped.splice(0).map((place) => script.position(place).join(".")))
        .filter((point) => this.isNew(script.path, point));
      const witness = `@${script.position(location).join(".")}w`;
      do this.report(script.path, [], [witness, ...points.splice(0, BATCH).map((point) => `${point}s`)].join(","));
      while (points.length);
    }
  }

  reachedWithoutBreakpoint(script, location) {
    const point = script.position(location).join(".");
    if (script.skipped.has(script.offset(location)) && this.isNew(script.path, point)) {
      this.report(script.path, [], `@${point}`);
    }
  }

  flush() {
    if (this.pending.length) this.report(this.pendingPath, [], `@${this.pending.splice(0).join(",")}`);
  }

  paused({ reason, data, callFrames, hitBreakpoints = [] }) {
    if (this.places.has(hitBreakpoints[0])) return hitBreakpoints.forEach((id) => this.reached(id));
    this.flush();
    const frames = this.inScripts(callFrames);
    for (const [script, , location] of frames) this.passed(script, location, false);
    for (const [script, , location] of this.inScripts(callFrames.slice(1))) {
      // A caller that is at a property's name may be running a getter, and not the method.
      if (script.isPlainName(location)) this.reachedWithoutBreakpoint(script, location);
    }
    const texts = hitBreakpoints.map((id) => this.stops.get(id));
    if (reason === "exception" || reason === "promiseRejection") {
      if (++this.exceptions > MOST_EXCEPTIONS) return this.post("Debugger.disable");
      this.thrown(data?.description || "", callFrames);
      texts.push("left");
    }
    for (const [{ path }, position] of frames.reverse()) {
      if (texts.includes("spawn")) this.report(path, position, "spawn");
      else if (texts.includes("left") && this.isNew(path, position, "left")) this.report(path, position, "left");
    }
  }

  inScripts(frames) {
    return frames.flatMap(({ location }) => {
      const script = this.scripts.get(location.scriptId);
      return script ? [[script, script.position(location), location]] : [];
    });
  }

  thrown(description, callFrames) {
    this.missingImport(description);
    // A package that looks for an optional module is no failure of the skill's.
    const thrower = callFrames.find(({ location }) => !this.internal.has(location.scriptId));
    const name = MISSING.exec(description)?.[1];
    for (const [script, , location] of this.inScripts(thrower ? [thrower] : [])) {
      if (name) this.fail(script, location, name, `the module ${name} is missing`);
      else if (thrower === callFrames[0] && NOT_CALLED.test(description)) {
        this.fail(script, location, "", NOT_CALLED.exec(description)[0]);
      }
    }
  }

  // Node resolves an ES module's imports with none of that module's code on the stack.
  missingImport(description) {
    const [, name, importer] = MISSING.exec(description) || [];
    if (importer && this.isSkills(importer) && this.isNew(importer, name)) {
      this.report(importer, [], name, `the module ${name} is missing`);
    }
  }

  uncaught(stack) {
    this.missingImport(stack);
    const summary = /^\w*(Error|Exception)\b.*/m.exec(stack)?.[0] || "an exception was not caught";
    // The text is cut between words, so that any secret in it stays whole and can be redacted.
    const failure = summary.length > 200 ? `${summary.slice(0, 200).replace(/\S*$/, "")}...` : summary;
    for (const [, place, line, column] of stack.matchAll(/^ +at (?:.*?\(|async )?((?:file:)?\/.*):(\d+):(\d+)\)?$/gm)) {
      const path = place.startsWith("file:") ? fileURLToPath(place) : place;
      const script = [...this.scripts.values()].find((one) => one.path === path);
      if (script) return this.fail(script, { lineNumber: line - 1, columnNumber: column - 1 }, "", failure);
    }
  }

  fail(script, location, text, failure) {
    const [path, position] = [script.path, script.position(location)];
    if (!this.isNew(path, position, "failed")) return;
    // A failure takes back a report, which a place without a breakpoint may not have made yet.
    this.reachedWithoutBreakpoint(script, location);
    this.report(path, position, text, failure);
  }

  isNew(...key) {
    return this.reported.size < this.reported.add(key.join(" ")).size;
  }

  report(path, [line = "", column = ""], text, failure = "") {
    const escape = (field) => field.replace(/[%/:\0]/g, encodeURIComponent);
    existsSync(`${this.marks}${line}:${column}:::${[failure, text, path].map(escape).join(":")}`);
  }
}
