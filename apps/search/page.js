// Searches as the reader types. What a document holds enters the page only as text nodes.

const PAGE = 20, MOST = 1000, PAUSE = 80;
const form = document.forms[0], box = form.elements.q;
const [size, status, hits, more, template] = ["size", "status", "hits", "more", "hit"].map(
  (id) => document.getElementById(id),
);
let wanted = PAGE, timer, running;

const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function get(path, signal) {
  const response = await fetch(new URL(path, location.origin), { signal });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function highlighted({ snippet, highlights }) {
  // Highlights count code points, where a string's own indexes count UTF-16 units.
  const points = [...snippet], parts = [];
  let at = 0;
  for (const [start, end] of highlights) {
    parts.push(points.slice(at, start).join(""), element("mark", points.slice(start, end).join("")));
    at = end;
  }
  return [...parts, points.slice(at).join("")];
}

function card(hit, rank) {
  const item = template.content.firstElementChild.cloneNode(true);
  item.querySelector(".name").append(hit.document);
  item.querySelector(".score").append(
    rank === "bm25" ? `score ${hit.score.toPrecision(3)}` : counted(hit.score, "time"),
  );
  item.querySelector(".snippet").append(...highlighted(hit));
  for (const [word, count] of Object.entries(hit.counts)) {
    const chip = element("span", element("bdi", word), " ", element("b", count.toLocaleString("en")));
    chip.classList.toggle("absent", !count);
    item.querySelector(".counts").append(chip);
  }
  return item;
}

function show(message, cards = [], { failed = false, hasMore = false } = {}) {
  status.textContent = message;
  status.classList.toggle("failed", failed);
  hits.replaceChildren(...cards);
  more.hidden = !hasMore;
}

async function search(top = PAGE) {
  clearTimeout(timer);
  running?.abort();
  const { signal } = (running = new AbortController());
  const asked = new URLSearchParams(new FormData(form)), words = box.value.trim();
  history.replaceState(null, "", location.pathname + (words ? `?${asked}` : ""));
  document.title = words ? `${words} · raymr search` : "raymr search";
  if (!/[\p{L}\p{M}\p{N}]/u.test(words)) return show("Type a word or two. Whole words match, in any case.");
  wanted = top;
  asked.set("top", Math.min(top + 1, MOST));
  try {
    const began = performance.now(), found = await get(`/api/search?${asked}`, signal);
    const took = `${Math.ceil(performance.now() - began)} ms`, hasMore = found.length > top;
    const cards = found.slice(0, top).map((hit) => card(hit, asked.get("rank")));
    const best = hasMore || found.length === MOST ? "Best " : "";
    const none = `No document has ${asked.has("all") ? "all" : "any"} of these words.`;
    show(cards.length ? `${best}${counted(cards.length, "document")} · ${took}` : none, cards, { hasMore });
  } catch (error) {
    const reason = error instanceof TypeError ? "The server does not answer. Press Enter to try again." : error.message;
    if (!signal.aborted) show(reason, [], { failed: true });
  }
}

async function describe() {
  const index = await get("/api/index").catch(() => null);
  if (index) size.textContent = `${counted(index.documents, "document")} indexed`;
}

form.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(search, PAUSE);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
  describe();
});
more.addEventListener("click", async () => {
  const shown = hits.children.length;
  await search(Math.min(2 * wanted, MOST));
  hits.children[shown]?.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const stops = [box, ...hits.children, ...(more.hidden ? [] : [more])];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && stops.includes(event.target)) {
    stops[stops.indexOf(event.target) + step]?.focus();
  } else if (event.key === "Escape" && event.target === box) {
    box.value = "";
    search();
  } else if (event.key === "Escape" || (event.key === "/" && event.target !== box)) {
    box.focus();
    box.select();
  } else {
    return;
  }
  event.preventDefault();
});
window.addEventListener("focus", describe);

const linked = new URLSearchParams(location.search);
box.value = linked.get("q") ?? "";
form.elements.rank.value = linked.get("rank") ?? "count";
form.elements.all.checked = linked.get("all") === "1";
search();
describe();
