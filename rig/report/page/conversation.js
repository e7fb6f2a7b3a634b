// An opened episode, alone or beside another.
const episodes = [...document.querySelectorAll("script.episode")].map((script) => JSON.parse(script.textContent));
const byKey = new Map(episodes.map((episode) => [episode.key, episode]));
const varies = (name) => episodes.some((episode) => episode[name] !== episodes[0][name]);
const namedBy = ["profile", "benchmark", "trial"].filter(varies);
const dialog = document.querySelector("dialog");

const whose = (episode) => namedBy.map((name) => (name === "trial" ? `trial ${episode.trial}` : episode[name])).join(" · ");
const outcome = (episode) => element("span", `outcome ${episode.result}`, words(episode.outcome));
const link = (opened, ...children) => element("a", { href: opening(opened) }, ...children);
const folded = (title, ...children) => element("details", "", element("summary", "", title), ...children);
const list = (lines) => element("ul", "", lines.map((line) => element("li", "", line)));

function signals(answers) {
  const chance = ({ yes }) => (yes === null ? "unknown" : `${Math.round(yes * 100)}%`);
  const brief = (each) => element("span", each.yes > 0.5 ? "yes" : "", `${words(each.name)} ${chance(each)}`);
  return [...Map.groupBy(answers, (each) => each.judge)].map(([judge, own]) => element("details", "signals",
    element("summary", "", `Chance of yes, judged by ${judge}:`, own.flatMap((each) => [" ", brief(each)])),
    list(own.map((each) => `${each.question} ${chance(each)}`))));
}

function call(text, terms, isWrong) {
  const start = text.indexOf("(");
  const shown = text.length < 100 ? text : `${text.slice(0, start)}(${indented(text.slice(start + 1, -1))})`;
  return element("pre", isWrong ? "call wrong" : "call", highlighted(shown, terms));
}

function step(episode, said, terms, isPaired) {
  const { failure } = episode;
  const isDecisive = said.number !== undefined && said.number === failure?.message;
  const number = said.number && (isPaired ? element("b", "", said.number) : link({ open: episode.key, message: said.number }, said.number));
  const reasoning = said.reasoning && folded("reasoning", element("p", "", highlighted(said.reasoning, terms)));
  if (reasoning) reasoning.open = reasoning.querySelector("mark") !== null;
  const isResult = said.speaker === "tool";
  const made = element("div", { className: `step ${said.speaker}${isDecisive ? " decisive" : ""}`, tabIndex: -1 },
    element("div", "label", isPaired && element("b", "side", sideName(episode, isPaired)), number, " ", episode.scenario ? said.label.replace(/^user/, "customer") : said.label),
    reasoning,
    said.content && element(isResult ? "pre" : "p", isResult ? "result" : "", highlighted(isResult ? indented(said.content) : said.content, terms)),
    (said.calls ?? []).map((text, place) => call(text, terms, isDecisive && place === failure.call)),
    said.fault && element("p", "problem", said.fault),
    isDecisive && element("p", "problem", `Decisive: ${failure.reason}`),
    said.signals && signals(said.signals));
  made.dataset.number = said.number ?? "";
  return made;
}

const STATUS = { matched: "matches", differs: "differs", missing: "never made", extra: "not in the reference", refused: "refused by the tool" };

function callTable(episode, pairs) {
  const side = (label, shown, otherwise, ...after) => {
    const lines = shown?.arguments.map(([name, value, differs]) => element("div", "", element(differs ? "mark" : "span", differs ? "differs" : "", `${name}: ${value}`)));
    const cell = element("td", "", shown ? element("code", "", element("b", "", shown.name), lines) : element("span", "key", otherwise), ...after);
    cell.dataset.label = label;
    return cell;
  };
  const row = (pair) => element("tr", "",
    element("th", { scope: "row", className: pair.status === "matched" || pair.write === false ? "" : "problem" }, STATUS[pair.status], pair.times > 1 && `, ${pair.times} times`),
    side("reference", pair.reference, "none"),
    side("made", pair.made, "none", pair.message && link({ open: episode.key, message: pair.message }, `message ${pair.message}${pair.by === "user" ? ", by the customer" : ""}`)));
  const header = ["", "The reference solution's call", "The call that was made"].map((title) => element("th", { scope: "col" }, title));
  return element("table", "calls", element("thead", "", element("tr", "", header)), element("tbody", "", pairs.map(row)));
}

const scenario = (episode) => episode.scenario && folded("The customer's scenario", element("p", "scenario", episode.scenario.replace(/\n\s*\n/g, "\n")));

function explanation(episode) {
  const { failure } = episode;
  const told = scenario(episode);
  if (!failure) return [told];
  if (told) told.open = true;
  const [reads, writes] = [true, false].map((isRead) => failure.calls.filter((pair) => (pair.write === false) === isRead));
  const missing = writes.filter((pair) => pair.write && pair.status === "missing").map((pair) => pair.reference.name);
  const others = failure.problems.filter((problem) => problem !== failure.reason);
  return [
    element("p", `reason ${episode.result}`, failure.reason, " ", failure.message && link({ open: episode.key, message: failure.message }, `Go to message ${failure.message}`)),
    writes.length > 0 && callTable(episode, writes),
    missing.length > 0 && element("p", "missing", element("b", "", "Missing writes: "), missing.join(", ")),
    reads.length > 0 && folded(`Calls that change nothing (${reads.length})`, callTable(episode, reads)),
    others.length > 0 && element("div", "problems", element("h3", "", episode.outcome === "failed" ? "Failed checks" : "What happened"), list(others)),
    told,
  ];
}

function alone(episode, terms) {
  const rival = (other) => element("li", "", link({ open: episode.key, beside: other.key }, `${whose(other)}, ${words(other.outcome)}`));
  const rivals = episode.rivals.map((key) => byKey.get(key)).filter(Boolean);
  return [
    element("p", "context", outcome(episode), " ", [whose(episode), episode.cost].filter(Boolean).join(" · ")),
    ...explanation(episode),
    rivals.length > 0 && element("div", "rivals", "Side by side with:", element("ul", "", rivals.map(rival))),
    element("h3", "", "Conversation"),
    episode.steps.length ? episode.steps.map((said) => step(episode, said, terms)) : element("p", "key", "No message was stored."),
  ];
}

const sideName = (episode, both) => (both[0].profile === both[1].profile ? `trial ${episode.trial}` : episode.short);

// Two conversations part at the first tool call that differs. Wording differs almost at once, so it counts only after that.
function parting(both) {
  const calls = both.map(({ steps }) => steps.flatMap((said, place) => (said.number && said.calls ? said.calls.map((text) => ({ text, place })) : [])));
  const firstUnlike = ([ours, theirs], read) => [...Array(Math.max(ours.length, theirs.length)).keys()].find((place) => read(ours[place]) !== read(theirs[place]));
  const shared = firstUnlike(calls, (made) => made?.text);
  if (shared === undefined) {
    const place = firstUnlike(both.map(({ steps }) => steps), (said) => said && (said.content ?? ""));
    if (place === undefined) return { places: [0, 0], sentence: "They said and called the same throughout." };
    return { places: [place, place], sentence: "They made the same tool calls. Their words part here." };
  }
  const nextReply = (steps, after) => steps.findIndex((said, place) => place > after && said.speaker === "agent");
  const places = calls.map((own, side) => {
    const last = own.at(-1)?.place ?? 0;
    return own[shared]?.place ?? Math.max(nextReply(both[side].steps, last), last);
  });
  const stopped = both.find((_, side) => !calls[side][shared]);
  return { places, sentence: `They part here, at tool call ${shared + 1}${stopped ? `: ${sideName(stopped, both)} made no further call` : ""}.` };
}

function sideBySide(both, terms) {
  const { places, sentence } = parting(both);
  const rows = (sides) => Array.from({ length: Math.max(...sides.map((steps) => steps.length)) }, (_, place) => element("div", "pair",
    sides.map((steps, side) => (steps[place] ? step(both[side], steps[place], terms, both) : element("div", "")))));
  const heading = (episode) => element("div", "", element("h3", "", whose(episode), " ", outcome(episode)),
    episode.failure && element("p", `reason ${episode.result}`, episode.failure.reason), link({ open: episode.key }, "Open it alone"));
  const before = both.map(({ steps }, side) => steps.slice(0, places[side]));
  return [
    element("div", "pair", both.map(heading)),
    scenario(both[0]),
    Math.max(...places) > 0 && folded("Earlier messages", rows(before)),
    element("p", "parting", sentence),
    rows(both.map(({ steps }, side) => steps.slice(places[side]))),
  ];
}

function fillDialog({ open, beside, q }) {
  const both = [open, beside].filter(Boolean).map((key) => byKey.get(key));
  const isKnown = both.every(Boolean);
  const title = element("h2", { id: "opened", tabIndex: -1 }, isKnown ? `Task ${both[0].task}` : "No such episode");
  const body = !isKnown ? [element("p", "", "The link names an episode that this report does not have.")]
    : beside ? sideBySide(both, searchTerms(q)) : alone(both[0], searchTerms(q));
  dialog.replaceChildren(element("button", { onclick: closeEpisode }, "Close"), element("div", "body", title, ...body));
}

const closeEpisode = () => go(opening({}));
let shownInDialog = "";

function showOpened() {
  const state = address();
  const wanted = state.open && opening({ open: state.open, beside: state.beside });
  if (wanted && wanted !== shownInDialog) fillDialog(state);
  shownInDialog = wanted;
  if (!wanted) return dialog.close();
  if (!dialog.open) dialog.showModal();
  focusMessage();
}

function focusMessage() {
  const message = [...dialog.querySelectorAll(".step")].find((each) => each.dataset.number && each.dataset.number === address().message);
  (message ?? dialog.querySelector("h2")).focus({ preventScroll: true });
  if (message) message.scrollIntoView({ block: "start" });
  else dialog.scrollTop = 0;
}

dialog.addEventListener("close", () => !dialog.open && address().open && closeEpisode());
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog) closeEpisode();
  else if (target.hash === location.hash) focusMessage(); // the address stays, so nothing else would move
});
addEventListener("address", showOpened);
showOpened();
