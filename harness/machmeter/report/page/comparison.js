// Sets two commits side by side. A verdict adds up the steps between them, whose causes Python found.
"use strict";

const BROKEN = { wrong: "wrong", error: "failed" };
const DOUBTS = { commit: "", undecided: ", cause unclear", other: ", not by a commit" };
// The worst comes first.
const VERDICTS = [
  "wrong", "failed", "vanished", "slower", "costlier", "slower, cause unclear", "costlier, cause unclear",
  "unclear", "faster", "cheaper", "recovered", "faster, cause unclear", "cheaper, cause unclear",
  ...["slower", "costlier", "faster", "cheaper"].map((word) => word + DOUBTS.other),
  "no lasting step", "too noisy to tell", "within noise", "not comparable",
];

const contains = (commit, { place }) => (
  place <= commit.place && commits[place].branches.some((branch) => commit.branches.includes(branch))
);

// With one of the two left out, the head is the newest commit and the base is the one before the head.
function commitsToCompare(asked) {
  const head = asked.head ? commitNamed(asked.head) : commits.at(-1);
  const base = asked.base ? commitNamed(asked.base) : commits.findLast((each) => each !== head && contains(head, each));
  if (!base) throw new Error(`No measured commit comes before ${head.short}.`);
  return [base, head];
}

async function figuresAt({ place }) {
  const [prefix, count] = data.commit_files;
  const { cells, conditions } = await load(`${prefix}-${Math.floor(place / count)}.js`);
  return cells[place % count].map((figures) => {
    const [number, value, ...rest] = figures ?? [null, "not measured"]; // picoseconds, or a status
    if (typeof value === "string") return { status: value, seconds: null, message: rest[0], flags: [] };
    const [[code, vendor_ratio, ceiling_share], { flags, ...setup }] = [rest, conditions[number]];
    return { status: "ok", seconds: value / 1e12, code, vendor_ratio, ceiling_share, setup, flags: flags ? flags.split(",") : [] };
  });
}

async function comparedRows(base, head) {
  const [before, after] = await Promise.all([base, head].map(figuresAt));
  return data.rows.map(({ benchmark, case: label, implementation, dtype, changes, least_change }, index) => {
    const [old, now] = [before[index], after[index]];
    const change = old.seconds && now.seconds ? now.seconds / old.seconds - 1 : null;
    const between = changes.map((each) => ({ ...each, sign: contains(head, each) - contains(base, each) })).filter(({ sign }) => sign);
    const statuses = changes.filter((each) => !each.figure && contains(head, each));
    const outcome = change === null ? ofStatuses(old, now, statuses) : ofSteps(between, least_change) ?? ofNoStep(old, now, least_change);
    return {
      benchmark, case: label, implementation, dtype, ...now, ...outcome, change, commit: head.hash,
      base_commit: base.hash, base_status: old.status, base_seconds: old.seconds,
      flags: [...new Set([...old.flags, ...now.flags])], rank: VERDICTS.indexOf(outcome.verdict),
    };
  });
}

function ofStatuses(old, now, changes) {
  const isGone = old.seconds && changes[0]?.kind === "vanished";
  const verdict = BROKEN[now.status] ?? (isGone ? "vanished" : now.seconds && BROKEN[old.status] ? "recovered" : "not comparable");
  const last = changes.find(({ kind }) => kind === verdict);
  return { verdict, style: verdict, last, blame: last?.blame, causes: [last ? said(last) : now.message] };
}

// A step and its repair drop out. Others with one figure and blame add up, and count if enough is left of them.
function ofSteps(between, least) {
  const cancel = (a, b) => a.figure === b.figure && (a.repairs === b.place || b.repairs === a.place);
  const left = between.filter((step) => step.log && !between.some((other) => cancel(step, other)));
  const groups = Map.groupBy(left.sort((a, b) => Math.abs(b.log) - Math.abs(a.log)), ({ figure, blame }) => figure + blame);
  const sums = [...groups.values()]
    .map((steps) => ({ ...steps[0], steps, log: steps.reduce((sum, { sign, log }) => sum + sign * log, 0) }))
    .filter(({ steps, log }) => Math.abs(log) >= Math.min(least, ...steps.map((each) => Math.abs(each.log))));
  const last = between.find(({ kind }) => kind === "unclear");
  if (!sums.length) return last && { verdict: last.kind, blame: last.blame, last, style: styleOf(last), causes: [said(last)] };
  // The verdict is on what the commits may have done, on the time before any other cost, and on a certain loss first.
  const order = ({ blame, figure, log }) => 4 * (blame === "other") + 2 * (figure !== "time") + !(blame === "commit" && log > 0);
  const [{ figure, blame, log, place }] = sums.sort((a, b) => order(a) - order(b) || Math.abs(b.log) - Math.abs(a.log));
  const kind = (figure === "time" ? ["faster", "slower"] : ["less", "more"])[+(log > 0)];
  return {
    verdict: ({ more: "costlier", less: "cheaper" }[kind] ?? kind) + DOUBTS[blame], blame, last: { kind, place },
    style: styleOf({ kind, blame }), causes: sums.flatMap(({ steps }) => steps.map(said)),
  };
}

function ofNoStep(old, now, least) {
  const size = Math.abs(Math.log(now.seconds / old.seconds));
  const verdict = size >= least ? "no lasting step" : size > data.small ? "too noisy to tell" : "within noise";
  const setup = Object.keys({ ...old.setup, ...now.setup }).filter((name) => old.setup[name] !== now.setup[name])
    .map((name) => `${name} ${old.setup[name] || "absent"} → ${now.setup[name] || "absent"}`);
  const code = old.code && now.code && (old.code === now.code ? data.same_code : "other machine code or launches, which its history names");
  return { verdict, causes: [code, verdict !== "within noise" && setup.length && `conditions differ: ${setup.join(", ")}`] };
}

function summaryOf(rows) {
  const counts = VERDICTS.map((verdict) => [verdict, rows.filter((row) => row.verdict === verdict).length]);
  return counts.filter(([, count]) => count).map(([verdict, count]) => `${count} ${verdict}`).join("; ");
}
