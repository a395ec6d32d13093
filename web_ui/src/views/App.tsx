// Signs the browser in, and sees that leaving the page loses nothing.

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { enter, revoking, signIn } from "../model/account";
import { explain } from "../model/notices";
import { workspaces } from "../model/sessions";
import { account } from "../server/api";
import { Logo } from "./controls";
import { Overlays } from "./Overlays";
import { Shell } from "./Shell";

addEventListener("pagehide", () => {
  for (const { document, queue } of workspaces.peek()) {
    document.keepDraft();
    queue.suspend();
  }
});

addEventListener("beforeunload", (event) => {
  const atRisk = workspaces.peek().some(({ document, queue, files }) => {
    return !document.keepDraft() || queue.orders.peek().length > 1 || files.uploads.peek().length > 0;
  });
  if (atRisk) event.preventDefault();
});

// A phone may kill a hidden page without telling it.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) for (const workspace of workspaces.peek()) workspace.document.flush().catch(() => {});
});

function SignIn({ problem }: { problem: string }) {
  const [said, setSaid] = useState(problem);
  useLayoutEffect(() => void (document.title = "kernelgate"), []);
  async function onSubmit(event: Event): Promise<void> {
    event.preventDefault();
    const key = String(new FormData(event.target as HTMLFormElement).get("key"));
    await signIn(key).catch((error) => setSaid(`Could not sign in: ${explain(error)}`));
  }
  return (
    <main class="sign-in">
      <form onSubmit={onSubmit}>
        <Logo />
        <h1>Sign in to kernelgate</h1>
        <label>
          Key
          <input name="key" type="password" autocomplete="current-password" required ref={(input) => input?.focus()} />
        </label>
        {said && (
          <p class="failed" role="alert">
            {said}
          </p>
        )}
        {revoking.value && (
          <p role="status">
            You are signed out here. The server cannot be reached, so it ends the sign-in when this page next reaches
            it.
          </p>
        )}
        <button class="primary">Sign in</button>
        <p class="hint">
          <code>kernelgate serve</code> prints the admin key, and <code>kernelgate keys create NAME</code> makes others.
          The server stores your code, its output and your files.
        </p>
      </form>
    </main>
  );
}

export function App({ token }: { token: string | null }) {
  const [problem, setProblem] = useState<string | null>(null);
  useEffect(() => void enter(token).then(setProblem), []);
  if (!account.value) return problem !== null && <SignIn problem={problem} />;
  return (
    <>
      <Shell />
      <Overlays />
    </>
  );
}
