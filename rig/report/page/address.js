// The address is the page's only state, so links, reload, Back and Forward all work.
const FILTERS = ["q", "outcome", "profile", "benchmark", "group", "task"];
const OPENED = ["open", "beside", "message"];

function address() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...FILTERS, ...OPENED].map((name) => [name, given.get(name) ?? ""]));
}

const href = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
const filtersOf = (state) => Object.fromEntries(FILTERS.map((name) => [name, state[name]]));
const opening = (opened) => href({ ...filtersOf(address()), ...opened });

function go(target, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new Event("address"));
}

addEventListener("hashchange", () => dispatchEvent(new Event("address")));

// A link to a section keeps the filters, which its own address would drop.
document.querySelector("nav").addEventListener("click", (event) => {
  const target = event.target.hash && document.querySelector(event.target.hash);
  if (!target) return;
  event.preventDefault();
  if (!target.name) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.closest(".card").scrollIntoView();
});
