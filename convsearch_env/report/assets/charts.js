// Lines in SVG, and bars in plain elements.

function ticks(low, high, smallestStep = 0) {
  const rough = Math.max((high - low) / 5, smallestStep) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(2, Math.ceil(high / step) - first + 1);
  return Array.from({ length }, (_, place) => +((first + place) * step).toPrecision(10));
}

// A line has a `name`, a `number` for its colour, `points` of [x, y, tip], and may be `faint`.
function lineChart(lines, xTitle, { xTicks, xText = count, fromZero = true } = {}) {
  const [width, height, left, right, top, bottom] = [520, 250, 42, 18, 10, 40];
  const points = lines.flatMap((line) => line.points);
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  xTicks ??= ticks(0, Math.max(...xs), 1);
  const yTicks = ticks(Math.min(...ys, fromZero ? 0 : Infinity), Math.max(...ys));
  const along = (marks, start, end) => (value) =>
    start + ((value - marks[0]) / (marks.at(-1) - marks[0] || 1)) * (end - start);
  const x = along(xTicks, left, width - right);
  const y = along(yTicks, height - bottom, top);
  const drawn = ({ name, number, points, faint }) =>
    svg("g", { class: faint ? "line faint" : "line", style: `color:${colour(number)}` },
      svg("polyline", { points: points.map((point) => [x(point[0]), y(point[1])]).join(" ") }),
      !faint && points.map((point) =>
        svg("circle", { cx: x(point[0]), cy: y(point[1]), r: 3 },
          svg("title", {}, `${name}: ${point[2]}`))));
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": xTitle },
    yTicks.map((tick) => [
      svg("line", { x1: left, x2: width - right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
    ]),
    xTicks.map((tick) => svg("text", { x: x(tick), y: height - bottom + 17 }, xText(tick))),
    svg("text", { x: (left + width - right) / 2, y: height - 4 }, xTitle),
    lines.map(drawn));
}

// A row has a `name`, a `text`, and `pieces` of {value, fill, tip} that stack away from zero.
function barChart(rows) {
  const reach = (sign) => Math.max(0, ...rows.map((row) =>
    row.pieces.reduce((sum, piece) => sum + Math.max(0, sign * piece.value), 0)));
  const [below, span] = [reach(-1), reach(-1) + reach(1) || 1];
  const track = (pieces) => {
    let [low, high] = [below, below];
    return pieces.map(({ value, fill, tip }) => {
      const start = value < 0 ? (low += value) : (high += value) - value;
      const place = `left:${(100 * start) / span}%;width:${(100 * Math.abs(value)) / span}%`;
      return el("i", { title: tip, style: `${place};background:${fill}` });
    });
  };
  return el("div", { class: "bars" }, rows.map((row) => [
    el("span", { class: "name", title: row.name }, row.name),
    el("span", { class: "track" }, track(row.pieces)),
    el("span", { class: "number" }, row.text),
  ]));
}
