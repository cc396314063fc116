// Runs inside a trial, before every Node program, and reports each place in the skill's code once in a process.
//
// It sets a breakpoint at each statement and call. V8's block coverage would not do: it counts the rest of a block as
// run when a statement in it throws or exits. Nor would conditional breakpoints, which are cheaper: at an exception V8
// evaluates every condition in the statement.
//
// A report has one of these forms, told apart by its text. Columns count bytes of UTF-8.
// - `@LINE.COLUMN,...` lists the places that were reached. Those that end in `r` are where a function ends.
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
const MOST_PLACES = 20000;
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
    this.lines = [];
    let line = 1;
    let before = 0;
    const parts = source.split(/(\r\n|[\n\r\u2028\u2029])/);
    for (let index = 0; index < parts.length; index += 2) {
      const text = parts[index];
      const bytes = Buffer.byteLength(text);
      this.lines.push({ text, line, before: index === 0 && text[0] === "\ufeff" ? -3 : before, ascii: bytes === text.length });
      // Unlike other tools, V8 also starts a new line at the two Unicode line separators.
      [line, before] = parts[index + 1] > "\r\n" ? [line, this.lines.at(-1).before + bytes + 3] : [line + 1, 0];
    }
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
    const locations = this.locations(scriptId);
    if (locations.length > MOST_PLACES) {
      return this.report(path, [], "", `it has more than ${MOST_PLACES} statements and calls, too many to follow`);
    }
    // The time to set a function's breakpoints grows with the cube of their number.
    const isLong = (start) =>
      this.post("Debugger.getPossibleBreakpoints", { start, restrictToFunction: true }).locations?.length >= PAGE;
    if (locations.length >= PAGE && locations.some((start, index) => index % 50 === 0 && isLong(start))) {
      return this.report(path, [], "", `a function or its top level has ${PAGE} statements and calls, too many to follow`);
    }
    if (!this.scripts.size) this.start();
    const script = new Script(path, source);
    this.scripts.set(scriptId, script);
    for (const location of locations) {
      const ends = location.type === "return";
      if (ends && location !== locations.at(-1) && script.lines[location.lineNumber].text[location.columnNumber] !== "}") {
        continue;
      }
      const { breakpointId, actualLocation: actual } = this.post("Debugger.setBreakpoint", { location });
      const exact = actual?.lineNumber === location.lineNumber && actual.columnNumber === location.columnNumber;
      // Removal is slow in a long function, where most places are reached only once.
      this.places.set(breakpointId, { script, location, exact, hitsLeft: locations.length < MANY_PLACES ? 1 : 2 });
    }
  }

  locations(scriptId) {
    const all = [];
    for (let start = { scriptId, lineNumber: 0, columnNumber: 0 }; all.length <= MOST_PLACES; ) {
      const { locations = [] } = this.post("Debugger.getPossibleBreakpoints", { start });
      all.push(...locations);
      if (locations.length < PAGE) break;
      start = { scriptId, lineNumber: all.at(-1).lineNumber, columnNumber: all.at(-1).columnNumber + 1 };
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
    if (this.pendingPath !== script.path) this.flush();
    this.pendingPath = script.path;
    this.pending.push(point);
    if (location.type || this.pending.length >= BATCH) this.flush();
    else if (this.pending.length === 1) (0, this.later)(() => this.flush());
  }

  flush() {
    if (this.pending.length) this.report(this.pendingPath, [], `@${this.pending.splice(0).join(",")}`);
  }

  paused({ reason, data, callFrames, hitBreakpoints = [] }) {
    if (this.places.has(hitBreakpoints[0])) return hitBreakpoints.forEach((id) => this.reached(id));
    this.flush();
    const frames = this.inScripts(callFrames);
    const texts = hitBreakpoints.map((id) => this.stops.get(id));
    if (reason === "exception" || reason === "promiseRejection") {
      if (++this.exceptions > MOST_EXCEPTIONS) return this.post("Debugger.disable");
      this.thrown(data?.description || "", callFrames);
      texts.push("left");
    }
    for (const [path, position] of frames.reverse()) {
      if (texts.includes("spawn")) this.report(path, position, "spawn");
      else if (texts.includes("left") && this.isNew(path, position, "left")) this.report(path, position, "left");
    }
  }

  inScripts(frames) {
    return frames.flatMap(({ location }) => {
      const script = this.scripts.get(location.scriptId);
      return script ? [[script.path, script.position(location)]] : [];
    });
  }

  thrown(description, callFrames) {
    this.missingImport(description);
    // A package that looks for an optional module is no failure of the skill's.
    const thrower = callFrames.find(({ location }) => !this.internal.has(location.scriptId));
    const name = MISSING.exec(description)?.[1];
    for (const [path, position] of this.inScripts(thrower ? [thrower] : [])) {
      if (name) this.fail(path, position, name, `the module ${name} is missing`);
      else if (thrower === callFrames[0] && NOT_CALLED.test(description)) {
        this.fail(path, position, "", NOT_CALLED.exec(description)[0]);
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
      if (script) return this.fail(path, script.position({ lineNumber: line - 1, columnNumber: column - 1 }), "", failure);
    }
  }

  fail(path, position, text, failure) {
    if (this.isNew(path, position, "failed")) this.report(path, position, text, failure);
  }

  isNew(...key) {
    return this.reported.size < this.reported.add(key.join(" ")).size;
  }

  report(path, [line = "", column = ""], text, failure = "") {
    const escape = (field) => field.replace(/[%/:\0]/g, encodeURIComponent);
    existsSync(`${this.marks}${line}:${column}:::${[failure, text, path].map(escape).join(":")}`);
  }
}
