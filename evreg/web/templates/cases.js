// The case table. Its filters, page and open case are kept in the address, so that a view can be shared.

const PAGE_SIZE = 25;
const FILTERS = ["search", "status", "check", "slice"];

const failedChecks = (sample) => sample.scores.filter(([, , passed]) => !passed).map(([name]) => name);
const worstRepeat = (row) => Math.max(0, row.sides.at(-1).samples.findIndex((sample) => failedChecks(sample).length));
const casesOf = (row) => row.sides.map((side) => side.case ?? row.sides[0].case ?? []);

function labelControls(table, row, repeat, check) {
  const fields = { suite: table.suite, check, run: table.runs.at(-1) }, status = statusLine();
  const link = (text, query) => Object.assign(element("a", "", text), { href: viewerAddress("label", query) });
  if (row.sides.at(-1).samples[repeat].by_turn?.includes(check)) {
    return element("div", "actions", link("Disagree? Label each turn", { ...fields, case: row.id, repeat }));
  }
  const choices = table.editing.answers[check].map((answer) =>
    button(answer, () => saveLabel({ ...fields, case: row.id, repeat, answer }, status)),
  );
  return element("div", "actions", element("span", "quiet", "Disagree? Your label:"), choices, link("Label more", fields), status);
}

function sideBox(table, row, repeat, side) {
  const samples = row.sides.map(({ samples }) => samples[repeat]), sample = samples[side];
  const title = samples.length > 1 ? ["Baseline", "Candidate"][side] : "Output";
  const heading = element("h4", "", title, element("small", "", sample?.spent));
  if (!sample) return element("div", "side", heading, element("span", "quiet", "It did not run this."));
  const canLabel = (check) => side === samples.length - 1 && sample.text !== undefined && table.editing?.answers[check];
  const checks = sample.scores.map(([check, score, passed]) =>
    element(
      "li",
      "",
      badge(passed ? "passed" : "failed", `${passed ? "✓" : "✗"} ${check} ${score}`),
      element("span", "lines", sample.reasons?.[check]),
      Array.isArray(canLabel(check)) && score !== "skipped" && labelControls(table, row, repeat, check),
    ),
  );
  const asked = row.sides[0].case && row.sides[1]?.case && caseFields(casesOf(row), side);
  const error = sample.error && element("p", "notice", sample.error);
  return element("div", "side", heading, asked, error, answerText(samples, side), element("ul", "", checks), outputExtras(samples, side));
}

function regressionControls(table, row) {
  if (!table.editing || !row.status.includes("failed")) return null;
  const reason = `Failed ${failedChecks(row.sides.at(-1).samples[worstRepeat(row)]).join(", ")} in ${table.suite}`;
  const choices = { suites: table.editing.suites, ownSuite: table.suite, reason };
  return regressionForm("add-failed-case", { run: table.runs.at(-1), case: row.id }, choices);
}

function detail(table, row) {
  const edited = row.sides[0].case && row.sides[1]?.case, outputs = element("div", "sides");
  const shared = [...(edited ? [] : casesOf(row).at(-1)), ...(row.slices.length ? [["slices", row.slices.join(", ")]] : [])];
  const repeats = row.sides.at(-1).samples.map((sample, repeat) =>
    button(`${failedChecks(sample).length ? "✗" : "✓"} Repeat ${repeat + 1}`, () => show(repeat)),
  );
  function show(repeat) {
    repeats.forEach((choice, at) => (choice.ariaPressed = at === repeat));
    outputs.replaceChildren(...row.sides.map((_, side) => sideBox(table, row, repeat, side)));
  }
  show(worstRepeat(row));
  const why = edited ? "This case was edited, so each answer stands under its own version." : row.note;
  const note = why && element("p", "notice", why);
  const chooser = repeats.length > 1 && element("div", "repeats", repeats);
  return element("div", "detail", note, caseFields([shared], 0), chooser, outputs, regressionControls(table, row));
}

function detailRow(table, row) {
  const query = { run: table.runs.at(-1), id: row.id, ...(table.runs.length > 1 && { baseline: table.runs[0] }) };
  const across = table.served && Object.assign(element("a", "", "This case across time"), { href: viewerAddress("case", query) });
  const cell = element("td", "", detail(table, row), across && element("p", "across", across));
  return element("tr", "opened", Object.assign(cell, { colSpan: 4 }));
}

function caseRow(row) {
  const sample = row.sides.at(-1).samples[worstRepeat(row)], fields = new Map(casesOf(row).at(-1));
  const asked = fields.get("input") ?? fields.get("turns") ?? [...fields.values()][0] ?? "";
  const badges = [badge(row.status[0], row.status[0]), ...row.marks.map((mark) => badge("plain", mark))];
  return element(
    "tr",
    "case",
    Object.assign(element("th", "", Object.assign(element("button", "", row.id), { ariaExpanded: false })), { scope: "row" }),
    element("td", "", badges, element("span", "quiet", (row.regressed?.length ? row.regressed : failedChecks(sample)).join(", "))),
    element("td", "", (typeof asked === "string" ? asked : (asked.at(-1)?.[1] ?? "")).slice(0, 300)),
    element("td", "", (sample.text ?? sample.error)?.slice(0, 300)),
  );
}

// What was asked and said. The names of slices, fields and checks are not part of it.
function textOf(row) {
  const said = (sample) => [sample.text, sample.error, [sample.reasons, sample.lists, sample.more].map((part) => Object.values(part ?? {}))];
  const texts = row.sides.map((side) => [side.case?.map(([, value]) => value), side.samples.map(said)]);
  return (row.text ??= texts.flat(Infinity).join("\n").toLowerCase());
}

// With an outcome, a check narrows that outcome. Alone, it picks the cases that fail it.
function checkMatches(row, check, status) {
  if (status === "regressed" || status === "improved") return row[status].includes(check);
  const scores = row.sides.at(-1).samples.flatMap((sample) => sample.scores);
  return scores.some(([name, , passed]) => name === check && passed === (status === "passed"));
}

function matching(table, { search, status, check, slice }) {
  const terms = search.toLowerCase().split(/\s+/).filter(Boolean), sliceNames = table.slices.join("\n").toLowerCase();
  // Ids often start with their slice's name, and a search for that word must not list the whole slice.
  const inId = (row, term) => row.id.toLowerCase() === term || (row.id.toLowerCase().includes(term) && !sliceNames.includes(term));
  return table.rows.filter(
    (row) =>
      (!status || row.status.includes(status)) &&
      (!slice || row.slices.includes(slice)) &&
      (!check || checkMatches(row, check, status)) &&
      terms.every((term) => inId(row, term) || textOf(row).includes(term)),
  );
}

function describe(found, first, { search, status, check, slice }) {
  if (!found) return "No case matches.";
  const on = check || "a check";
  const outcome = {
    regressed: `with a lower score than the baseline on ${on}`,
    improved: `with a higher score than the baseline on ${on}`,
    failed: `failing ${on}`,
    errored: "with an error",
    passed: "passing every check",
  }[status || (check && "failed")];
  const which = [counted(found, "case"), slice && `in ${slice}`, outcome, search && "matching the search"].filter(Boolean).join(" ");
  return found > PAGE_SIZE ? `${which}; showing ${first + 1} to ${Math.min(found, first + PAGE_SIZE)}` : which;
}

function readTable(panel) {
  const [settings, rows] = JSON.parse(panel.querySelector("script").textContent);
  return { ...settings, rows };
}

function caseTable(panel) {
  const table = readTable(panel), body = panel.querySelector("tbody");
  const control = (name) => panel.querySelector(`[name=${name}]`);
  const address = () => new URLSearchParams(location.hash.slice(1));
  const setting = (name) => address().get(`${table.label}.${name}`) ?? "";
  for (const [name, values] of [["slice", table.slices], ["check", table.checks]]) {
    for (const value of values) control(name).add(new Option(printable(value), value));
  }
  let page = 1, shown = [];

  function remember(settings) {
    const all = address().has("suite") ? address() : new URLSearchParams();
    all.set("suite", table.label);
    for (const [name, value] of Object.entries(settings)) {
      if (value) all.set(`${table.label}.${name}`, value);
      else all.delete(`${table.label}.${name}`);
    }
    history.replaceState(null, "", `#${all}`);
  }

  function toggle(line) {
    const opener = line.querySelector("button"), open = opener.ariaExpanded !== "true";
    opener.ariaExpanded = open;
    if (open) line.after(detailRow(table, shown[[...body.querySelectorAll(".case")].indexOf(line)]));
    else line.nextSibling.remove();
    return open;
  }

  function draw(opened = "") {
    const filters = Object.fromEntries(FILTERS.map((name) => [name, control(name).value]));
    const found = matching(table, filters), at = found.findIndex((row) => row.id === opened);
    page = at < 0 ? Math.max(1, Math.min(page, Math.ceil(found.length / PAGE_SIZE))) : Math.floor(at / PAGE_SIZE) + 1;
    const first = (page - 1) * PAGE_SIZE;
    shown = found.slice(first, first + PAGE_SIZE);
    body.replaceChildren(...shown.map(caseRow));
    if (shown.length) toggle(body.children[Math.max(0, at - first)]);
    panel.querySelector("[role=status]").textContent = printable(describe(found.length, first, filters));
    control("previous").disabled = page === 1;
    control("next").disabled = first + PAGE_SIZE >= found.length;
    panel.querySelector(".pager").hidden = found.length <= PAGE_SIZE;
  }

  function restore() {
    for (const name of FILTERS) control(name).value = setting(name);
    page = Number.parseInt(setting("page")) || 1;
    draw(setting("case"));
  }

  function scrollIfNamed() {
    if (address().get("suite") !== table.label) return;
    const opener = body.querySelector("[aria-expanded=true]");
    (setting("case") && opener ? opener : panel).scrollIntoView();
    opener?.focus({ preventScroll: true });
  }

  panel.querySelector(".filters").addEventListener("input", ({ target }) => {
    page = 1;
    draw();
    remember({ [target.name]: target.value, page: "", case: "" });
  });
  for (const [name, step] of [["previous", -1], ["next", 1]]) {
    control(name).addEventListener("click", () => {
      page += step;
      draw();
      remember({ page, case: "" });
      body.querySelector("button").focus();
    });
  }
  body.addEventListener("click", ({ target }) => {
    const line = target.closest(".case");
    if (line) remember({ case: toggle(line) && shown[[...body.querySelectorAll(".case")].indexOf(line)].id });
  });
  body.addEventListener("keydown", (event) => {
    const openers = [...body.querySelectorAll(".case button")], at = openers.indexOf(event.target);
    const next = at >= 0 && openers[at + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  addEventListener("hashchange", restore);
  restore();
  return scrollIfNamed;
}

const scrollers = [...document.querySelectorAll(".cases")].map(caseTable);
const scrollToNamedTable = () => scrollers.forEach((scroll) => scroll());
scrollToNamedTable();
addEventListener("hashchange", scrollToNamedTable);
// Following the same link again changes no address, but must still lead to its cases.
addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && scrollToNamedTable());

for (const panel of document.querySelectorAll(".one-case")) {
  const table = readTable(panel);
  panel.append(detail(table, table.rows[0]));
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  const panels = [...document.querySelectorAll(".cases")];
  const nearest = panels.find((panel) => panel.getBoundingClientRect().bottom > 0) ?? panels.at(-1);
  if (!nearest) return;
  event.preventDefault();
  nearest.querySelector("input").focus();
});
