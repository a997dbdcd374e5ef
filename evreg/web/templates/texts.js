// Cases and outputs as elements. Their text only ever enters the page through text nodes.

const LONG_TEXT = 2500;
const MOST_DIFF_CELLS = 4_000_000;
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff\p{Surrogate}]/gu;

function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) {
    if (child) node.append(typeof child === "string" ? printable(child) : child);
  }
  return node;
}

function button(text, onclick) {
  return Object.assign(element("button", "", text), { type: "button", onclick });
}

const badge = (tone, text) => element("span", `badge ${tone}`, text);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const words = (text) => text.match(/\s+|[\p{L}\p{N}\p{M}]+|[^]/gu) ?? [];

// Which words each text shares with the other, by longest common subsequence.
function shared(before, after) {
  const kept = [before.map(() => false), after.map(() => false)];
  const keep = (i, j) => (kept[0][i] = kept[1][j] = true);
  let start = 0, endBefore = before.length, endAfter = after.length;
  while (start < endBefore && start < endAfter && before[start] === after[start]) keep(start, start++);
  while (endBefore > start && endAfter > start && before[endBefore - 1] === after[endAfter - 1]) {
    keep(--endBefore, --endAfter);
  }
  const rows = endBefore - start, columns = endAfter - start, width = columns + 1;
  if (rows * columns > MOST_DIFF_CELLS) return kept;
  const longest = new Uint16Array((rows + 1) * width);
  const same = (i, j) => before[start + i] === after[start + j];
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] = same(i, j) ? longest[at + width + 1] + 1 : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < rows && j < columns; ) {
    if (same(i, j)) keep(start + i++, start + j++);
    else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
  return kept;
}

function marked(tokens, kept, tag) {
  const runs = [];
  tokens.forEach((token, index) => {
    // A lone space between two changed words reads better as part of the change.
    const changed = !kept[index] || (token === " " && kept[index - 1] === false && kept[index + 1] === false);
    if (runs.at(-1)?.changed === changed) runs.at(-1).text += token;
    else runs.push({ changed, text: token });
  });
  return runs.map(({ changed, text }) => (changed ? element(tag, "", text) : text));
}

// One side's text. If `texts` has the baseline's and the candidate's, what only this side says is marked.
function withDifferences(texts, side) {
  if (texts.length < 2 || !texts.every((text) => typeof text === "string")) return [texts[side]];
  const tokens = texts.map(words);
  return marked(tokens[side], shared(...tokens)[side], side ? "ins" : "del");
}

function textBlock(texts, side, whole = false) {
  const block = element("pre", "", withDifferences(texts, side)), text = texts[side];
  if (whole || (text.length <= LONG_TEXT && text.split("\n").length <= 30)) return block;
  const more = `Show all ${counted(text.length, "character")}`;
  const toggle = button(more, () => (toggle.textContent = block.classList.toggle("cut") ? more : "Show less"));
  block.className = "cut";
  return element("div", "long", block, toggle);
}

// A conversation, tool calls or passages: `lists` has each side's [heading, text] entries.
function entries(lists, side) {
  const part = (at, which) => lists.map((list) => (Array.isArray(list) ? list[at]?.[which] : undefined));
  const items = lists[side].map(([heading, text], at) =>
    element("li", "", heading && element("code", "", withDifferences(part(at, 0), side)), text && textBlock(part(at, 1), side)),
  );
  return element("ol", "entries", items);
}

function caseFields(cases, side) {
  const facts = cases[side].flatMap(([name, value]) => {
    const values = cases.map((fields) => new Map(fields).get(name));
    const shown = typeof value === "string" ? textBlock(values, side) : entries(values, side);
    return [element("dt", "", name), element("dd", "", shown)];
  });
  return element("dl", "facts asked", facts);
}

function folded(title, content, open) {
  return Object.assign(element("details", "", element("summary", "", title), content), { open });
}

function answerText(outputs, side, whole = false) {
  const texts = outputs.map((output) => output?.text);
  if (texts[side] === "") return element("p", "quiet", "The output is empty.");
  return texts[side] && element("div", "answer", textBlock(texts, side, whole));
}

function outputExtras(outputs, side) {
  const { lists = {}, more = {} } = outputs[side];
  return [
    ...Object.entries(lists).map(([title, list]) =>
      folded(`${title} (${list.length})`, entries(outputs.map((output) => output?.lists?.[title]), side), true),
    ),
    ...Object.entries(more).map(([name, value]) => folded(name, textBlock([value], 0), false)),
  ];
}
