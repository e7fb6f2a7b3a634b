// Charts are drawn when they come into view, again when the theme changes, and all at once for printing.
const figures = new Map([...document.querySelectorAll(".chart")].map((chart) => [chart, chart.firstElementChild.textContent]));
const PRINTED_WIDTH = 640;

function draw(chart, width) {
  const theme = getComputedStyle(document.documentElement);
  const colour = (name) => theme.getPropertyValue(name).trim();
  const { data, layout } = JSON.parse(figures.get(chart), (key, value) => (key === "color" ? colour(value) : value));
  for (const [name, axis] of Object.entries(layout)) {
    if (!name.includes("axis")) continue;
    const lines = { gridcolor: colour("--rule"), zerolinecolor: colour("--rule") };
    Object.assign(axis, lines, { title: { text: axis.title, standoff: 8, font: { size: 12 } }, automargin: true, nticks: 6 });
  }
  const look = {
    width,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("--faint"), family: "system-ui, sans-serif" },
    hoverlabel: { bgcolor: colour("--card"), font: { color: colour("--ink") } },
    margin: { l: 50, r: 10, t: 10, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", itemclick: false, itemdoubleclick: false },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const isNew = !chart.on;
  chart.style.height = `${layout.height}px`;
  Plotly.react(chart, data, { ...layout, ...look }, { displayModeBar: false, showTips: false, responsive: !width });
  if (isNew) chart.on("plotly_click", ({ points: [point] }) => point.customdata && go(opening({ open: point.customdata })));
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    if (!document.documentElement.classList.contains("printing")) draw(target);
  }
}, { rootMargin: "200px" });
const watchCharts = () => figures.forEach((_, chart) => watcher.observe(chart));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", watchCharts);
watchCharts();

let openedToPrint = [];
addEventListener("beforeprint", () => {
  document.documentElement.classList.add("printing");
  openedToPrint = [...document.querySelectorAll(`${dialog.open ? "dialog" : "main"} details:not([open])`)];
  openedToPrint.forEach((details) => (details.open = true));
  if (!dialog.open) figures.forEach((_, chart) => draw(chart, PRINTED_WIDTH));
});
addEventListener("afterprint", () => {
  document.documentElement.classList.remove("printing");
  openedToPrint.forEach((details) => (details.open = false));
  watchCharts();
});
