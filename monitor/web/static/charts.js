// Reads a chart's numbers by mouse, touch or keyboard, and zooms to a stretch by putting it in the address.
const DRAG = 8; // pixels
const drawings = () => [...document.querySelectorAll("[data-chart]")];
let reading; // the chart's place on the page, the time that is read, and where a selection began

function measure(drawing) {
  const { since, until, points } = JSON.parse(drawing.dataset.chart);
  const box = [...drawing.querySelectorAll(".extent path")].map((one) => one.getBoundingClientRect()).find((one) => one.width);
  const within = (time) => Math.min(Math.max(time, since), until);
  const distance = ([start, end], time) => Math.abs((start + end) / 2 - time);
  return {
    points,
    time: (x) => within(since + ((x - box.left) / box.width) * (until - since)),
    x: (time) => box.left - drawing.getBoundingClientRect().left + ((within(time) - since) / (until - since)) * box.width,
    nearest: (time) => points.reduce((best, one, i) => (distance(one, time) < distance(points[best], time) ? i : best), 0),
  };
}

function selected(chart) {
  const ends = [reading.time, reading.anchor ?? reading.time];
  const [first, last] = [Math.min(...ends), Math.max(...ends)];
  if (reading.dragging) return [first, last];
  return [chart.points[chart.nearest(first)][0], chart.points[chart.nearest(last)][1]];
}

function read(next) {
  reading = next;
  drawings().forEach((drawing, place) => {
    const [cursor, output] = [drawing.querySelector(".cursor"), drawing.querySelector("output")];
    const chart = place === reading?.place && measure(drawing);
    cursor.hidden = !chart?.points?.length;
    drawing.classList.toggle("dragging", Boolean(chart && reading.dragging));
    const text = cursor.hidden ? "" : chart.points[chart.nearest(reading.time)][2];
    if (output.textContent !== text) output.textContent = text;
    if (cursor.hidden) return;
    const [left, right] = selected(chart).map(chart.x);
    Object.assign(cursor.style, { left: `${left}px`, width: `${Math.max(right - left, 2)}px` });
    const beside = right + output.offsetWidth + 12 < drawing.offsetWidth ? right + 12 : left - output.offsetWidth - 12;
    output.style.left = `${Math.max(beside, 0)}px`;
  });
}

function zoom([start, end]) {
  const address = new URL(location.href);
  const minute = (count) => new Date(count * 60000).toISOString().replace(":00.000", "");
  const first = Math.floor(start / 60);
  address.searchParams.delete("last");
  address.searchParams.set("from", minute(first));
  address.searchParams.set("to", minute(Math.max(Math.ceil(end / 60), first + 1)));
  address.hash = "charts";
  location.assign(address);
}

function point(event) {
  const drawing = event.target.closest?.("[data-chart]");
  if (!drawing) return reading && (event.type === "pointerdown" || !reading.byKey) && read();
  const [chart, place] = [measure(drawing), drawings().indexOf(drawing)];
  const pressedAt = event.type === "pointerdown" ? event.clientX : event.buttons ? reading?.pressedAt : undefined;
  const dragging = Math.abs(event.clientX - pressedAt) > DRAG;
  if (event.type === "pointerdown") drawing.setPointerCapture(event.pointerId);
  read({ place, time: chart.time(event.clientX), pressedAt, dragging, anchor: dragging ? chart.time(pressedAt) : undefined });
}

function press(event) {
  const place = drawings().indexOf(event.target);
  const chart = place >= 0 && measure(event.target);
  if (!chart?.points?.length) return;
  const own = reading?.place === place ? reading : undefined;
  if (event.key === "Escape") return read();
  if (event.key === "Enter" && own) return zoom(selected(chart));
  const last = chart.points.length - 1;
  const now = own ? chart.nearest(own.time) : last + 1;
  const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last }[event.key];
  if (next === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [start, end] = chart.points[Math.min(Math.max(next, 0), last)];
  read({ place, time: (start + end) / 2, byKey: true, anchor: event.shiftKey ? (own?.anchor ?? own?.time) : undefined });
}

document.addEventListener("pointerdown", point);
document.addEventListener("pointermove", point);
document.addEventListener("pointerup", () => reading?.dragging && zoom(selected(measure(drawings()[reading.place]))));
document.addEventListener("pointercancel", () => read());
document.addEventListener("keydown", press);
document.addEventListener("focusin", (event) => reading?.byKey && !event.target.matches("[data-chart]") && read());
document.addEventListener("refreshed", () => read(reading));
