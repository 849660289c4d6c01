// The lifecycle calls of E2B's npm package. test_e2b_lifecycle.py runs this, and cleans up.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Sandbox, ALL_TRAFFIC } = require("e2b");

const { POOL, TAG, HOST, CANARY } = process.env;
const patient = { requestTimeoutMs: 240_000 };
const metadata = { test: TAG, "a b": "é&=%" };
const REMEMBER =
  "mkfifo /tmp/ask; (trap '' PIPE; t=$RANDOM$RANDOM; while :; do echo $t >/tmp/ask; done) &>/dev/null &";
const RECALL = "head -1 /tmp/ask";

const sh = async (box, script) => (await box.commands.run(script, { timeoutMs: 240_000 })).stdout.trim();
const secondsLeft = async (box) => ((await box.getInfo()).endAt - Date.now()) / 1000;

async function pages(paginator, field) {
  const found = [];
  while (paginator.hasNext) found.push((await paginator.nextItems()).map((each) => each[field]));
  return found;
}

let box, token;

test("create, info and timeout", async () => {
  box = await Sandbox.create(POOL, { metadata, envs: { KEY: "set" }, timeoutMs: 100_000, ...patient });
  const info = await box.getInfo();
  assert.deepEqual([info.templateId, info.state, info.metadata], [POOL, "running", metadata]);
  assert.ok((await secondsLeft(box)) <= 101);
  await box.setTimeout(1_000_000);
  assert.ok((await secondsLeft(box)) > 900);
  assert.equal(await sh(box, `${REMEMBER} echo $KEY`), "set");
  token = await sh(box, RECALL);
  await assert.rejects(Sandbox.create(POOL, { network: { maskRequestHost: "a" } }), /501.*maskRequestHost/);
});

test("metrics", async () => {
  const [sample] = await box.getMetrics();
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal);
});

test("network rules", async () => {
  const rules = { [HOST]: [{ transform: { headers: { Authorization: CANARY } } }] };
  await box.updateNetwork({ allowOut: [HOST], denyOut: [ALL_TRAFFIC], rules });
  assert.match(await sh(box, `curl -sS https://${HOST}`), /"Authorization": "\*+"/);
  const { network } = await box.getInfo();
  assert.deepEqual(network.allowOut, [HOST]);
  assert.ok(!JSON.stringify(network).includes(CANARY));
  await box.updateNetwork({});
  await assert.rejects(sh(box, `curl -sS https://${HOST}`), { exitCode: 6 });
});

test("pause and connect", async () => {
  assert.equal(await box.pause(), true);
  assert.equal(await box.pause(), false);
  const paused = Sandbox.list({ query: { metadata, state: ["paused"] } });
  assert.deepEqual(await pages(paused, "sandboxId"), [[box.sandboxId]]);
  box = await Sandbox.connect(box.sandboxId, patient);
  assert.equal(await sh(box, RECALL), token);
});

test("fork and list", async () => {
  const [fork] = await box.fork({ count: 1, ...patient });
  assert.equal(await sh(fork, RECALL), token);
  const all = Sandbox.list({ query: { metadata }, limit: 1 });
  assert.deepEqual(await pages(all, "sandboxId"), [[fork.sandboxId], [box.sandboxId]]);
  await fork.kill();
});

test("snapshots", async () => {
  const { snapshotId } = await box.createSnapshot(patient);
  assert.deepEqual(await pages(box.listSnapshots(), "snapshotId"), [[snapshotId]]);
  assert.equal(await sh(await Sandbox.create(snapshotId, { metadata, ...patient }), RECALL), token);
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), false);
});

test("kill", async () => {
  assert.equal(await Sandbox.kill(box.sandboxId), true);
  assert.equal(await Sandbox.kill(box.sandboxId), false);
  assert.equal(await box.isRunning(), false);
});
