// Shows one leased audit at a time. The next is leased ahead, and answers are saved in the background.

const byId = (id) => document.getElementById(id);
const { path, query } = byId("review").dataset;
const form = byId("answers");
const questions = [...form.querySelectorAll("fieldset")];
const RETRY_MS = 5000;

// The state outlives a reload of this tab, so that no lease is wasted and no answer is lost.
const storageKey = `guardband ${location.pathname} ${path}${query}`;
const state = JSON.parse(sessionStorage.getItem(storageKey)) ?? { audits: [], unsaved: [], last: null, count: 0 };
const troubles = { lease: "", answer: "" };
let shown = null;
let values = {};
let leasing = false;
let saving = false;
let exhausted = false;

async function post(action, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(`${path}/${action}${query}`, options).catch(() => {
    throw new Error("guardband does not answer.");
  });
  if (reply.ok) return reply.json();
  const signedOut = reply.status === 401 || reply.status === 403;
  const { detail } = await reply.json().catch(() => ({ detail: `error ${reply.status}` }));
  const error = new Error(signedOut ? "Reload this page to sign in again." : `guardband says: ${detail}.`);
  error.final = reply.status === 400 || reply.status === 422;
  throw error;
}

async function lease() {
  if (leasing) return;
  leasing = true;
  try {
    while (state.audits.length < 2) {
      const asked = Date.now();
      const { audits, seconds } = await post("lease", { count: 2 - state.audits.length });
      const held = new Set(state.audits.map((audit) => audit.id));
      const fresh = audits.filter((audit) => !held.has(audit.id));
      state.audits.push(...fresh.map((audit) => ({ ...audit, until: asked + 1000 * seconds })));
      troubles.lease = "";
      exhausted = !fresh.length;
      draw();
      if (exhausted) break;
    }
  } catch (error) {
    troubles.lease = error.message;
  }
  leasing = false;
  draw();
}

// Answers go one at a time, so that a change arrives after the answer that it replaces.
async function save() {
  if (saving) return;
  saving = true;
  try {
    while (state.unsaved.length) {
      const { audit, values, changed } = state.unsaved[0];
      try {
        await post("answer", { id: audit.id, values, changed });
        troubles.answer = "";
      } catch (error) {
        if (!error.final) throw error;
        troubles.answer = `An answer was refused, so its event is shown again. ${error.message}`;
        state.audits.splice(1, 0, audit);
        state.count -= changed ? 0 : 1;
      }
      state.unsaved.shift();
      draw();
    }
  } catch (error) {
    troubles.answer = `Your answers wait in this tab, and will be sent again. ${error.message}`;
  }
  saving = false;
  draw();
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function spoken(value) {
  return typeof value === "boolean" ? (value ? "yes" : "no") : String(value);
}

function field([name, value]) {
  const [pair, text] = [document.createElement("div"), spoken(value)];
  pair.classList.toggle("long", text.length > 24 || /\s/.test(text));
  pair.append(element("dt", name), element("dd", text));
  return pair;
}

function show(audit) {
  shown = audit;
  values = {};
  form.reset();
  for (const question of questions) question.disabled = !audit;
  if (!audit) return;
  byId("event").dataset.id = audit.id;
  byId("event").querySelector("dl").replaceChildren(...[["id", audit.id], ...audit.fields].map(field));
  Object.assign(byId("link"), { hidden: !audit.link, href: audit.link ?? "" });
  const earlier = Object.values(audit.earlier ?? {}).map(spoken).join(", ");
  byId("earlier").textContent = `You answered ${earlier}. That stands until you answer again.`;
  byId("earlier").hidden = !audit.earlier;
  scrollTo(0, 0);
  document.activeElement.blur();
  questions[0].querySelector("input")?.focus();
}

function draw() {
  const audit = state.audits[0] ?? null;
  if (audit !== shown) show(audit);
  byId("event").hidden = !audit;
  byId("empty").hidden = Boolean(audit) || !exhausted;
  byId("undo").disabled = !state.last;
  for (const button of form.querySelectorAll("fieldset button")) {
    button.setAttribute("aria-pressed", String(values[button.parentElement.name]) === button.value);
  }
  byId("progress").textContent = `${state.count} answered, ${state.unsaved.length ? "saving" : "all saved"}`;
  byId("trouble").textContent = troubles.answer || troubles.lease;
  byId("trouble").hidden = !byId("trouble").textContent;
  sessionStorage.setItem(storageKey, JSON.stringify(state));
}

function openQuestion() {
  return questions.find((one) => one.dataset.type === "bool" && !(one.name in values));
}

function choose(question, value) {
  if (!shown || !question) return;
  values[question.name] = value;
  if (openQuestion()) return draw();
  if (!byId("save")) return finish();
  form.querySelector("input").focus();
  draw();
}

function finish() {
  if (!shown || openQuestion()) return;
  for (const question of questions) {
    const input = question.querySelector("input");
    if (input?.value) values[question.name] = input.type === "number" ? input.valueAsNumber : input.value;
  }
  const audit = state.audits.shift();
  state.unsaved.push({ audit, values, changed: Boolean(audit.earlier) });
  state.last = { ...audit, earlier: values };
  state.count += audit.earlier ? 0 : 1;
  update();
}

function undo() {
  if (!state.last) return;
  state.audits.unshift(state.last);
  state.last = null;
  draw();
}

// An audit whose lease has lapsed may be with another reviewer by now.
function update() {
  state.audits = state.audits.filter((audit) => audit.earlier || audit.until > Date.now());
  draw();
  save();
  if (state.audits.length < 2 && !document.hidden) lease();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  finish();
});
form.addEventListener("click", (event) => {
  const button = event.target.closest("fieldset button");
  if (button) choose(button.parentElement, button.value === "true");
});
byId("undo").addEventListener("click", undo);
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const action = {
    y: () => choose(openQuestion(), true),
    n: () => choose(openQuestion(), false),
    u: undo,
    o: () => shown?.link && byId("link").click(),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("beforeunload", (event) => state.unsaved.length && event.preventDefault());
document.addEventListener("visibilitychange", update);
setInterval(update, RETRY_MS);
update();
