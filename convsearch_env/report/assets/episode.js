// One turn: its history and labels, and what one or two agents did.

const LONGEST_MARK = 400;

function pattern(texts) {
  const sources = texts
    .map((text) => text.trim().replace(/[.!?]$/, ""))
    .filter((text) => text && text.length <= LONGEST_MARK && !/^(yes|no|unanswerable)$/i.test(text))
    .sort((first, second) => second.length - first.length)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const letter = "[\\p{Script=Latin}\\p{Script=Cyrillic}\\p{Script=Greek}\\p{N}]";
  return sources.length ? RegExp(`(?<!${letter})(?:${sources.join("|")})(?!${letter})`, "giu") : null;
}

// Highlights the reference answers, and underlines the agent's own.
function marked(text, references, answers) {
  const spans = (texts) => {
    const wanted = pattern(texts);
    return wanted ? [...text.matchAll(wanted)].map((m) => [m.index, m.index + m[0].length]) : [];
  };
  const [right, own] = [spans(references), spans(answers)];
  const cuts = [...new Set([0, text.length, ...right.flat(), ...own.flat()])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, place) => {
    const within = (found) => found.some(([from, to]) => from < end && end <= to);
    const piece = text.slice(cuts[place], end);
    const underlined = within(own) ? el("u", {}, piece) : piece;
    return within(right) ? el("mark", {}, underlined) : underlined;
  });
}

function passageView([id, title, text], isGold, references, answers) {
  return el("div", { class: isGold ? "passage gold" : "passage" },
    el("p", { class: "source" }, isGold && el("span", { class: "tag" }, "gold"),
      el("b", {}, title.replaceAll(" [SEP] ", " › ")), el("span", { class: "hint" }, id)),
    el("p", {}, marked(text, references, answers)));
}

function historyView(history, number) {
  const exchange = ([question, response]) =>
    [el("p", { class: "asked" }, question), el("p", { class: "replied" }, response)];
  const earlier = history.slice(0, -2);
  const cut = number - 1 > history.length ? ` of ${count(number - 3)}` : "";
  return el("div", { class: "history" },
    earlier.length > 0 && el("details", {},
      el("summary", {}, `Earlier exchanges (${earlier.length}${cut})`), earlier.map(exchange)),
    history.slice(-2).map(exchange));
}

function renderModelCall({ component, text, reasoning, failure }) {
  return el("details", { class: "model-call" },
    el("summary", {}, `${component}: ${failure ? `unusable output (${failure})` : "reasoning"}`),
    reasoning && el("p", { class: "reasoning" }, reasoning),
    text && el("p", {}, text));
}

function playView(player, place, play, turn, passages) {
  const answers = play.steps.filter((step) => step.kind === "answer").map((step) => step.text);
  const stepView = (step) => el("li", { class: "step" },
    step.reasoning && el("p", { class: "reasoning" }, step.reasoning),
    el("div", { class: "act" },
      el("span", { class: "tag", "data-kind": step.kind }, step.kind),
      el("span", { class: "text" }, step.text),
      el("span", { class: "rewards" }, Object.entries(step.rewards).map(([term, paid]) =>
        el("span", { class: paid < 0 ? "down" : "up" }, `${term} ${signed(paid, 2)}`)))),
    step.query && el("p", { class: "hint" }, "Searched for: ", step.query),
    step.hits?.length === 0 && el("p", { class: "hint" }, "No passage matches."),
    step.hits?.map(([number, isGold]) =>
      passageView(passages[number], isGold, turn.references, answers)),
    step.feedback && el("p", { class: "feedback" }, step.feedback));
  const scores = Object.entries(play.scores).map(([key, value]) => `${key} ${(100 * value).toFixed(0)}`);
  return el("article", { class: "play" },
    el("h4", {}, nameOf(player), el("span", { class: "hint" },
      [`return ${signed(player.returns[place], 2)}`, ...scores].join(" · "))),
    play.history && el("details", {}, el("summary", {}, "The history that this agent saw"),
      historyView(play.history, turn.number)),
    el("ol", {}, play.steps.map(stepView)),
    play.modelCalls.map(renderModelCall));
}

function episodeView(listing, place, part, players) {
  const [id, question, shifts] = listing.turns[place];
  const turn = part.turns[place % listing.partTurns];
  return [
    el("p", { class: "kicker" }, `Turn ${id}`, shifts && " · a shift of topic"),
    historyView(turn.history, turn.number),
    el("h3", { class: "question" }, question),
    el("div", { class: "labels" },
      el("p", {}, el("span", { class: "hint" }, "Right: "),
        turn.actions.map((kind) => el("span", { class: "tag", "data-kind": kind }, kind)),
        [...new Set(turn.references)].join("  |  ")),
      turn.gold.length > 0 && el("details", {},
        el("summary", {}, `Gold passages (${turn.gold.length})`),
        turn.gold.map((number) => passageView(part.passages[number], true, turn.references, [])))),
    el("div", { class: "plays" }, players.map((number) =>
      playView(listing.players[number], place, turn.plays[number], turn, part.passages))),
    el("p", { class: "hint" }, "In passages, ", el("mark", {}, "a reference answer"), " and ",
      el("u", {}, "the agent's answer"), "."),
  ];
}
