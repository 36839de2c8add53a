// The list of turns with its filters. Only the rows in reach and the open turn are drawn.

const ROWS_AT_ONCE = 100;
const FAULTS = [[1, "missed retrieval"], [2, "wrong action"], [4, "invalid"], [8, "fallback"]];

function showEpisodes(listing) {
  const { turns, players } = listing;
  const texts = turns.map(([id, question]) => `${id} ${question}`.toLowerCase());
  const total = (player) => (player.marks ? -Infinity : player.returns.reduce((a, b) => a + b));
  const totals = players.map(total);
  const view = { first: totals.indexOf(Math.max(...totals)), second: -1, filter: "all", words: "" };
  const gap = (place) => players[view.first].returns[place] - players[view.second]?.returns[place];
  const filters = new Map([
    ["all", () => true],
    ...FAULTS.map(([bit, name]) => [name, (place) => players[view.first].faults[place] & bit]),
    ["shifts of topic", (place) => turns[place][2]],
    ["higher return than the other", (place) => gap(place) > 0],
    ["lower return than the other", (place) => gap(place) < 0],
  ]);
  const list = el("div", { class: "list", onscroll: growIfAtEnd, onkeydown: stepByKey });
  const tally = el("p", { class: "hint", id: "tally", role: "status" });
  const detail = el("div", { class: "detail", id: "detail" });
  let matches = [];
  let opened;

  const chosen = () => [view.first, view.second].filter((number) => number >= 0);

  function row(place) {
    const faults = FAULTS.filter(([bit]) => players[view.first].faults[place] & bit);
    return el("button",
      { "data-place": place, "aria-current": place === opened, onclick: () => open(place) },
      el("span", { class: "text" }, turns[place][1]),
      el("span", { class: "number" }, chosen().map((number) =>
        players[number].returns[place].toFixed(2)).join(" | ")),
      el("small", {}, turns[place][0], faults.map(([, name]) => el("em", {}, name))));
  }

  function grow() {
    const drawn = list.childElementCount;
    list.append(...matches.slice(drawn, drawn + ROWS_AT_ONCE).map(row));
  }

  function growIfAtEnd() {
    if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) grow();
  }

  function stepByKey(event) {
    const side = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    const neighbour = side && event.target[side];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.focus();
    neighbour.click();
  }

  async function open(place) {
    opened = place;
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    if (place === undefined) return show(detail, el("p", { class: "hint" }, "No turn matches."));
    list.querySelector(`[data-place="${place}"]`)?.setAttribute("aria-current", true);
    const part = await unpacked(`part-${Math.floor(place / listing.partTurns)}`);
    // Another turn may have been chosen in the meantime.
    if (opened === place) show(detail, episodeView(listing, place, part, chosen()));
  }

  function filter() {
    const [passes, words] = [filters.get(view.filter), view.words.toLowerCase().trim()];
    matches = [...turns.keys()].filter((place) => passes(place) && texts[place].includes(words));
    const lacksOther = view.filter.endsWith("other") && view.second < 0;
    show(tally, lacksOther ? "Choose an agent to stand beside it."
      : `${count(matches.length)} of ${count(turns.length)} turns`);
    list.replaceChildren();
    grow();
    open(matches.includes(opened) ? opened : matches[0]);
  }

  const set = (key) => (value) => { view[key] = value; filter(); };
  const agents = players.map((player, number) => [number, nameOf(player)]);
  show(byId("episodes"),
    heading("Episodes", choice("Agent", agents, view.first, set("first")),
      choice("Beside", [[-1, "none"], ...agents], -1, set("second")),
      choice("Show", [...filters.keys()].map((name) => [name, name]), "all", set("filter")),
      el("input", { type: "search", placeholder: "Question or turn id", "aria-label": "Find",
        oninput: (event) => set("words")(event.target.value) })),
    el("div", { class: "card browser" }, el("aside", {}, tally, list), detail));
  filter();
}
