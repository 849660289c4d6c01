// Commands, terminals and files, through E2B's npm package, in the sandbox that SANDBOX_ID names.
"use strict";

const assert = require("node:assert/strict");
const { randomBytes, randomUUID } = require("node:crypto");
const { before, test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const e2b = require("e2b");

let box;
before(async () => {
  box = await e2b.Sandbox.connect(process.env.SANDBOX_ID, { timeoutMs: 3600_000 });
});

const newDirectory = () => `/tmp/${randomUUID()}`;

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 600, `waited a minute for ${holds}`);
    await sleep(100);
  }
}

test("a command has its output, status, environment, directory and user", async () => {
  let streamed = "";
  const onStdout = (text) => (streamed += text);
  const options = { envs: { A: "a b" }, cwd: "/tmp", user: "nobody", onStdout };
  const run = box.commands.run('echo "$A $PWD $EUID"; echo é >&2; exit 3', options);
  await assert.rejects(run, { name: "CommandExitError", exitCode: 3, stderr: "é\n" });
  assert.equal(streamed, "a b /tmp 65534\n");
  assert.ok(await box.isRunning());
});

test("a command outlives its stream, and takes input", async () => {
  const first = await box.commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  const listed = (await box.commands.list()).find((each) => each.pid === first.pid);
  assert.deepEqual([listed.cmd, ...listed.args], ["/bin/bash", "-l", "-c", "cat"]);

  const second = await box.commands.connect(first.pid);
  await second.sendStdin("one ");
  const input = box.commands.streamInput(first.pid);
  await input.send("two ");
  await until(() => second.stdout === "one two ");
  await input.send(Buffer.from("three"));
  await input.close();
  await second.closeStdin();
  assert.equal((await second.wait()).stdout, "one two three");
});

test("a command is killed, by a call or at its timeout", async () => {
  const killed = await box.commands.run("sleep 1000", { background: true });
  assert.equal(await killed.kill(), true);
  await assert.rejects(killed.wait(), { exitCode: 137 });
  assert.equal(await killed.kill(), false);

  const late = await box.commands.run("sleep 1000", { background: true, timeoutMs: 3000 });
  await assert.rejects(late.wait(), e2b.TimeoutError);
  await until(async () => !(await box.commands.list()).some((each) => each.pid === late.pid));
});

test("a terminal is typed in, resized and killed", async () => {
  let shown = "";
  const first = await box.pty.create({ rows: 24, cols: 80, onData() {} });
  await first.disconnect();
  const onData = (bytes) => (shown += Buffer.from(bytes));
  const second = await box.pty.connect(first.pid, { onData });
  await box.pty.resize(first.pid, { rows: 30, cols: 100 });
  await box.pty.sendInput(first.pid, Buffer.from("stty "));
  const input = box.pty.streamInput(first.pid);
  await input.send("size\n");
  await input.close();
  await until(() => shown.includes("30 100"));
  assert.ok(await box.pty.kill(first.pid));
  await assert.rejects(second.wait(), { exitCode: 137 });
});

test("a file is written and read in every form", async () => {
  const path = `${newDirectory()}/file`;
  const data = randomBytes(300_000);
  const written = await box.files.write(path, new Blob([data]), { metadata: { Owner: "me" } });
  assert.deepEqual(written, { name: "file", path, type: "file", metadata: { owner: "me" } });
  assert.ok(data.equals(await box.files.read(path, { format: "bytes" })));

  await box.files.write(path, new Blob([data, data]).stream(), { gzip: true });
  const stream = await box.files.read(path, { format: "stream", gzip: true });
  assert.ok(Buffer.concat(await Array.fromAsync(stream)).equals(Buffer.concat([data, data])));

  await box.files.write(path, "plain", { useOctetStream: true });
  assert.equal(await (await box.files.read(path, { format: "blob" })).text(), "plain");
});

test("several files are written at once", async () => {
  const top = newDirectory();
  const files = [
    { path: `${top}/a "b"\\é\n`, data: "one\r\n--" },
    { path: `${top}/sub/empty`, data: "" },
  ];
  const written = await box.files.writeFiles(files, { user: "nobody" });
  for (const [index, { path, data }] of files.entries()) {
    assert.equal(written[index].path, path);
    assert.equal(await box.files.read(path), data);
    assert.equal((await box.files.getInfo(path)).owner, "nobody");
  }
});

test("a tree is made, listed, moved and removed", async () => {
  const top = newDirectory();
  assert.equal(await box.files.makeDir(`${top}/a`), true);
  assert.equal(await box.files.makeDir(`${top}/a`), false);
  await box.commands.run(`ln -s /etc ${top}/a/link`);
  const moved = await box.files.rename(`${top}/a`, `${top}/b`);
  assert.deepEqual([moved.name, moved.permissions], ["b", "drwxr-xr-x"]);
  assert.ok(moved.modifiedTime.getFullYear() > 2000);

  const listed = await box.files.list(top, { depth: 2 });
  assert.deepEqual(
    listed.map((each) => [each.path, each.type, each.symlinkTarget]),
    [
      [`${top}/b`, "dir", undefined],
      [`${top}/b/link`, "symlink", "/etc"],
    ],
  );
  await box.files.remove(top);
  assert.equal(await box.files.exists(top), false);
});

test("a directory is watched", async () => {
  const top = newDirectory();
  const events = [];
  await box.files.makeDir(`${top}/sub`);
  const options = { recursive: true, includeEntry: true };
  const watcher = await box.files.watchDir(top, (event) => events.push(event), options);
  await box.files.write(`${top}/sub/new`, "12345");
  await until(() => events.some((each) => each.type === "write"));
  await watcher.stop();
  assert.deepEqual([events[0].name, events[0].type], ["sub/new", "create"]);
  assert.equal(events.find((each) => each.type === "write").entry.size, 5);
});

test("failures are the errors that users expect", async () => {
  const { commands, files } = box;
  await assert.rejects(files.read("/absent"), e2b.FileNotFoundError);
  await assert.rejects(files.list("/absent"), e2b.FileNotFoundError);
  await assert.rejects(files.watchDir("/absent", assert.fail), e2b.FileNotFoundError);
  await assert.rejects(files.read("/etc"), e2b.InvalidArgumentError);
  await assert.rejects(files.write("/etc", new Blob([randomBytes(8 << 20)])), /directory/);
  await assert.rejects(commands.run("true", { user: "stranger" }), e2b.AuthenticationError);
  await assert.rejects(commands.run("true", { cwd: "/absent" }), e2b.InvalidArgumentError);
  await assert.rejects(commands.connect(99999), e2b.NotFoundError);
});
