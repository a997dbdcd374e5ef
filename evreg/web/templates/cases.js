// Case text only ever enters the page through text nodes.

const PAGE_SIZE = 25;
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

const badge = (tone, text) => element("span", `badge ${tone}`, text);
const fails = (sample) => sample.scores.filter(([, , passed]) => !passed).map(([name]) => name);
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

// Each side's text as nodes, with the differences marked if there are two.
function compared(texts) {
  if (texts.length < 2 || texts.includes(undefined)) return texts.map((text) => (text === undefined ? text : [text]));
  const tokens = texts.map(words), kept = shared(...tokens);
  return [marked(tokens[0], kept[0], "del"), marked(tokens[1], kept[1], "ins")];
}

function traceText(sample) {
  const line = ([name, given, result], index) => `${index + 1}. ${name}(${given})${result ? `\n   → ${result}` : ""}`;
  return sample?.trace?.map(line).join("\n");
}

function folded(title, content, open = false) {
  return Object.assign(element("details", "", element("summary", "", title), element("pre", "", content)), { open });
}

function side(title, sample, text, trace) {
  const box = element("div", "side", element("h4", "", title, element("small", "", sample?.spent)));
  if (!sample) return element("div", "side", box.firstChild, element("span", "quiet", "It did not run this."));
  const why = new Map(sample.why);
  const scores = sample.scores.map(([name, score, passed]) =>
    element("li", "", badge(passed ? "passed" : "failed", `${passed ? "✓" : "✗"} ${name} ${score}`), " ", why.get(name)),
  );
  if (sample.error) box.append(element("p", "notice", sample.error));
  if (text) box.append(sample.text ? element("pre", "", text) : element("span", "quiet", "The output is empty."));
  box.append(element("ul", "", scores));
  if (trace) box.append(folded(`Trace: ${sample.trace.length} tool call${sample.trace.length > 1 ? "s" : ""}`, trace, true));
  for (const [name, value] of sample.more ?? []) box.append(folded(name, value));
  return box;
}

function sides(row, repeat) {
  const samples = row.sides.map((listed) => listed[repeat]);
  const texts = compared(samples.map((sample) => sample?.text)), traces = compared(samples.map(traceText));
  const titles = samples.length > 1 ? ["Baseline", "Candidate"] : ["Output"];
  return element("div", "sides", samples.map((sample, at) => side(titles[at], sample, texts[at], traces[at])));
}

const worstRepeat = (row) => Math.max(0, row.sides.at(-1).findIndex((sample) => fails(sample).length));

function detail(row) {
  const fields = [...(row.case ?? []), ...(row.labels.length ? [["slices", row.labels.join(", ")]] : [])];
  const facts = fields.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  const outputs = element("div", "");
  const buttons = row.sides.at(-1).map((sample, repeat) => {
    const button = element("button", "", `${fails(sample).length ? "✗" : "✓"} Repeat ${repeat + 1}`);
    button.addEventListener("click", () => show(repeat));
    return button;
  });
  function show(repeat) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === repeat));
    outputs.replaceChildren(sides(row, repeat));
  }
  show(worstRepeat(row));
  const repeats = buttons.length > 1 && element("div", "repeats", buttons);
  const cell = element("td", "", element("dl", "facts", facts), repeats, outputs);
  return element("tr", "detail", Object.assign(cell, { colSpan: 4 }));
}

function caseRow(row) {
  const sample = row.sides.at(-1)[worstRepeat(row)], fields = new Map(row.case);
  const button = element("button", "", row.id);
  const outcome = [badge(row.status[0], row.status[0]), row.unpaired && badge("plain", row.unpaired)];
  const line = element(
    "tr",
    "case",
    Object.assign(element("th", "", button), { scope: "row" }),
    element("td", "", outcome, element("span", "quiet", fails(sample).join(", "))),
    element("td", "", (fields.get("input") ?? fields.get("turns"))?.slice(0, 300)),
    element("td", "", (sample.text ?? sample.error)?.slice(0, 300)),
  );
  button.setAttribute("aria-expanded", false);
  line.addEventListener("click", () => {
    const open = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !open);
    if (open) line.nextSibling.remove();
    else line.after(detail(row));
  });
  return line;
}

function searchable(row) {
  const said = row.sides.flat().map((sample) => [sample.text, sample.error, sample.trace, sample.why, sample.more]);
  const fields = (row.case ?? []).map(([, value]) => value);
  return (row.searchable ??= [row.id, row.labels, fields, said].flat(4).join("\n").toLowerCase());
}

function caseTable(panel) {
  const { rows, slices, checks } = JSON.parse(panel.querySelector("script").textContent);
  const control = (name) => panel.querySelector(`[name=${name}]`);
  const body = panel.querySelector("tbody");
  for (const [name, values] of [["slice", slices], ["check", checks]]) {
    for (const value of values) control(name).add(new Option(printable(value), value));
  }
  let matching = rows, first = 0;

  function draw(start) {
    first = start;
    const shown = matching.slice(first, first + PAGE_SIZE), count = (number) => number.toLocaleString("en");
    body.replaceChildren(...shown.map(caseRow));
    body.firstChild?.click();
    const among = matching.length < rows.length ? ` that match, among ${count(rows.length)}` : "";
    panel.querySelector("[role=status]").textContent = shown.length
      ? `Cases ${count(first + 1)} to ${count(first + shown.length)} of ${count(matching.length)}${among}`
      : "No case matches.";
    control("previous").disabled = first === 0;
    control("next").disabled = first + PAGE_SIZE >= matching.length;
  }

  function filter() {
    const [search, status, check, slice] = ["search", "status", "check", "slice"].map((name) => control(name).value);
    const terms = search.toLowerCase().split(/\s+/).filter(Boolean);
    matching = rows.filter(
      (row) =>
        (!status || row.status.includes(status)) &&
        (!slice || row.labels.includes(slice)) &&
        (!check || row.sides.at(-1).some((sample) => fails(sample).includes(check))) &&
        terms.every((term) => searchable(row).includes(term)),
    );
    draw(0);
  }

  for (const [name, step] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
    control(name).addEventListener("click", () => {
      draw(first + step);
      body.querySelector("button").focus();
    });
  }
  panel.querySelector(".filters").addEventListener("input", filter);
  body.addEventListener("keydown", (event) => {
    const buttons = [...body.querySelectorAll(".case button")], at = buttons.indexOf(event.target);
    const next = at >= 0 && buttons[at + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  filter();
}

document.querySelectorAll(".cases").forEach(caseTable);

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  const panels = [...document.querySelectorAll(".cases")];
  const nearest = panels.find((panel) => panel.getBoundingClientRect().bottom > 0) ?? panels.at(-1);
  if (!nearest) return;
  event.preventDefault();
  nearest.querySelector("input").focus();
});
