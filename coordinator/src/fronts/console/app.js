// The console: polls the JSON API and draws its answers.
//
// All markup comes from index.html. Whatever the server sends reaches the page through textContent or an attribute's
// value, and is never parsed.

const POLL_MS = 1000;
const TIMEOUT_MS = 8000;
const JOBS_PER_PAGE = 100;
const CHART_MS = { least: 30_000, most: 300_000 };
// A folder job's rows count only as each split ends, so single samples are spiky.
const SMOOTHING_MS = 3000;
const FAILURES_SHOWN = 5;

const state = {
  workers: null,
  jobs: null,
  syncs: [],
  // For each sync's name, its lag at each poll.
  lags: new Map(),
  limit: JOBS_PER_PAGE,
  updated: null,
  // The coordinator's clock less ours.
  skewMs: 0,
  selectedId: null,
  // {job, attempts} for the selected job, or {problem}.
  detail: null,
  // The key of the attempt under the pointer or the arrow keys.
  pointedAt: null,
};

// Words and numbers

const plain = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const counted = (count, noun) => `${plain.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.floor(share * 100)}%`;
const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
const host = (url) => url.replace(/^https?:\/\//, "");
const lastSegments = (url) => (url ?? "").split("/").filter(Boolean).slice(-2).join("/");
const isActive = (job) => job.state === "queued" || job.state === "running";

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${plain.format(Number((bytes / 1024 ** power).toFixed(power ? 1 : 0)))}\u00a0${units[power]}`;
}

function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

const ago = (ms) => (ms < 120_000 ? `${Math.round(ms / 1000)} s ago` : `${Math.round(ms / 60_000)} min ago`);

function moment(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

function elapsed(job) {
  const end = job.finished ? Date.parse(job.finished) : state.updated + state.skewMs;
  return duration(end - Date.parse(job.submitted));
}

function progress(job) {
  if (job.state === "succeeded") return 1;
  // Bytes move within a split, but a rollup still has its buckets to do when the last byte is read.
  const reading = job.bytes_done < job.bytes_total;
  const share = reading ? job.bytes_done / job.bytes_total : job.splits_done / (job.splits_total || 1);
  return Math.min(share, 0.99);
}

// Changing the page in place, so that focus and selected text survive each poll

const $ = (selector, root = document) => root.querySelector(selector);
const field = (root, name) => $(`[data-field="${name}"]`, root);

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(root, texts) {
  for (const [name, text] of Object.entries(texts)) setText(field(root, name), String(text ?? ""));
}

function setBadge(root, value) {
  fill(root, { state: value });
  field(root, "state").dataset.state = value;
}

function setBar(bar, share, tone) {
  bar.value = share;
  if (tone) bar.dataset.state = tone;
}

/** Gives `parent` one copy of a template for each item, keeping the copies that it has. */
function sync(parent, template, items, keyOf, draw) {
  const wanted = new Map(items.map((item, index) => [String(keyOf(item, index)), item]));
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(child.dataset.key)) kept.set(child.dataset.key, child);
    else child.remove();
  }
  const focused = document.activeElement;
  let next = parent.firstElementChild;
  for (const [key, item] of wanted) {
    const child = kept.get(key) ?? $(template).content.firstElementChild.cloneNode(true);
    child.dataset.key = key;
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    draw(child, item);
  }
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

const syncTexts = (parent, template, texts) => sync(parent, template, texts, (_, index) => index, setText);

// The API

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function api(path, method = "GET") {
  // Not a relative URL: fetch refuses those on a page that was opened as user:token@host.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const reply = await fetch(url, { method, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => null);
  throw new Refusal(reply.status, body?.error ?? `HTTP status ${reply.status}`);
}

const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

function explain(error) {
  if (!(error instanceof Refusal)) return "The coordinator does not answer.";
  if (error.status === 401) return "The token was refused. Reload the page, and give it as the password.";
  return `The coordinator says: ${error.message}.`;
}

// Throughput, from the growth of the jobs' counts between polls

const throughput = {
  samples: [],
  previous: null,

  record(jobs) {
    const { previous } = this;
    const at = performance.now();
    const newest = jobs.reduce((latest, job) => Math.max(latest, Date.parse(job.submitted)), previous?.newest ?? 0);
    this.previous = { at, newest, jobs: new Map(jobs.map((job) => [job.id, job])) };
    if (!previous) return;

    const growth = (job, count) => {
      const before = previous.jobs.get(job.id);
      // Neither an old job that enters the list nor the splits of an earlier run are new work.
      if (!before && Date.parse(job.submitted) <= previous.newest) return 0;
      if (job.splits_resumed !== (before?.splits_resumed ?? 0)) return 0;
      return Math.max(job[count] - (before?.[count] ?? 0), 0);
    };
    const rows = sum(jobs, (job) => growth(job, "rows"));
    const bytes = sum(jobs, (job) => growth(job, "bytes_done"));
    const sample = { from: previous.at, to: at, rows, bytes };
    this.samples = [...this.samples.filter(({ to }) => to > at - CHART_MS.most), sample];

    const recent = this.samples.filter((other) => other === sample || other.from > at - SMOOTHING_MS - POLL_MS / 2);
    const seconds = sum(recent, ({ from, to }) => to - from) / 1000;
    sample.rate = { rows: sum(recent, (s) => s.rows) / seconds, bytes: sum(recent, (s) => s.bytes) / seconds };
  },

  /** Leaves a gap in the chart. */
  interrupt() {
    this.previous = null;
  },
};

/** The least round number that is at least `value`, and whose half is round too. */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  return unit * [2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, 1000, base].find((step) => step * unit >= value);
}

function drawThroughput() {
  const root = $("#throughput");
  const measure = $("input:checked", root).value;
  const label = (rate) => `${measure === "rows" ? compact.format(rate) : size(rate)}/s`;
  const { samples } = throughput;
  const now = performance.now();
  const span = Math.min(Math.max(now - (samples[0]?.from ?? now), CHART_MS.least), CHART_MS.most);
  const peak = Math.max(0, ...samples.map(({ rate }) => rate[measure]));
  const top = roundUp(peak, measure === "rows" ? 1000 : 1024);

  const runs = [];
  const x = (time) => Math.max(1000 - ((now - time) / span) * 1000, 0).toFixed(1);
  samples.forEach(({ from, to, rate }, index) => {
    const y = (100 - (rate[measure] / top) * 100).toFixed(1);
    if (from !== samples[index - 1]?.to) runs.push([[x(from), y]]);
    runs.at(-1).push([x(to), y]);
  });
  $(".line", root).setAttribute("d", runs.map((run) => `M${run.join("L")}`).join(""));
  $(".area", root).setAttribute("d", runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join(""));
  $("svg", root).setAttribute("aria-label", `Throughput, with a peak of ${label(peak)}`);
  fill(root, {
    top: peak ? label(top) : "",
    middle: peak ? label(top / 2) : "",
    start: ago(span),
    idle: peak ? "" : "Nothing has moved lately.",
  });
}

// The cluster

function drawSummary() {
  const { jobs, workers } = state;
  const inState = (wanted) => jobs.filter((job) => job.state === wanted).length;
  const rate = throughput.samples.at(-1)?.rate;
  const pruned = sum(jobs, (job) => job.bytes_pruned);
  const total = pruned + sum(jobs, (job) => job.bytes_total);
  fill($("#summary"), {
    running: inState("running"),
    queued: `${inState("queued")} queued, ${inState("failed")} failed`,
    slots: `${sum(workers, (worker) => worker.running)} of ${sum(workers, (worker) => worker.slots)}`,
    workers: `on ${counted(workers.length, "worker")}`,
    rows: rate ? compact.format(Math.round(rate.rows)) : "–",
    bytes: rate ? `${size(rate.bytes)}/s read` : "",
    pruned: size(pruned),
    prunedShare: `${percent(pruned / (total || 1))} across ${counted(jobs.length, "job")}`,
  });
}

function drawWorkers() {
  const workers = state.workers.toSorted((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
  sync($("#workers ul"), "#worker-row", workers, (worker) => `${worker.address} ${worker.id}`, (row, worker) => {
    fill(row, {
      address: host(worker.address),
      counts: `${worker.running}/${worker.slots} busy, ${plain.format(worker.splits_done)} done`,
    });
    field(row, "address").title = `${worker.address}, release ${worker.release}`;
    setBadge(row, worker.state);
    setBar(field(row, "load"), worker.running / (worker.slots || 1));
  });
  fill($("#workers"), { empty: workers.length ? "" : "No workers. Start one with “deltasplit worker”." });
}

function recordLags(syncs) {
  const at = performance.now();
  const recent = (name) => (state.lags.get(name) ?? []).filter((sample) => sample.at > at - CHART_MS.most);
  state.lags = new Map(syncs.map(({ name, lag_seconds }) => [name, [...recent(name), { at, lag: lag_seconds ?? 0 }]]));
}

function drawSyncs() {
  $("#syncs").hidden = !state.syncs.length;
  sync($("#syncs ul"), "#sync-row", state.syncs, ({ name }) => name, (row, standing) => {
    const { name, table, target, version, lag_versions, lag_seconds, error, warnings } = standing;
    const samples = state.lags.get(name);
    const now = samples.at(-1).at;
    const span = Math.max(now - samples[0].at, CHART_MS.least);
    const peak = Math.max(...samples.map(({ lag }) => lag));
    const top = roundUp(peak, 1000);
    const points = samples.map(({ at, lag }) => [1000 - ((now - at) / span) * 1000, 100 - (lag / top) * 100]);
    $(".line", row).setAttribute("d", `M${points.join("L")}`);
    $(".area", row).setAttribute("d", `M${points[0][0]},100L${points.join("L")}V100Z`);
    $("svg", row).setAttribute("aria-label", `Lag, with a peak of ${duration(peak * 1000)}`);
    const place = version == null ? "Not loaded yet" : `At version ${version}`;
    const behind = lag_versions ? `, ${counted(lag_versions, "version")} and ${duration(lag_seconds * 1000)} behind` : "";
    fill(row, {
      name,
      route: `${lastSegments(table)} → ${target}`,
      lag: place + (lag_versions === 0 ? ", up to date" : behind),
      top: duration(top * 1000),
      start: `Lag, from ${ago(span)}`,
      error,
      warning: warnings.join("\n"),
    });
    setBadge(row, standing.state);
  });
}

function drawJobs() {
  if (!state.jobs) return;
  const wanted = $("#search").value.trim().toLowerCase();
  const matches = (job) => [job.id, job.table, job.state].some((text) => text?.toLowerCase().includes(wanted));
  const jobs = state.jobs.filter(matches);
  sync($("#jobs ul"), "#job-row", jobs, (job) => job.id, (row, job) => {
    const link = $("a", row);
    link.href = `#${new URLSearchParams({ job: job.id })}`;
    link.setAttribute("aria-current", job.id === state.selectedId);
    const counts = `${compact.format(job.rows)} ${job.rows === 1 ? "row" : "rows"}, ${elapsed(job)}`;
    fill(row, { id: job.id, table: lastSegments(job.table), counts });
    setBadge(row, job.state);
    setBar(field(row, "progress"), progress(job), job.state);
    field(row, "progress").hidden = !isActive(job);
  });
  const why = state.jobs.length ? "No job matches." : "No jobs yet. Start one with “deltasplit submit”.";
  fill($("#jobs"), { empty: jobs.length ? "" : why });
  $("#more").hidden = state.jobs.length < state.limit;
}

// The selected job

function facts(job) {
  const since = job.since_version == null ? "" : `, since ${job.since_version}`;
  const all = {
    Table: job.table,
    Output: job.output ?? "Streamed to its client",
    Version: job.version == null ? null : `${job.version}${since}`,
    Rows: plain.format(job.rows),
    [job.output ? "Written" : "Sent"]: size(job.bytes_written),
    Retries: plain.format(job.retries),
    Time: elapsed(job),
    Submitted: moment(new Date(job.submitted)),
    Committed: job.committed_version == null ? null : `version ${job.committed_version}`,
    Resumed: job.splits_resumed ? counted(job.splits_resumed, "split") : null,
    Spilled: job.spilled_bytes ? size(job.spilled_bytes) : null,
    "Data source": job.data_source,
    "Thrown away": job.counters ? counted(job.counters.thrown_away, "row") : null,
    Unparseable: job.counters ? counted(job.counters.unparseable, "row") : null,
  };
  return Object.entries(all).filter(([, value]) => value != null);
}

function drawJob() {
  const root = $("#job");
  const { job, problem } = state.detail ?? {};
  const waiting = state.selectedId === null ? "A job’s progress and its splits will show here." : "Loading…";
  fill(root, { id: state.selectedId ?? "Job", empty: job ? "" : (problem ?? waiting) });
  setBadge(root, job?.state ?? "");
  $("#details").hidden = !job;
  $("#cancel").hidden = !job || !isActive(job);
  if (!job) return;

  const [prunedFiles, prunedBytes] = [job.files_pruned ?? 0, job.bytes_pruned ?? 0];
  const prunedShare = prunedBytes / (prunedBytes + job.bytes_total || 1);
  const splits = `${plain.format(job.splits_done)} of ${counted(job.splits_total, "split")}`;
  const files = `${plain.format(prunedFiles)} of ${counted(prunedFiles + job.files, "file")}`;
  const planned = job.version != null || job.splits_total > 0;
  fill(root, {
    error: job.state === "cancelled" ? "" : job.error,
    note: job.state === "cancelled" ? job.error : job.note,
    percent: percent(progress(job)),
    done: planned ? `${splits}, ${size(job.bytes_done)} of ${size(job.bytes_total)}` : "Not planned",
    prunedPercent: percent(prunedShare),
    pruned: planned ? `${files} skipped, ${size(prunedBytes)}` : "Not planned",
  });
  setBar(field(root, "progress"), progress(job), job.state);
  setBar(field(root, "prunedShare"), prunedShare);
  const parseErrors = job.parse_errors.map(({ message, input }) => `${message}: ${input}`);
  syncTexts($("#warnings"), "#warning", [...job.warnings, ...parseErrors]);
  sync($("#facts"), "#fact", facts(job), ([name]) => name, (row, [name, value]) => fill(row, { name, value }));
  drawTimeline();
}

/** Puts attempts in order, and gives each a `key`, an `end`, and `retry` if it replaces a failed or slow one. */
function annotate({ attempts, now_ms }) {
  const bySplit = new Map();
  const ordered = attempts.toSorted((a, b) => a.started_ms - b.started_ms);
  for (const attempt of ordered) {
    const earlier = bySplit.get(attempt.split) ?? [];
    const last = earlier.at(-1);
    attempt.key = `${attempt.split}:${attempt.started_ms}:${earlier.length}`;
    attempt.end = attempt.ended_ms ?? now_ms;
    attempt.retry = last !== undefined && (last.outcome === "failed" || last.end > attempt.started_ms);
    earlier.push(attempt);
    bySplit.set(attempt.split, earlier);
  }
  return ordered;
}

/** One lane for each worker, with as many rows as it had attempts at once. */
function lanesOf(attempts) {
  const lanes = new Map();
  for (const attempt of attempts) {
    if (!lanes.has(attempt.worker)) lanes.set(attempt.worker, { worker: attempt.worker, bars: [], rowEnds: [] });
    const { bars, rowEnds } = lanes.get(attempt.worker);
    const free = rowEnds.findIndex((end) => end <= attempt.started_ms);
    const row = free < 0 ? rowEnds.length : free;
    rowEnds[row] = attempt.end;
    bars.push({ attempt, row });
  }
  return [...lanes.values()].sort((a, b) => a.worker.localeCompare(b.worker, "en", { numeric: true }));
}

function describe({ split, worker, started_ms, ended_ms, outcome, error, retry }) {
  const time = ended_ms == null ? "" : ` after ${duration(ended_ms - started_ms)}`;
  const subject = `${retry ? "Retry of split" : "Split"} ${split} on ${host(worker)}`;
  // The subject already names the worker.
  const cause = error ? `: ${error.replace(`worker ${worker}: `, "")}` : "";
  return `${subject}: ${outcome}${time}${cause}`;
}

function drawTimeline() {
  const { job, attempts } = state.detail;
  const ended = job.splits_done ? "The leader no longer has this job’s timeline." : "No splits to show.";
  const why = isActive(job) ? "No split has started yet." : ended;
  fill($("#timeline"), { noAttempts: attempts.length ? "" : why });
  $("#plot").hidden = !attempts.length;

  const start = attempts[0]?.started_ms ?? 0;
  const span = attempts.reduce((longest, { end }) => Math.max(longest, end - start), 1);
  const lanes = lanesOf(attempts);
  $("#lanes").style.setProperty("--lanes", lanes.length);
  sync($("#lanes"), "#lane", lanes, (lane) => lane.worker, (lane, { worker, bars, rowEnds }) => {
    fill(lane, { worker: host(worker) });
    lane.style.setProperty("--rows", rowEnds.length);
    sync($(".track", lane), "#attempt", bars, ({ attempt }) => attempt.key, (bar, { attempt, row }) => {
      const isLive = attempt.outcome === "done" || attempt.outcome === "running";
      bar.dataset.kind = attempt.retry && isLive ? "retry" : attempt.outcome;
      bar.style.setProperty("--start", `${((attempt.started_ms - start) / span) * 100}%`);
      bar.style.width = `${((attempt.end - attempt.started_ms) / span) * 100}%`;
      bar.style.setProperty("--row", row);
    });
  });
  fill($("#timeline"), { half: duration(span / 2), span: duration(span) });

  const failed = attempts.filter(({ outcome }) => outcome === "failed");
  const earlier = failed.length > FAILURES_SHOWN ? [counted(failed.length - FAILURES_SHOWN, "earlier failure")] : [];
  syncTexts($("#failures"), "#failure", [...earlier, ...failed.slice(-FAILURES_SHOWN).map(describe)]);
  pointAt(state.pointedAt);
}

function pointAt(key) {
  state.pointedAt = key;
  const attempt = state.detail?.attempts?.find((candidate) => candidate.key === key);
  const bar = attempt && $(`#lanes i[data-key="${CSS.escape(key)}"]`);
  $("#lanes .pointed")?.classList.remove("pointed");
  bar?.classList.add("pointed");
  fill($("#timeline"), { attempt: attempt ? describe(attempt) : "Point at a split, or use the arrow keys." });
  return bar;
}

function stepThroughAttempts(event) {
  const { attempts } = state.detail;
  const at = attempts.findIndex(({ key }) => key === state.pointedAt);
  const last = attempts.length - 1;
  const targets = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: last };
  if (!(event.key in targets) || event.altKey || event.metaKey) return;
  event.preventDefault();
  pointAt(attempts[Math.min(Math.max(targets[event.key], 0), last)].key).scrollIntoView({ block: "nearest" });
}

async function loadJob() {
  const id = state.selectedId;
  if (id === null) return;
  let detail;
  try {
    const job = state.jobs?.find((listed) => listed.id === id) ?? (await api(jobPath(id)));
    const known = state.detail;
    // A timeline can be large, and stands still once its job and every attempt have ended.
    const isFinal = job.finished && job.finished === known?.job?.finished && known.attempts.every((a) => a.ended_ms);
    detail = { job, attempts: isFinal ? known.attempts : await loadAttempts(id) };
  } catch (error) {
    if (error.status !== 404 && error.status !== 400) throw error;
    detail = { problem: "There is no such job. Its record may have expired." };
  }
  if (id === state.selectedId) state.detail = detail;
}

async function loadAttempts(id) {
  const timeline = await api(`${jobPath(id)}/timeline`);
  state.skewMs = timeline.now_ms - Date.now();
  return annotate(timeline);
}

const idInAddress = () => new URLSearchParams(location.hash.slice(1)).get("job");

async function select() {
  Object.assign(state, { selectedId: idInAddress() ?? state.jobs?.[0]?.id ?? null, detail: null, pointedAt: null });
  drawJobs();
  drawJob();
  // On a narrow screen this also scrolls to the job.
  $("#job-title").focus();
  await loadJob().then(drawJob, showOutage);
}

// Cancelling

const dialog = $("dialog");

function askToCancel() {
  const { id, output } = state.detail.job;
  const effect = output
    ? "Finished splits are kept, and “deltasplit jobs retry” continues from them."
    : "Its client gets an error in place of the remaining rows.";
  dialog.dataset.job = id;
  fill(dialog, { id, effect, error: "" });
  dialog.showModal();
}

async function cancel() {
  try {
    await api(`${jobPath(dialog.dataset.job)}/cancel`, "POST");
    dialog.close();
    // The button that had the focus is about to go.
    $("#job-title").focus();
  } catch (error) {
    fill(dialog, { error: explain(error) });
  }
}

// Polling

function showConnection(name, text, outage) {
  document.body.dataset.connection = name;
  setText($("#connection"), text);
  setText($("#outage"), outage);
  $("#outage").hidden = !outage;
}

function showOutage(error) {
  const age = state.updated ? ` This is how things stood at ${moment(new Date(state.updated))}.` : "";
  showConnection("lost", "Disconnected, retrying", explain(error) + age);
  throughput.interrupt();
  if (!state.updated) document.querySelectorAll(".card .empty").forEach((note) => setText(note, "Not loaded."));
}

async function poll() {
  try {
    const [workers, syncs, jobs] = await Promise.all(["workers", "syncs", `jobs?limit=${state.limit}`].map((path) => api(path)));
    Object.assign(state, { workers, syncs, jobs, updated: Date.now() });
    recordLags(syncs);
    state.selectedId ??= jobs[0]?.id ?? null;
    throughput.record(jobs);
    await loadJob();
  } catch (error) {
    showOutage(error);
    // Asking again would open the browser's password prompt again and again.
    if (error.status === 401) setText($("#connection"), "Disconnected");
    else setTimeout(poll, POLL_MS);
    return;
  }
  setTimeout(poll, POLL_MS);
  showConnection("live", "Live", "");
  for (const draw of [drawSummary, drawThroughput, drawWorkers, drawSyncs, drawJobs, drawJob]) draw();
}

addEventListener("hashchange", select);
$("#throughput").addEventListener("change", drawThroughput);
$("#search").addEventListener("input", drawJobs);
$("#more").addEventListener("click", () => (state.limit += JOBS_PER_PAGE));
$("#lanes").addEventListener("keydown", stepThroughAttempts);
$("#lanes").addEventListener("pointerover", ({ target }) => target.dataset.kind && pointAt(target.dataset.key));
$("#cancel").addEventListener("click", askToCancel);
$("#keep").addEventListener("click", () => dialog.close());
$("#confirm").addEventListener("click", cancel);

state.selectedId = idInAddress();
poll();
