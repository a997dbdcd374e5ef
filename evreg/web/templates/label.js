// The labelling queue. An answer is on disk before the next output is shown.

const { source, item, shown, suites, failed } = JSON.parse(document.getElementById("queue").textContent);

const reviewer = document.getElementById("reviewer");
reviewer.value = localStorage.reviewer ?? "";
reviewer.addEventListener("input", () => (localStorage.reviewer = reviewer.value));
reviewer.addEventListener("keydown", (event) => ["Enter", "Escape"].includes(event.key) && reviewer.blur());

if (item) {
  const output = element("div", "side", element("h4", "", "Output"), answerText([shown.output], 0, true), outputExtras([shown.output], 0));
  document.getElementById("output").append(caseFields([shown.case], 0), output);
  const answers = document.getElementById("answers"), buttons = answers.querySelectorAll("button");
  // A second key, meant for the next output, must not relabel this one.
  const disable = (disabled) => buttons.forEach((choice) => (choice.disabled = disabled));
  for (const choice of buttons) {
    choice.addEventListener("click", async () => {
      disable(true);
      const saved = await saveLabel({ ...source, item, answer: choice.value }, answers.querySelector("[role=alert]"));
      if (saved) location.assign(document.getElementById("skip").href);
      else disable(false);
    });
  }
  addEventListener("pageshow", () => disable(false));
}

if (failed) {
  // Traffic goes to the suite whose judge it was labelled for.
  const choices = { suites, reason: failed.reason, ...(source.run ? { ownSuite: source.suite } : { preferred: source.suite }) };
  const form = regressionForm("add-labelled-case", { ...source, item: failed.item }, choices), add = form.querySelector("button");
  if (add) Object.assign(add, { ariaKeyShortcuts: "r" }).append(" ", element("kbd", "", "r"));
  document.getElementById("previous").append(form);
}

addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]:not([hidden])`)?.click();
});
