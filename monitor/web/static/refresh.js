// Keeps a page current, and says so when it cannot: an old "holds" must not pass for a new one.
const main = document.querySelector("main");
const controls = () => [...main.querySelectorAll("a, button, input, select, [tabindex]")];
let timer;
let shown = Date.now();

const isEdited = (field) => (field.options ? field.selectedIndex > 0 : field.value !== field.defaultValue);

// Typing, selecting or dragging holds a refresh back, but never for long.
function inUse() {
  if (Date.now() - shown > 60000) return false;
  const focused = document.activeElement;
  const editing = focused.matches("select, [type=datetime-local]") || (focused.matches("input") && isEdited(focused));
  return editing || !getSelection().isCollapsed || main.querySelector(".dragging");
}

function show(page) {
  const fresh = page.querySelector("main");
  const focused = document.activeElement;
  const identity = (control) => [control.tagName, control.ariaLabel ?? control.outerHTML].join();
  const same = (control) => identity(control) === identity(focused);
  const place = controls().filter(same).indexOf(focused);
  // A form that someone has begun to fill in stays as it is.
  for (const form of main.querySelectorAll("form[id]")) {
    if ([...form.querySelectorAll("input, select")].some(isEdited)) page.getElementById(form.id)?.replaceWith(form);
  }
  shown = Date.now();
  document.title = page.title;
  main.className = fresh.className;
  main.dataset.refresh = fresh.dataset.refresh ?? main.dataset.refresh;
  main.replaceChildren(...fresh.childNodes);
  controls().filter(same)[place]?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
}

async function refresh() {
  let lost = false;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (reply.redirected) return location.assign(reply.url); // the session has ended
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    // An error page of guardband's own says what is true. One of a proxy's does not.
    lost = !page.querySelector("main#main[data-guardband]");
    if (!lost && !(reply.ok && inUse())) show(page);
  } catch {
    lost = true;
  }
  document.getElementById("lost").hidden = !lost;
  if (lost) document.title = "No answer · guardband";
  schedule();
}

// A hidden tab still shows its title, so it is refreshed too, but less often.
function schedule() {
  clearTimeout(timer);
  timer = setTimeout(refresh, Math.max(main.dataset.refresh, document.hidden ? 60 : 0) * 1000);
}

if (main.dataset.refresh) {
  schedule();
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}
