const [summary, listing] = await Promise.all(["summary", "listing"].map(unpacked));
const metrics = metricsOf(summary);
document.title = byId("title").textContent = summary.title;
show(byId("caveats"), summary.caveats.map((text) => el("li", {}, text)));
showScores(summary, metrics);
showAnalysis(summary, metrics);
showActions(summary);
showLearning(summary);
showEpisodes(listing);
