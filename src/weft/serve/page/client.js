// Talks to the API of the server that the page came from.

// Behind a proxy, the page's own path is the prefix of every route.
const ROOT = location.origin + location.pathname.replace(/\/?$/, "/");
// The API's own default for a plain prompt is only 16.
const PLAIN_TOKENS = 256;

class ServerError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

class Client {
  #headers = {};

  // The key lives only here, and goes when the page does.
  useKey(key) {
    const bytes = String.fromCharCode(...new TextEncoder().encode(key.trim()));
    this.#headers = { Authorization: `Bearer ${bytes}` };
  }

  get hasKey() {
    return "Authorization" in this.#headers;
  }

  async models() {
    return (await (await this.#fetch("v1/models")).json()).data;
  }

  // Yields the chunks of the answer to `request`, which has either `messages` or a `prompt`.
  async *complete(model, request, signal) {
    const body = { ...request, model: model.id, stream: true, stream_options: { include_usage: true } };
    if (body.prompt) body.max_tokens ??= await this.#roomAfter(model, body.prompt, signal);
    const response = await this.#fetch(body.prompt ? "v1/completions" : "v1/chat/completions", body, signal);
    for await (const data of eventsOf(response)) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ServerError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
    throw new ServerError("The connection was lost before the answer ended.");
  }

  async #roomAfter(model, prompt, signal) {
    const { count } = await (await this.#fetch("tokenize", { model: model.id, prompt }, signal)).json();
    return Math.max(1, Math.min(PLAIN_TOKENS, model.max_model_len - count));
  }

  async #fetch(route, body, signal) {
    const response = await fetch(ROOT + route, {
      method: body ? "POST" : "GET",
      headers: { ...this.#headers, "Content-Type": "application/json" },
      body: JSON.stringify(body),
      cache: "no-store",
      signal,
    }).catch(() => {
      throw new ServerError("The server cannot be reached.");
    });
    if (response.ok) return response;
    // A proxy's own errors are not JSON.
    const error = (await response.json().catch(() => null))?.error;
    const reason = error?.message ?? response.statusText;
    throw new ServerError(`Error ${response.status}${reason && `: ${reason}`}`, error?.code);
  }
}

// The data of each server-sent event, until the stream ends or breaks.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield line.slice("data:".length).trim();
    }
  }
}
