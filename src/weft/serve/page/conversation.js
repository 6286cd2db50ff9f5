// The turns of a conversation, and how they are shown. What the server sends only ever becomes text
// nodes, and the Content-Security-Policy makes the browser refuse any assignment of markup.

function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

// One model's answer to one question.
class Answer {
  element = fromTemplate("answer-template");
  content = "";
  reasoning = "";
  hasFailed = false;

  constructor(model, isBase) {
    this.model = model;
    this.#part(".name").textContent = model.id;
    this.#part(".base").hidden = !isBase;
    this.#part(".plain").hidden = model.has_chat_template;
  }

  // Streams it in. A failure is shown, and then returned.
  async generate(client, request, signal) {
    const start = performance.now();
    let ending, usage, failure;
    this.element.setAttribute("aria-busy", true);
    this.#part(".prompt").textContent = request.prompt ?? "";
    try {
      for await (const chunk of client.complete(this.model, request, signal)) {
        const [choice] = chunk.choices;
        this.#add(choice?.delta ?? { content: choice?.text });
        ending ??= choice?.finish_reason;
        usage ??= chunk.usage;
      }
      this.#conclude([this.#whyEnded(ending, usage), ...speedOf(usage, start)], request);
    } catch (error) {
      if (!signal.aborted) this.#fail((failure = error));
      this.#conclude(failure ? [] : ["Stopped by you"], request);
    }
    return failure;
  }

  // As the next request's history has it. Null if there is nothing to go on from.
  message() {
    if (this.hasFailed || !(this.content || this.reasoning)) return null;
    return { role: "assistant", content: this.content, reasoning_content: this.reasoning || undefined };
  }

  spoken() {
    return [".name", ".content", ".error", ".facts"].map((part) => this.#part(part).textContent).join("\n");
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  // Appending keeps what the reader has selected.
  #add({ content, reasoning_content: reasoning }) {
    if (reasoning) {
      this.reasoning += reasoning;
      this.#part(".reasoning").append(reasoning);
      this.#part("details").hidden = false;
    }
    if (content) {
      this.content += content;
      this.#part(".content").append(content);
    }
  }

  #whyEnded(ending, usage) {
    if (ending !== "length") return "Ended by the model";
    const limit = this.model.max_model_len;
    return usage.total_tokens < limit ? "Cut off at max tokens" : `Cut off: the context of ${limit} tokens is full`;
  }

  #fail(error) {
    this.hasFailed = true;
    Object.assign(this.#part(".error"), { textContent: error.message, hidden: false });
  }

  #conclude(facts, request) {
    // The server sends reasoning that the model never closed once more, as the content.
    if (this.reasoning.trim() === this.content.trim()) {
      this.reasoning = "";
      this.#part("details").hidden = true;
    }
    if (facts.length && request.seed !== undefined) facts.push(`seed ${request.seed}`);
    this.#part(".facts").textContent = facts.map(unbroken).join(" · ");
    this.element.setAttribute("aria-busy", false);
  }
}

// A line does not end between a number and its unit.
function unbroken(fact) {
  return fact.replace(/(\d) /g, "$1\u00a0");
}

// Over the whole wait, so with the queue and the prefill.
function speedOf({ completion_tokens: tokens }, start) {
  const seconds = (performance.now() - start) / 1000;
  const rate = tokens / seconds;
  return [
    `${tokens} token${tokens === 1 ? "" : "s"} in ${seconds.toFixed(2)} s`,
    `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`,
  ];
}

// A question, with an answer from each model.
class Turn {
  element = fromTemplate("turn-template");

  constructor(question, models) {
    this.question = question;
    this.answers = models.map((model) => new Answer(model, models.some((one) => one.parent === model.id)));
    this.element.querySelector(".question").textContent = question;
    this.element.querySelector(".answers").append(...this.answers.map((answer) => answer.element));
  }

  // A model goes on from its own answer, or from the first if it was not asked.
  messagesFor(model) {
    const answer = this.answers.find((one) => one.model.id === model.id) ?? this.answers[0];
    const message = answer.message();
    return message ? [{ role: "user", content: this.question }, message] : [];
  }
}
