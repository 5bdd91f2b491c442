// Keeps a page current, and says so when it cannot: an old "holds" must not pass for a new one.
const main = document.querySelector("main");
const controls = () => [...main.querySelectorAll("a, button, input, pre")];
let timer;
let shown = Date.now();

// Typing or selecting holds a refresh back, but never for long.
function inUse() {
  if (Date.now() - shown > 60000) return false;
  const typed = [...main.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  return (typed && document.activeElement.matches("input")) || !getSelection().isCollapsed;
}

function show(page) {
  const fresh = page.querySelector("main");
  const focused = document.activeElement;
  const same = (control) => control.outerHTML === focused.outerHTML;
  const place = controls().filter(same).indexOf(focused);
  shown = Date.now();
  document.title = page.title;
  main.dataset.refresh = fresh.dataset.refresh;
  main.replaceChildren(...fresh.childNodes);
  controls().filter(same)[place]?.focus({ preventScroll: true });
}

async function refresh() {
  let lost = false;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (reply.redirected) return location.assign(reply.url); // the session has ended
    lost = !reply.ok;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!lost && !inUse()) show(page);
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
