// One terminal, and its connection to a shell. docs/console.md has the messages.

import { FitAddon } from "./addon-fit.mjs";
import { element } from "./dom.js";
import { Terminal } from "./xterm.mjs";

const INPUT_WINDOW = 256 << 10;
const MAX_MESSAGE = 64 << 10;
const REPORT_EVERY = 32 << 10;

const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export class Shell {
  screen = element("div", { className: "screen" });
  status = "";
  failed = false;
  ended = false;

  #fit = new FitAddon();
  #observer = new ResizeObserver(() => this.screen.offsetParent && this.#fit.fit());
  #terminal;
  #socket;
  #changed;
  #input = [];
  #untaken = 0;
  #unreported = 0;

  // It calls `changed` whenever its status does.
  constructor(api, id, parent, changed) {
    this.#changed = changed;
    parent.append(this.screen);
    const terminal = (this.#terminal = new Terminal({
      fontFamily: style("--mono"),
      fontSize: 13,
      lineHeight: 1.2,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: { background: style("--screen"), foreground: style("--text"), cursor: style("--sand") },
      // A guest can mark any text as a link to any address.
      linkHandler: { activate() {} },
    }));
    terminal.loadAddon(this.#fit);
    terminal.open(this.screen);
    this.#fit.fit();
    this.#observer.observe(this.screen);
    terminal.onData((text) => this.#type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#type(Uint8Array.from(text, (each) => each.charCodeAt(0))));
    terminal.onResize(() => this.#sendSize());
    this.#connect(api, id);
  }

  focus() {
    this.#terminal.focus();
  }

  dispose() {
    this.ended = true;
    this.#socket.close();
    this.#observer.disconnect();
    this.#terminal.dispose();
    this.screen.remove();
  }

  #connect(api, id) {
    const socket = (this.#socket = api.terminal(id, this.#terminal.rows, this.#terminal.cols));
    let opened = false;
    this.status = "Connecting…";
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      opened = true;
      this.#sendSize();
      this.#sendInput();
    };
    socket.onmessage = ({ data }) =>
      typeof data === "string" ? this.#obey(JSON.parse(data)) : this.#show(new Uint8Array(data));
    socket.onclose = async () => {
      if (this.ended) return;
      this.#end(opened ? "The connection was lost." : await api.terminalRefusal(id), true);
    };
  }

  #end(status, failed) {
    Object.assign(this, { status, failed, ended: true });
    this.#changed();
  }

  #obey(message) {
    if (message.type === "started") {
      this.status = "";
      this.#changed();
    } else if (message.type === "taken") {
      this.#untaken -= message.bytes;
      this.#sendInput();
    } else if (message.type === "done") {
      this.#end(`The shell exited with status ${message.status}.`, false);
    } else if (message.type === "failed") {
      this.#end(message.message, true);
    }
  }

  #show(bytes) {
    this.#terminal.write(bytes, () => {
      this.#unreported += bytes.length;
      if (this.#unreported < REPORT_EVERY) return;
      this.#send({ type: "shown", bytes: this.#unreported });
      this.#unreported = 0;
    });
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #sendSize() {
    this.#send({ type: "resize", rows: this.#terminal.rows, columns: this.#terminal.cols });
  }

  #type(bytes) {
    if (this.ended) return;
    for (let at = 0; at < bytes.length; at += MAX_MESSAGE)
      this.#input.push(bytes.subarray(at, at + MAX_MESSAGE));
    this.#sendInput();
  }

  #sendInput() {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    while (this.#input.length > 0 && this.#untaken + this.#input[0].length <= INPUT_WINDOW) {
      this.#untaken += this.#input[0].length;
      this.#socket.send(this.#input.shift());
    }
  }
}
