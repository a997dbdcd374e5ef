// Talking to the viewer. A report in a file never calls these.

function viewerAddress(page, query = {}) {
  return `/${page}?${new URLSearchParams({ ...query, token: new URLSearchParams(location.search).get("token") })}`;
}

// Returns whether the edit was saved, and says so in `status`.
async function sendEdit(edit, fields, status) {
  let saved = false, message = "The viewer is not running. Start it again with: evreg view";
  status.replaceChildren("Saving…");
  try {
    const response = await fetch(viewerAddress(edit), { method: "POST", body: new URLSearchParams(fields), keepalive: true });
    [saved, message] = [response.ok, await response.text()];
  } catch {}
  status.className = saved ? "outcome passed" : "outcome failed";
  status.replaceChildren(printable(saved ? message : `Not saved: ${message}`));
  return saved;
}

const saveLabel = (fields, status) => sendEdit("save-label", { ...fields, reviewer: localStorage.reviewer ?? "" }, status);
const statusLine = () => Object.assign(element("p", "outcome"), { role: "alert" });

// A run's case cannot be added to `ownSuite`, which has it already.
function regressionForm(edit, fields, { suites, ownSuite, preferred, reason }) {
  const others = suites.filter((suite) => suite !== ownSuite);
  if (!others.length) return element("p", "quiet across", `This case is in ${ownSuite} already. To collect regression cases, add a second suite.`);
  const to = element("select", ""), status = statusLine();
  for (const suite of others) to.add(new Option(printable(suite), suite, false, preferred ? suite === preferred : /regress/i.test(suite)));
  const why = Object.assign(element("input", ""), { value: reason, required: true });
  const expected = Object.assign(element("input", ""), { placeholder: "optional" });
  const add = element("button", "", "Add as a regression case");
  const labels = [element("label", "grow", "Why", why), element("label", "", "Right answer", expected), element("label", "", "To suite", to)];
  const form = element("form", "filters", labels, add, status);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (await sendEdit(edit, { ...fields, to: to.value, reason: why.value, expected: expected.value }, status)) add.hidden = true;
  });
  return form;
}
