"use strict";
// Users' text enters the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const UTTERANCES_A_PAGE = 20;
const ROWS_A_PAGE = 15;
const DOUBTS = [0.9, 0.7, 0.5];
const MARGIN = 0.25; // seconds that are played on each side, since word times are estimates
const TAGS = [
  "fixed", "broken", "changed", "unchanged", "has errors", "correct",
  "corrected", "passed through", "no reference", "no hypothesis",
];
const collator = new Intl.Collator(undefined, { numeric: true });

function element(name, classes, ...children) {
  const node = document.createElement(name);
  if (classes) node.className = classes;
  node.append(...children);
  return node;
}

function button(classes, label, onclick) {
  return Object.assign(element("button", classes, label), { type: "button", onclick });
}

function number(value, digits = 0) {
  if (value === null) return "–";
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return (value || 0).toLocaleString("en", options);
}

function change(value) {
  const tone = value < 0 ? "good" : value > 0 ? "bad" : "";
  return element("span", tone, (value > 0 ? "+" : "") + number(value));
}

function folded(text) {
  return text.normalize("NFC").toLowerCase();
}

// Returns a function that shows a list in the section, a page at a time.
function paged(section, size, draw) {
  let items = [];
  function turnTo(page) {
    const pages = Math.max(Math.ceil(items.length / size), 1);
    page = Math.min(Math.max(Math.trunc(page) || 1, 1), pages);
    const first = (page - 1) * size;
    const shown = items.slice(first, first + size);
    section.querySelector(".rows").replaceChildren(...shown.map(draw));
    for (const { status, back, input, total, onward } of pagers) {
      status.textContent = items.length
        ? `${number(first + 1)}–${number(first + shown.length)} of ${number(items.length)}`
        : "Nothing matches";
      Object.assign(input, { value: page, max: pages });
      total.textContent = `/ ${number(pages)}`;
      back.disabled = page === 1;
      onward.disabled = page === pages;
    }
  }
  const pagers = [...section.querySelectorAll(".pager")].map((pager, isBelow) => {
    const input = Object.assign(element("input"), { type: "number", min: 1, ariaLabel: "Page" });
    const turnBy = (pages) => () => {
      turnTo(Number(input.value) + pages);
      if (isBelow) section.scrollIntoView();
    };
    input.onchange = turnBy(0);
    const parts = {
      status: element("output"),
      back: button("back", "Previous", turnBy(-1)),
      input,
      total: element("span"),
      onward: button("onward", "Next", turnBy(1)),
    };
    pager.append(...Object.values(parts));
    return parts;
  });
  return (list) => {
    items = list;
    turnTo(1);
  };
}

function drawScores({ searched, alone, weights }) {
  const names = searched.length > 1 ? data.systems : ["both"];
  const rows = searched.map((row, at) => [names[at], row]);
  rows.push(...alone.map((row, at) => [`${names[at]}, alone`, row]));
  const headings = data.scoreHeadings;
  // The old LM and the graph are left out where the input has neither.
  const columns = [...headings.keys()].filter(
    (at) => ![1, 2].includes(at) || rows.some(([, row]) => row?.[at]),
  );
  const cells = (row) => row
    ? columns.map((at) => element("td", "", number(row[at], at === headings.length - 2 ? 0 : 2)))
    : [Object.assign(element("td", "text", "not among the paths that the search scored"),
        { colSpan: columns.length })];
  const weighting = `scale ${+weights[0].toPrecision(4)}, penalty ${+weights[1].toPrecision(4)}`;
  const head = element("tr", "", element("th", "text", weighting),
    ...columns.map((at) => element("th", "", headings[at])));
  const body = rows.map(([name, row]) => element("tr", "", element("th", "text", name), ...cells(row)));
  return element("div", "scores scrolls",
    element("table", "", element("thead", "", head), element("tbody", "", ...body)));
}

// Returns a function that plays a span of an utterance's sound, and marks a node meanwhile.
function setUpPlayer(audio) {
  let loaded, marked, timer;
  function stop() {
    audio.pause();
    clearInterval(timer);
    marked?.classList.remove("playing");
    marked = null;
  }
  audio.onended = stop;
  audio.onerror = () => {
    stop();
    audio.closest("section").querySelector(".note")
      .replaceWith(element("p", "note warning", "This browser cannot play Opus sound."));
  };
  addEventListener("keydown", (event) => event.key === "Escape" && stop());
  return (sound, start, end, node) => {
    const wasPlaying = marked === node;
    stop();
    if (wasPlaying) return;
    if (loaded !== sound) {
      const text = atob(sound.textContent);
      const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
      URL.revokeObjectURL(audio.src);
      audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/ogg" }));
      loaded = sound;
    }
    const { offset } = sound.dataset;
    audio.currentTime = Math.max(start - offset - MARGIN, 0);
    audio.play().catch(() => {}); // the next click may interrupt it
    (marked = node).classList.add("playing");
    // `timeupdate` comes too seldom to stop after one word.
    timer = setInterval(() => audio.currentTime >= end - offset + MARGIN && stop(), 10);
  };
}

// The words from `first` to `last`, marked by their confidence. A click plays one that has sound.
function drawWords({ id, tokens, confidences, spans }, first = 0, last = tokens.length) {
  const sound = sounds.get(id);
  const line = element("bdi");
  for (let at = first; at < last; at++) {
    const level = DOUBTS.filter((limit) => confidences?.[at] < limit).length;
    const word = element("span", level ? `doubt${level}` : "", tokens[at]);
    if (confidences) word.title = number(confidences[at], 3);
    if (sound) {
      word.classList.add("word");
      word.onclick = () => play(sound, ...spans[at], word);
    }
    line.append(word, " ");
  }
  return line;
}

function expectedErrors(confidences = []) {
  return confidences.reduce((sum, confidence) => sum + 1 - confidence, 0);
}

function clock(seconds) {
  const digits = (value) => String(Math.floor(value)).padStart(2, "0");
  return [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(digits).join(":");
}

function drawPassage({ utterance, first, last, doubt }) {
  const [start, end] = [utterance.spans[first][0], utterance.spans[last - 1][1]];
  const time = button("time", `▶ ${clock(start)}`, () => play(sounds.get(utterance.id), start, end, time));
  const about = `${utterance.recording}; wrong words to expect: ${number(doubt, 1)}`;
  return element("div", "passage", time,
    element("p", "", drawWords(utterance, first, last)), element("span", "counts", about));
}

function setUpPassages(section) {
  const all = data.utterances.filter(({ id }) => sounds.has(id)).flatMap((utterance) =>
    utterance.passages.map((first, at) => {
      const last = utterance.passages[at + 1] ?? utterance.tokens.length;
      const text = folded(` ${utterance.recording} \n ${utterance.tokens.slice(first, last).join(" ")} `);
      return { utterance, first, last, text, doubt: expectedErrors(utterance.confidences?.slice(first, last)) };
    }));
  const [search, order] = section.querySelectorAll("[type=search], select");
  const show = paged(section, ROWS_A_PAGE, drawPassage);
  const update = () => {
    const query = folded(search.value);
    const found = all.filter((each) => each.text.includes(query));
    show(order.value === "doubt" ? found.sort((a, b) => b.doubt - a.doubt) : found);
  };
  search.oninput = order.onchange = update;
  update();
}

function drawCorrection([hypothesis, written, rules]) {
  const why = rules.map(([rule, weight]) => `${rule} (${weight > 0 ? "+" : ""}${weight})`);
  return [`${hypothesis} → ${written || "(nothing)"} `, element("span", "counts", `by ${why.join("; ")}`)];
}

function drawUtterance(utterance) {
  const { id, tags, errors, oracle, lines, reference, scores, confidences, rank } = utterance;
  const line = (name, ...words) => [
    element("dt", "", name),
    Object.assign(element("dd", "", ...words), { dir: "auto" }),
  ];
  const marked = (runs) => runs.length
    ? runs.flatMap(([classes, text]) => [element("span", classes, text), " "])
    : [element("i", "", "no words")];
  const transcripts = tags.includes("unchanged")
    ? line("both", ...marked(lines[0]))
    : lines.flatMap((runs, at) => line(data.systems[at], ...marked(runs)));
  const corrections = (utterance.corrections ?? [])
    .flatMap((each) => line("corrected", ...drawCorrection(each)));
  const badges = tags.filter((tag, at) => !at || TAGS.indexOf(tag) > TAGS.indexOf("correct"));
  const counts = errors
    ? `errors: ${errors.join(" → ")}${oracle === undefined ? "" : `, oracle ${oracle}`}`
    : "";
  const expected = confidences ? `wrong words to expect: ${number(rank.doubt, 1)}` : "";
  return element("article", "",
    element("div", "title",
      element("h3", "", id),
      ...badges.map((tag) => element("span", `badge ${tag}`, tag)),
      element("span", "counts", [counts, expected].filter(Boolean).join("; "))),
    element("dl", "", ...(errors ? line("reference", reference) : []), ...transcripts, ...corrections),
    ...(confidences ? [element("p", "doubts", drawWords(utterance))] : []),
    ...(scores ? [drawScores(scores)] : []));
}

// Returns a function that narrows the list to the utterances that pass a named test.
function setUpUtterances(section) {
  const all = data.utterances;
  for (const each of all) {
    const hypothesis = each.lines.map((runs) =>
      runs.filter(([classes]) => !classes.includes("missed")).map(([, text]) => text).join(" "));
    each.text = folded(["", each.id, each.reference ?? "", ...hypothesis, ""].join(" \n "));
    const differences = each.lines.flat().filter(([classes]) => classes.includes("differs"));
    each.rank = {
      change: each.errors ? Math.abs(each.errors.at(-1) - each.errors[0]) : 0,
      differences: differences.length,
      errors: each.errors?.at(-1) ?? 0,
      doubt: expectedErrors(each.confidences),
    };
  }
  const orders = {
    change: (a, b) => b.rank.change - a.rank.change || b.rank.differences - a.rank.differences,
    errors: (a, b) => b.rank.errors - a.rank.errors,
    doubt: (a, b) => b.rank.doubt - a.rank.doubt,
    input: () => 0,
  };
  const [search, order] = section.querySelectorAll("[type=search], select");
  const show = paged(section, UTTERANCES_A_PAGE, drawUtterance);
  const tags = ["all", ...TAGS.filter((tag) => all.some((each) => each.tags.includes(tag)))];
  const chips = tags.map((tag) => button("chip", "", () => update({ tag })));
  const widen = button("chip narrowed", "", () => update({ only: null }));
  section.querySelector(".chips").append(...chips, widen);
  const state = { tag: "all", only: null };

  function update(changes) {
    const { tag, only } = Object.assign(state, changes);
    const query = folded(search.value);
    const found = all.filter((each) => each.text.includes(query) && (!only || only.test(each)));
    const tagged = (name) => found.filter((each) => name === "all" || each.tags.includes(name));
    tags.forEach((name, at) => {
      chips[at].replaceChildren(`${name} `, element("b", "", number(tagged(name).length)));
      chips[at].ariaPressed = name === tag;
    });
    Object.assign(widen, { hidden: !only, textContent: only ? `${only.name} ✕` : "" });
    show(tagged(tag).sort(orders[order.value]));
  }

  search.oninput = order.onchange = () => update({});
  section.querySelector("[type=checkbox]")?.addEventListener("change", (event) =>
    section.classList.toggle("without-scores", !event.target.checked));
  update({});
  return (name, test) => {
    search.value = "";
    update({ tag: "all", only: { name, test } });
    section.scrollIntoView();
  };
}

function setUpTable(section, { columns, rows }, choose) {
  const isText = (at) => columns[at].digits === null;
  const items = rows.map((row, index) => {
    return { row, index, text: folded(` ${row.filter((_, at) => isText(at)).join(" ")} `) };
  });
  function draw({ row, index }) {
    const cells = row.map((value, at) => {
      if (isText(at)) return element("td", "text", element(at ? "bdi" : "button", "", value || "–"));
      return element("td", "", columns[at].isChange ? change(value) : number(value, columns[at].digits));
    });
    return Object.assign(element("tr", "", ...cells), { onclick: () => choose(row, index) });
  }
  const search = section.querySelector("[type=search]");
  const show = paged(section, ROWS_A_PAGE, draw);
  const update = () => {
    const query = folded(search.value);
    show(items.filter((item) => item.text.includes(query)));
  };
  function sortBy(at) {
    const sorted = headings[at].ariaSort;
    const sign = (sorted ? sorted === "descending" : isText(at)) ? 1 : -1;
    const compare = isText(at) ? collator.compare : (a, b) => a - b;
    items.sort((a, b) => sign * compare(a.row[at], b.row[at]));
    for (const heading of headings) heading.ariaSort = null;
    headings[at].ariaSort = sign > 0 ? "ascending" : "descending";
    update();
  }
  const headings = columns.map(({ name }, at) =>
    element("th", isText(at) ? "text" : "", button("", name, () => sortBy(at))));
  section.querySelector("thead").append(element("tr", "", ...headings));
  search.oninput = update;
  update();
}

for (const each of data.utterances) each.tokens = each.words?.split(" ");
const sounds = new Map([...document.querySelectorAll("[data-sound]")].map((x) => [x.dataset.sound, x]));
const play = sounds.size ? setUpPlayer(document.querySelector("audio")) : null;
if (play) setUpPassages(document.getElementById("passages"));
const narrow = setUpUtterances(document.getElementById("utterances"));
setUpTable(document.getElementById("recordings"), data.recordings, ([name]) =>
  narrow(`recording ${name}`, (each) => each.recording === name));
if (document.getElementById("confusions")) {
  setUpTable(document.getElementById("confusions"), data.confusions, ([reference, hypothesis], index) =>
    narrow(`${reference || "–"} → ${hypothesis || "–"}`, (each) => each.confusions?.includes(index)));
}
