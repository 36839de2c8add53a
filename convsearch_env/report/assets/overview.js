// The table, and the charts that explain it.

function metricsOf(summary) {
  return new Map(summary.metrics.map(([key, label, factor, decimals]) => [key, {
    key, label, factor,
    text: (value) => (value * factor).toFixed(decimals).replace("-", "−"),
    gap: (value) => signed(value * factor, decimals),
  }]));
}

function scoreCell(summary, metric, estimate, test, best) {
  if (!estimate) return el("td", { class: "hint" }, "–");
  const [mean, low, high, spread] = estimate;
  return el("td", {},
    el("span", { class: mean === best ? "value best" : "value" }, metric.text(mean)),
    spread != null && el("span", { class: "hint" }, ` ± ${metric.text(spread)}`),
    low != null && el("small", {}, `${metric.text(low)} to ${metric.text(high)}`),
    test && testMark(summary, metric, test));
}

function testMark(summary, metric, [difference, low, high, , adjusted]) {
  const verdict = adjusted >= summary.significance ? "" : difference > 0 ? "up" : "down";
  const bounds = low == null ? "" : `${metric.gap(low)} to ${metric.gap(high)}, `;
  return el("small", { class: `test ${verdict}`, title: `${bounds}p = ${adjusted.toPrecision(2)}` },
    metric.gap(difference), verdict && "†");
}

function showScores(summary, metrics) {
  const view = { baseline: summary.baseline, all: false };
  const holder = el("div", { class: "card scrolls" });
  const draw = () => {
    const shown = (view.all ? [...metrics.keys()] : summary.shown).map((key) => metrics.get(key));
    const rivals = summary.agents.filter((agent) => !agent.marks);
    const best = ({ key }) => /^(searches|invalid_rate|fallback_rate)$/.test(key) || rivals.length < 2 ? null
      : Math.max(...rivals.map((agent) => agent.estimates[key]?.[0] ?? -Infinity));
    const row = (agent, number) => el("tr", { class: number === view.baseline && "baseline" },
      el("th", { scope: "row" }, swatch(number), nameOf(agent),
        agent.runs > 1 && el("small", {}, `${agent.runs} runs`)),
      shown.map((metric) => scoreCell(summary, metric, agent.estimates[metric.key],
        summary.tests[view.baseline]?.[number][metric.key], best(metric))));
    show(holder, el("table", { class: "scores" },
      el("thead", {}, el("tr", {}, el("th", {}, "Agent"), shown.map((m) => el("th", {}, m.label)))),
      el("tbody", {}, summary.agents.map(row))));
  };
  const set = (key) => (value) => { view[key] = value; draw(); };
  const baselines = [[-1, "none"], ...summary.agents.map((agent, n) => [n, nameOf(agent)])];
  show(byId("scores"),
    heading("Scores", choice("Baseline", baselines, view.baseline, set("baseline")),
      choice("Columns", [[false, "main"], [true, "all"]], false, set("all"))),
    holder,
    el("p", { class: "hint" }, summary.method, " Bold is the best of the unmarked agents. † differs ",
      `from the baseline in a paired permutation test, at p under ${summary.significance} `,
      "after Holm's correction within each column."));
  draw();
}

function rewardCard(summary, metrics) {
  const terms = [...metrics.keys()].filter((key) => key.startsWith("return_"));
  const fills = ["#35618f", "#7fb5a5", "#e3b55b", "#b98bb3", "#9aa5b1"];
  const fill = (place) => fills[place % fills.length];
  const rows = summary.agents.map((agent) => ({
    name: nameOf(agent),
    text: metrics.get("return")?.text(agent.estimates.return[0]),
    pieces: terms.map((key, place) => {
      const value = agent.estimates[key]?.[0] ?? 0;
      return { value, fill: fill(place), tip: `${key.slice(7)} ${signed(value, 3)}` };
    }),
  }));
  return terms.length > 0 && card("Reward by term", "The mean per turn, weighted.", barChart(rows),
    el("p", { class: "legend" }, terms.map((key, place) => el("span", {},
      el("i", { class: "swatch", style: `background:${fill(place)}` }), key.slice(7)))));
}

function depthCard(summary, metric) {
  const lines = summary.agents.map((agent, number) => ({
    name: nameOf(agent), number,
    points: agent.byDepth[metric.key].map(([depth, mean, turns]) =>
      [depth, mean * metric.factor, `${metric.text(mean)} over ${count(turns / agent.runs)} turns`]),
  }));
  const length = Math.max(...lines.flatMap((line) => line.points.map(([depth]) => depth)));
  return card(`${metric.label} by turn`, "Later turns lean more on the history.",
    lineChart(lines, "turn in the conversation", {
      xTicks: Array.from({ length }, (_, place) => place + 1),
      xText: (depth) => depth + (depth === summary.deepest ? "+" : ""),
    }),
    legend(lines.map((line) => [line.number, line.name])));
}

function shiftCard(summary, metric) {
  const title = `${metric.label} at shifts of topic`;
  const groups = summary.agents.flatMap((agent, number) =>
    agent.byShift[metric.key].map(([shifts, mean, turns], place) => ({
      name: place ? "" : nameOf(agent),
      text: `${metric.text(mean)} ${shifts ? "shift" : "same"}`,
      pieces: [{ value: mean, fill: colour(number) + (shifts ? "" : "59"),
        tip: `${count(turns / agent.runs)} turns` }],
    })));
  if (!groups.length) return card(title, "This data has no titled gold passages to tell topics by.");
  return card(title, "A shift is a turn whose gold passages come from other articles than before.",
    barChart(groups));
}

function showAnalysis(summary, metrics) {
  const keys = Object.keys(summary.agents[0].byDepth).filter((key) => metrics.has(key));
  const grid = el("div", { class: "grid wide" });
  const draw = (key) => show(grid, rewardCard(summary, metrics),
    depthCard(summary, metrics.get(key)), shiftCard(summary, metrics.get(key)));
  const options = keys.map((key) => [key, metrics.get(key).label]);
  show(byId("analysis"), heading("Analysis", choice("Metric", options, keys[0], draw)), grid);
  draw(keys[0]);
}

function showActions(summary) {
  const cells = summary.agents.flatMap((agent) => agent.confusion);
  const labels = [...new Set(cells.map(([label]) => label))].sort();
  const taken = [...new Set([...labels, ...cells.map(([, action]) => action)])];
  const row = (agent, label) => {
    const turns = taken.map((action) =>
      agent.confusion.find((cell) => cell[0] === label && cell[1] === action)?.[2] ?? 0);
    const total = turns.reduce((sum, each) => sum + each) || 1;
    return el("tr", {}, el("th", { scope: "row" }, label), turns.map((number, place) => el("td",
      { class: taken[place] === label ? "right" : "wrong", style: `--share:${(45 * number) / total}%` },
      number ? count(number) : "·")));
  };
  show(byId("actions"), heading("Actions"),
    el("p", { class: "hint" }, "Turns by the right action (rows) and the first reply (columns)."),
    el("div", { class: "grid" }, summary.agents.map((agent, number) =>
      card([swatch(number), nameOf(agent)], agent.runs > 1 && `Summed over ${agent.runs} runs.`,
        el("table", { class: "confusion" },
          el("tr", {}, el("td", {}), taken.map((action) => el("th", {}, action || "none"))),
          labels.map((label) => row(agent, label)))))));
}

function showLearning(summary) {
  const trained = summary.agents.flatMap((agent, number) =>
    agent.curves.map((curves) => ({ name: nameOf(agent), number, curves })));
  const linesOf = (key, factor, faint) => trained.filter(({ curves }) => curves[key]).map((run) => ({
    ...run, faint,
    points: run.curves[key].map(([step, value]) =>
      [step, value * factor, `${+(value * factor).toFixed(3)} at step ${count(step)}`]),
  }));
  const cards = [
    ["Return", "Faint lines are the sampled training turns.", "return", 1],
    ["nDCG@3", "", "nDCG@3", 100], ["F1", "", "F1", 100], ["Action macro-F1", "", "action_macro_F1", 100],
  ].map(([title, hint, key, factor]) => {
    const lines = [...linesOf(key, factor, true), ...linesOf(`validation/${key}`, factor)];
    return lines.length > 0 && card(title, hint, lineChart(lines, "step", { fromZero: false }));
  });
  byId("learning").hidden = document.querySelector("[href='#learning']").hidden = !trained.length;
  show(byId("learning"), heading("Learning"),
    el("p", { class: "hint" }, "On the conversations that each run held out, under its own reward."),
    legend([...new Map(trained.map((run) => [run.number, run.name]))]),
    el("div", { class: "grid wide" }, cards));
}
