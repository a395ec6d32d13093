import "katex/dist/katex.min.css";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/cells.css";
import "./styles/ansi.css";
import "./styles/outputs.css";
import "./styles/dock.css";
import "./styles/panels.css";
import { render } from "preact";
import { App } from "./views/App";

// Before anything else, so that the key leaves the address bar and the history at once.
const token = new URLSearchParams(location.search).get("token");
if (token !== null) history.replaceState(null, "", location.pathname + location.hash);

render(<App token={token} />, document.getElementById("app") as HTMLElement);
