// Model text only ever reaches the page through textContent.
function element(tag, className, text, ...children) {
  const made = Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
  made.append(...children.filter(Boolean));
  return made;
}

// Charts are drawn when they come into view, and again when the theme changes.
const figures = new Map([...document.querySelectorAll(".chart")].map((chart) => [chart, chart.firstElementChild.textContent]));

function draw(chart) {
  const theme = getComputedStyle(document.documentElement);
  const colour = (name) => theme.getPropertyValue(name).trim();
  const { data, layout } = JSON.parse(figures.get(chart), (key, value) => (key === "color" ? colour(value) : value));
  for (const [name, axis] of Object.entries(layout)) {
    if (!name.includes("axis")) continue;
    const lines = { gridcolor: colour("--rule"), zerolinecolor: colour("--rule") };
    Object.assign(axis, lines, { title: { text: axis.title, standoff: 8 }, automargin: true, nticks: name[0] === "y" ? 5 : 0 });
  }
  const look = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("--faint"), family: "system-ui, sans-serif" },
    margin: { l: 50, r: 10, t: 10, b: 40 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  chart.style.height = `${layout.height}px`;
  Plotly.react(chart, data, { ...layout, ...look }, { displayModeBar: false, responsive: true });
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    draw(target);
  }
}, { rootMargin: "200px" });
const watchCharts = () => figures.forEach((_, chart) => watcher.observe(chart));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", watchCharts);
watchCharts();

// A conversation is built when it is opened, and the list a page at a time.
const PAGE = 200;
const episodes = [...document.querySelectorAll("script.episode")].map((script) => JSON.parse(script.textContent));
const section = document.getElementById("conversations");
const [form, list, more] = [".filters", ".episodes", ".more"].map((selector) => section.querySelector(selector));
let matching = [];

function step(said) {
  const box = said.speaker === "tool" ? "pre" : "p";
  return element("div", `step ${said.speaker} ${said.decisive ? "decisive" : ""}`, "",
    element("div", "label", said.label),
    said.reasoning && element("details", "", "", element("summary", "", "reasoning"), element("p", "", said.reasoning)),
    said.content && element(box, "", said.content),
    ...said.calls.map((call) => element("pre", "", call)),
    said.fault && element("p", "problem", said.fault),
    said.decisive && element("p", "problem", `Decisive point: ${said.decisive}`));
}

function row(episode) {
  const where = [form.run.hidden ? "" : episode.run, episode.trial ? `trial ${episode.trial}` : "", episode.cost];
  const details = element("details", "", "", element("summary", "", "",
    element("span", "", `task ${episode.task}`),
    element("span", `outcome ${episode.outcome}`, episode.outcome),
    element("span", "cost", where.filter(Boolean).join(" · "))));
  const fill = () => details.append(...episode.problems.map((problem) => element("p", "problem", problem)), ...episode.steps.map(step));
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

function showMore() {
  list.append(...matching.slice(list.childElementCount, list.childElementCount + PAGE).map(row));
  more.hidden = list.childElementCount >= matching.length;
}

function filter() {
  const task = form.task.value.trim();
  const isExact = episodes.some((episode) => episode.task === task);
  matching = episodes.filter((episode) => (isExact ? episode.task === task : episode.task.includes(task))
    && ["outcome", "run"].every((key) => [episode[key], ""].includes(form[key].value)));
  form.querySelector("output").textContent = `${matching.length} of ${episodes.length}`;
  list.replaceChildren();
  showMore();
}

for (const key of ["outcome", "run"]) {
  form[key].append(...[...new Set(episodes.map((episode) => episode[key]))].map((value) => new Option(value, value)));
}
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
document.querySelector(".grid")?.addEventListener("click", ({ target }) => {
  if (!target.dataset.task) return;
  [form.task.value, form.run.value, form.outcome.value] = [target.dataset.task, target.dataset.run, ""];
  filter();
  list.firstElementChild.open = true;
  section.scrollIntoView();
});
filter();
