// Finds the statements of a long block that need no breakpoint, because the next statement shows that they ran.
//
// Node has no public parser, so this goes by tokens and can be mistaken. The oracle checks each claim against the syntax
// tree, so a mistake can only make code count as not run. This file is joined to the end of javascript_reporter.cjs.

// A shorter block keeps all of its breakpoints.
const LONG_BLOCK = 50;
const SPACE = /(?:\s|\/\/.*|\/\*[^]*?\*\/|^#!.*)*/y;
const STRING = /"[^"\\\n]*(?:\\[^][^"\\\n]*)*"|'[^'\\\n]*(?:\\[^][^'\\\n]*)*'/y;
const TOKEN = /[\p{ID_Continue}$#]+|=>|&&|\|\||\+\+|--|[=!<>]=+|[^]/uy;
const REGEX = /\/(?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\\\n[])+\/\w*/y;
const TEMPLATE_TEXT = /[`}][^`\\$]*(?:(?:\\[^]|\$(?!\{))[^`\\$]*)*(?:`|\$\{)/y;
const WORD = /^[\p{ID_Continue}$#]/u;
const ENDS_VALUE = /^(?!(?:return|typeof|case|in|of|else|do|new|await|void)$)(?:[\p{ID_Continue}$#)\]}"'`]|\/.|\+\+|--)/u;
const COMPOUND = /^(?:if|else|for|while|do|switch|case|default|try|catch|finally|with|function|class|\{)$/;
// The next statement may never start after one of these.
const LEAVES = /^(?:return|throw|break|continue|await|yield|exit|kill|abort)$/;
// What follows one of these in a statement may not run when the statement does.
const BRANCHES = /^(?:\?|&&|\|\||=>|function|class)$/;

function* tokensOf(source) {
  const at = (pattern, index) => ((pattern.lastIndex = index), pattern.exec(source)?.[0]);
  const braces = [];
  for (let index = 0, previous = ""; ; ) {
    const space = at(SPACE, index);
    const start = index + space.length;
    if (start >= source.length) return;
    const first = source[start];
    const inTemplate = first === "`" || (first === "}" && braces.pop());
    const text =
      (inTemplate && at(TEMPLATE_TEXT, start)) ||
      (first === "/" && !ENDS_VALUE.test(previous) && at(REGEX, start)) ||
      at(STRING, start) ||
      at(TOKEN, start);
    if (text.endsWith("{")) braces.push(inTemplate);
    yield { text, start, previous, startsLine: space.includes("\n") };
    [index, previous] = [start + text.length, text.endsWith("${") ? "(" : text];
  }
}

function startsStatement({ text, previous, startsLine }, statement) {
  if (!statement || previous === ";") return true;
  if (!WORD.test(text) || !ENDS_VALUE.test(previous)) return false;
  return statement.compound ? previous === "}" || (startsLine && previous !== ")") : startsLine;
}

// Returns the statements of each long block. The code from a statement's `start` to its `branch` runs if it completes.
function longBlocks(source) {
  const open = [{ bracket: "{", statements: [] }];
  const blocks = [open[0]];
  for (const token of tokensOf(source)) {
    const { text, start, previous } = token;
    const closes = /^[)\]}]/.test(text) && open.length > 1;
    if (closes) open.pop();
    const { bracket, statements } = open.at(-1);
    if (bracket === "{" && !closes && startsStatement(token, statements.at(-1))) {
      statements.push({ start, branch: Infinity, head: "" });
    }
    const own = statements.at(-1);
    if (own && !own.head && text !== "export" && text !== "async") {
      own.head = text;
      own.compound = COMPOUND.test(text);
    } else if (own && text === ":" && own.start + previous.length === start) own.compound = true;
    const branches = BRANCHES.test(text) || (text === "{" && previous === ")") || (text === "=" && open.length > 1);
    const leaves = LEAVES.test(text);
    for (const [depth, level] of open.entries()) {
      const statement = level.statements.at(-1);
      if (!statement) continue;
      statement.end = start + text.length;
      // An `=` gives a default value only inside brackets.
      if (branches && (text !== "=" || depth < open.length - 1)) statement.branch = Math.min(statement.branch, start);
      statement.leaves ||= leaves;
      statement.hasClass ||= text === "class" && statement === own;
    }
    if (/[([{]$/.test(text)) {
      open.push({ bracket: text, statements: [] });
      if (text === "{" && !own?.hasClass) blocks.push(open.at(-1));
    }
  }
  return blocks.map(({ statements }) => statements).filter(({ length }) => length >= LONG_BLOCK);
}

// Returns the lists of statements that run one after another. All but the last of a list have `skipped`, the places
// that need no breakpoint. `places` are in the order of their `offset` in the source.
function sequencesOf(source, places) {
  const indexOf = (offset) => {
    let [low, high] = [0, places.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      [low, high] = places[middle].offset < offset ? [middle + 1, high] : [low, middle];
    }
    return low;
  };
  const between = (start, end) => places.slice(indexOf(start), indexOf(end)).filter(({ type }) => type !== "return");
  const sequences = [];
  for (const block of longBlocks(source)) {
    // A declaration, or a statement without a place, shows nothing about the statement before it.
    const statements = block.filter(({ head, start, end }) => !/^(function|class)$/.test(head) && between(start, end).length);
    let sequence = [];
    for (const [index, statement] of statements.entries()) {
      const next = statements[index + 1];
      sequence.push(statement);
      // The first statement keeps its breakpoints, which show that the block was entered.
      if (index && next && !statement.compound && !statement.leaves && !/^(case|default)$/.test(next.head)) {
        statement.skipped = between(statement.start, Math.min(statement.branch, statement.end));
      } else {
        if (sequence.length > 1) sequences.push(sequence);
        sequence = [];
      }
    }
  }
  return sequences;
}
