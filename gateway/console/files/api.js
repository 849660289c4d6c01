// The gateway's calls, as one caller. The credential travels only in headers.

const base64url = (text) => btoa(text).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const own = (id, rest) => `/sunaba/v1/sandboxes/${encodeURIComponent(id)}/${rest}`;

export class Api {
  constructor(credential, namespace) {
    this.credential = credential;
    this.namespace = namespace;
  }

  // A refusal is thrown with the gateway's message, and its `status`.
  async call(path, { body, ...options } = {}) {
    const headers = { Authorization: `Bearer ${this.credential}` };
    if (this.namespace) headers["X-Sunaba-Namespace"] = this.namespace;
    if (body) headers["Content-Type"] = "application/json";
    const request = new Request(path, {
      ...options,
      headers,
      body: body && JSON.stringify(body),
      credentials: "omit",
      cache: "no-store",
      redirect: "error",
    });
    const response = await fetch(request).catch(() => {
      throw new Error("The gateway cannot be reached.");
    });
    if (response.ok) return response;
    const { message } = await response.json().catch(() => ({}));
    const refusal = new Error(message ?? `The gateway answered ${response.status}.`);
    throw Object.assign(refusal, { status: response.status });
  }

  async sandboxes(signal) {
    const all = [];
    for (let query = ""; ; ) {
      const response = await this.call(`/v2/sandboxes${query}`, { signal });
      all.push(...(await response.json()));
      const nextToken = response.headers.get("X-Next-Token");
      if (!nextToken) return all;
      query = `?${new URLSearchParams({ nextToken })}`;
    }
  }

  async egress(id, verdict, signal) {
    const query = new URLSearchParams({ limit: 200, ...(verdict && { verdict }) });
    return (await this.call(own(id, `egress?${query}`), { signal })).json();
  }

  async link(id, port) {
    return (await this.call(own(id, `ports/${port}/links`), { method: "POST", body: {} })).json();
  }

  // A WebSocket can carry no header of ours but its subprotocols.
  terminal(id, rows, columns) {
    const protocols = ["sunaba.terminal.v1", `sunaba.token.${base64url(this.credential)}`];
    if (this.namespace) protocols.push(`sunaba.namespace.${this.namespace}`);
    const path = own(id, `terminal?${new URLSearchParams({ rows, columns })}`);
    return new WebSocket(`wss://${location.host}${path}`, protocols);
  }

  // A page is not told why a handshake failed, but a plain request meets the same refusal.
  async terminalRefusal(id) {
    const refusal = await this.call(own(id, "terminal")).catch((thrown) => thrown);
    return refusal.status === 400 ? "No WebSocket gets through to the gateway." : refusal.message;
  }
}
