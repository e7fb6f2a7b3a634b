// The list of episodes, and its filters.
const PAGE = 25;
const section = document.getElementById("conversations");
const [form, rows, more, count, clear] = [".filters", ".episodes", ".more", "output", ".clear"].map((selector) => section.querySelector(selector));
const taskIds = new Set(episodes.map((episode) => episode.task));
let matching = [];
let listed = null;

const parts = (episode) => episode.steps.flatMap((said) => [...(said.calls ?? []), said.content, said.reasoning, said.fault].filter(Boolean));
const textOf = (episode) => (episode.text ??= searchable(unescaped([episode.task, ...parts(episode)].join("\n"))));

const OUTCOMES = { not_passed: (episode) => episode.scored && episode.result !== "passed", flipped: (episode) => episode.flip };
const MATCHES = {
  outcome: (episode, wanted) => (Object.hasOwn(OUTCOMES, wanted) ? OUTCOMES[wanted](episode) : episode.outcome === wanted),
  profile: (episode, wanted) => episode.profile === wanted,
  benchmark: (episode, wanted) => episode.benchmark === wanted,
  group: (episode, wanted) => episode.groups.includes(wanted),
  task: (episode, wanted) => (taskIds.has(wanted) ? episode.task === wanted : searchable(episode.task).includes(searchable(wanted))),
};

function excerpt(episode, terms) {
  const text = parts(episode).map(unescaped).find((part) => searchable(part).includes(terms[0]));
  const at = text && searchable(text).indexOf(terms[0]);
  return text && element("span", "excerpt", at > 40 && "…", highlighted(text.slice(Math.max(0, at - 40), at + 100), terms), at + 100 < text.length && "…");
}

function row(episode, state, terms) {
  return element("li", "", link(state.outcome === "flipped" ? episode.flip : { open: episode.key },
    element("b", "", `task ${episode.task}`), " ", outcome(episode), " ",
    element("span", "cost", [whose(episode), episode.cost].filter(Boolean).join(" · ")),
    episode.failure && element("span", "why", episode.failure.reason),
    terms.length > 0 && excerpt(episode, terms)));
}

function showMore(most) {
  const [state, shown] = [address(), rows.childElementCount];
  rows.append(...matching.slice(shown, shown + most).map((episode) => row(episode, state, searchTerms(state.q))));
  const left = matching.length - rows.childElementCount;
  Object.assign(more, { hidden: !left, textContent: `Show more (${left.toLocaleString("en")} left)` });
  return rows.children[shown]?.firstChild;
}

function showList() {
  const state = address();
  const filters = href(filtersOf(state));
  if (filters === listed) return;
  listed = filters;
  for (const name of FILTERS) if (form[name].value !== state[name]) form[name].value = state[name];
  const terms = searchTerms(state.q);
  const tests = Object.entries(MATCHES).filter(([name]) => state[name].trim());
  matching = episodes.filter((episode) => tests.every(([name, test]) => test(episode, state[name].trim())) && terms.every((term) => textOf(episode).includes(term)));
  count.textContent = !episodes.length ? "No episode has been played yet."
    : matching.length ? `${matching.length.toLocaleString("en")} of ${plural(episodes.length, "episode")}`
      : `None of the ${plural(episodes.length, "episode")} matches. Try fewer words, or clear the filters.`;
  clear.hidden = filters === "#";
  rows.replaceChildren();
  showMore(PAGE);
}

function revealList() {
  section.scrollIntoView();
  (rows.querySelector("a") ?? form.q).focus({ preventScroll: true });
}

if (episodes.some(OUTCOMES.flipped)) form.outcome.append(new Option("failed where another profile passed", "flipped"));
for (const [name, key] of [["outcome", "outcome"], ["profile", "profile"], ["benchmark", "benchmark"], ["group", "groups"]]) {
  const values = [...new Set(episodes.flatMap((episode) => episode[key]))];
  const label = (value) => (name !== "outcome" ? value : value === "failed" ? "failed its checks" : words(value));
  form[name].append(...(name === "group" ? values.sort() : values).map((value) => new Option(label(value), value)));
  form[name].parentElement.hidden = name !== "outcome" && values.length < 2;
}

// Typing on in one field rewrites its step in the history, so that Back does not undo letter by letter.
let typedAt = null;
form.addEventListener("input", ({ target }) => {
  const isTypingOn = typedAt?.target === target && typedAt.hash === location.hash && target.tagName === "INPUT";
  go(href(Object.fromEntries(new FormData(form))), isTypingOn);
  typedAt = { target, hash: location.hash };
});
form.addEventListener("submit", (event) => event.preventDefault());
clear.addEventListener("click", () => (go(location.pathname + location.search), form.q.focus()));
more.addEventListener("click", () => showMore(4 * PAGE).focus());

// The links in tables were written before any filter was set.
document.querySelector("main").addEventListener("click", (event) => {
  const given = event.target.closest("a")?.hash;
  if (!given?.includes("=") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const wanted = Object.fromEntries(new URLSearchParams(given.slice(1)));
  go(wanted.open ? opening(wanted) : given);
  if (!wanted.open) revealList();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target.matches("input, select")) return;
  event.preventDefault();
  form.q.focus();
});

addEventListener("address", showList);
showList();
if (listed !== "#") section.scrollIntoView();

// The text to search is prepared in small parts once the page is up, so that the first search is as quick as the rest.
(function prepare(from) {
  if (from < episodes.length) setTimeout(() => (episodes.slice(from, from + 50).forEach(textOf), prepare(from + 50)));
})(0);
