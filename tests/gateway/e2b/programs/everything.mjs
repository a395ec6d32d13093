import assert from "node:assert/strict";
import { Sandbox } from "@e2b/code-interpreter";
import { CommandExitError, FileNotFoundError, TimeoutError } from "e2b";

const sandbox = await Sandbox.create({ envs: { A: "a" }, metadata: { "a b": "é&" }, timeoutMs: 1e6 });
const { commands, files, pty } = sandbox;

const lines = [];
const cell = await sandbox.runCode("import os; x = 1; print(os.environ['A'] + os.environ['B']); [x]", {
  envs: { B: "b" },
  onStdout: (message) => lines.push(message.line),
});
assert.deepEqual([lines.join(""), cell.results[0].json, cell.executionCount], ["ab\n", [1], 1]);
assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");
await assert.rejects(sandbox.runCode("import time; time.sleep(600)", { timeoutMs: 1000 }), TimeoutError);
await assert.rejects(sandbox.runCode("1", { language: "r" }), /is not one of/);

await files.write([{ path: "d/é", data: "one" }, { path: "/tmp/b", data: new Blob(["two"]) }]);
await files.write("d/zipped", "three", { gzip: true });
assert.deepEqual(await Promise.all(["d/é", "/tmp/b", "d/zipped"].map((path) => files.read(path))), ["one", "two", "three"]);
assert.deepEqual((await files.list("d")).map((entry) => [entry.name, entry.size]), [["zipped", 5], ["é", 3]]);
await assert.rejects(files.read("absent"), FileNotFoundError);
assert.deepEqual([await files.makeDir("d"), await files.exists("absent")], [false, false]);
const changed = Promise.withResolvers();
const watch = await files.watchDir("d", changed.resolve);
await files.remove("d/zipped");
const { name, type } = await changed.promise;
assert.deepEqual([name, type], ["zipped", "remove"]);
await watch.stop();

assert.equal((await commands.run("pwd; cat d/é")).stdout, "/home/user\none");
await assert.rejects(commands.run("exit 3"), CommandExitError);
const cat = await commands.run("cat", { background: true, stdin: true });
await cat.disconnect();
const again = await commands.connect(cat.pid);
await commands.sendStdin(cat.pid, "typed ");
const input = await commands.streamInput(cat.pid);
await input.send("streamed");
await input.close();
await commands.closeStdin(cat.pid);
assert.equal((await again.wait()).stdout, "typed streamed");

let shown = "";
const terminal = await pty.create({ cols: 90, rows: 20, onData: (data) => (shown += Buffer.from(data)) });
await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /20 90/);

const context = await sandbox.createCodeContext({ language: "bash", cwd: "d" });
assert.deepEqual((await sandbox.runCode("cat é", { context })).logs.stdout, ["one"]);
assert.equal((await sandbox.listCodeContexts()).length, 2);
await sandbox.removeCodeContext(context);

assert.deepEqual([await sandbox.pause(), await sandbox.isRunning()], [true, false]);
const [listed] = await Sandbox.list({ query: { metadata: { "a b": "é&" } } }).nextItems();
assert.deepEqual([listed.sandboxId, listed.state], [sandbox.sandboxId, "paused"]);
await Sandbox.connect(sandbox.sandboxId);
await sandbox.setTimeout(1e6);
assert.equal((await sandbox.getMetrics()).length, 1);
const [fork] = await sandbox.fork();
assert.equal((await fork.runCode("x")).text, "1");
await Promise.all([fork.kill(), sandbox.kill()]);
await assert.rejects(files.list("d"), /was not found/);
assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
// After a call that was refused, the SDK leaves a timer that would keep Node alive for a minute.
process.exit(0);
