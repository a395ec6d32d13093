// Drives a server as VS Code does, and prints what it saw as JSON.
const services = require("@jupyterlab/services");

const [baseUrl, token] = process.argv.slice(2);
const complaints = [];
console.debug = console.log = () => {};
console.error = (...words) => complaints.push(words.join(" "));

async function run(kernel, code, onStdin) {
  const future = kernel.requestExecute({ code, allow_stdin: true, stop_on_error: false });
  const seen = [];
  future.onIOPub = ({ content }) => {
    const text = content.text ?? content.data?.["text/plain"] ?? content.ename;
    if (text) seen.push(text);
  };
  if (onStdin) future.onStdin = onStdin;
  return [(await future.done).content.status, ...seen];
}

async function main() {
  const serverSettings = services.ServerConnection.makeSettings({
    baseUrl,
    wsUrl: baseUrl.replace("http", "ws"),
    token,
    appendToken: true,
    WebSocket: require("ws"),
  });
  const kernelManager = new services.KernelManager({ serverSettings });
  const sessions = new services.SessionManager({ serverSettings, kernelManager });
  const specs = await services.KernelSpecAPI.getSpecs(serverSettings);
  const session = await sessions.startNew({
    path: "made-up.ipynb",
    name: "made-up",
    type: "notebook",
    kernel: { name: specs.default },
  });
  const { kernel } = session;
  const saw = { id: kernel.id, language: (await kernel.info).language_info.name };
  saw.protocol = kernel._ws.protocol;
  saw.result = await run(kernel, "x = 6 * 7; x");
  saw.input = await run(kernel, "input().upper()", ({ header }) =>
    kernel.sendInputReply({ status: "ok", value: "oslo" }, header),
  );
  // The relay, not the kernel, reports what is written to a descriptor.
  const mixed = "import os\nfor _ in range(50): os.write(1, b'a'); print('b', end='', flush=True)";
  saw.mixed = [...(await run(kernel, mixed)).slice(1).join("")].sort().join("");

  const echoed = new Promise((resolve) =>
    kernel.registerCommTarget("echo", (comm) => {
      comm.onMsg = ({ buffers: [view] }) =>
        resolve([...new Uint8Array(view.buffer, view.byteOffset, view.byteLength)]);
      comm.send({}, {}, [new Uint8Array([255, 0]).buffer]);
    }),
  );
  await run(
    kernel,
    "import comm; c = comm.create_comm('echo'); c.on_msg(lambda m: c.send(buffers=m['buffers']))",
  );
  saw.buffer = await echoed;

  const sleeping = kernel.requestExecute({ code: "print(flush=True); import time; time.sleep(600)" });
  await new Promise((resolve) => (sleeping.onIOPub = ({ content }) => content.text && resolve()));
  await kernel.reconnect();
  await kernel.interrupt();
  saw.interrupted = (await sleeping.done).content.ename;

  saw.crash = await run(kernel, "os._exit(1)");
  await kernel.restart();
  saw.restarted = await run(kernel, "x");
  await session.setPath("moved.ipynb");
  const listed = async () =>
    (await services.SessionAPI.listRunning(serverSettings)).filter(({ id }) => id === session.id);
  saw.paths = (await listed()).map(({ path }) => path);
  await session.shutdown();
  saw.left = await listed();
  process.stdout.write(JSON.stringify({ ...saw, complaints }), () => process.exit(0));
}

main().catch((error) => {
  process.stderr.write(`${error.stack}\n${complaints.join("\n")}\n`, () => process.exit(1));
});
