// Joins the page's controls to the client and the conversation.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((one) => [one.id, one]));
const client = new Client();
const turns = [];
let models = [];
let running = null; // The AbortController of the turn that is being answered.
let follows = true; // The view follows a growing answer, unless the reader has scrolled up.

const modelNamed = (id) => models.find((model) => model.id === id);
const isPlain = () => ui.mode.value === "plain";

async function connect() {
  try {
    models = await client.models();
  } catch (error) {
    showObstacle(error);
    return;
  }
  ui.connect.hidden = true;
  document.body.classList.add("connected");
  const chosen = ui.model.value;
  ui.model.replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen)));
  offerRivals();
  ui.message.focus();
}

function showObstacle(error) {
  const needsKey = error.code === "invalid_api_key";
  const request = client.hasKey ? "The server refused that API key." : "This server needs its API key.";
  ui.obstacle.textContent = needsKey ? request : error.message;
  ui.obstacle.classList.toggle("error", !needsKey || client.hasKey);
  ui["key-field"].hidden = !needsKey;
  ui.connect.hidden = false;
  ui.key.focus();
}

// An adapter starts beside its base. Any other model of the server can take that place.
function offerRivals() {
  const model = modelNamed(ui.model.value);
  const base = modelNamed(model.parent);
  const others = models.filter((other) => other !== model && other !== base);
  ui.rival.replaceChildren(
    ...(base ? [new Option(`Base: ${base.id}`, base.id)] : []),
    new Option("Nothing", ""),
    ...others.map(({ id }) => new Option(id, id)),
  );
  ui.rival.parentElement.hidden = models.length === 1;
  ui["no-base"].hidden = Boolean(base);
  const [chat] = ui.mode.options;
  if (chat.disabled || !model.has_chat_template) ui.mode.value = model.has_chat_template ? "chat" : "plain";
  chat.disabled = !model.has_chat_template;
  document.title = `${model.id} · Weft`;
  refresh();
}

function welcome() {
  if (!isPlain()) return "The conversation stays in this tab, and is gone when you close it.";
  const why = ui.mode.options[0].disabled ? "This model has no chat template, so it" : "The model";
  return `${why} continues the text that you send. Each text stands alone.`;
}

function refresh() {
  const focused = document.activeElement;
  ui.welcome.textContent = welcome();
  ui.welcome.hidden = turns.length > 0;
  ui.system.disabled = isPlain();
  ui.settings.elements.max_tokens.placeholder = isPlain() ? PLAIN_TOKENS : "default";
  ui.message.placeholder = isPlain() ? "Text to continue" : "Message";
  ui.send.hidden = Boolean(running);
  ui.stop.hidden = !running;
  ui.retry.hidden = Boolean(running) || turns.length === 0;
  // A hidden button would take the keyboard's place with it.
  if (focused.hidden) ui.message.focus();
}

function showSettings(isShown) {
  ui.settings.hidden = !isShown;
  ui["show-settings"].setAttribute("aria-expanded", isShown);
}

function settingsAreValid() {
  if (!ui.settings.checkValidity()) showSettings(true);
  return ui.settings.reportValidity();
}

// Only the fields that were filled in, so that the server's defaults hold for the rest.
function sampling(isComparison) {
  const filled = [...new FormData(ui.settings)].filter(([, value]) => value !== "");
  const fields = Object.fromEntries(filled.map(([name, value]) => [name, Number(value)]));
  if (isComparison) fields.seed ??= Math.floor(Math.random() * 1e6);
  return fields;
}

function promptFor(model, question) {
  // A base may lack the template that its adapter was tuned with.
  if (isPlain() || !model.has_chat_template) return { prompt: question };
  const system = ui.system.value.trim() ? [{ role: "system", content: ui.system.value }] : [];
  const history = turns.flatMap((turn) => turn.messagesFor(model));
  return { messages: [...system, ...history, { role: "user", content: question }] };
}

async function ask(question) {
  const asked = [ui.model.value, ui.rival.value].map(modelNamed).filter(Boolean);
  const fields = sampling(asked.length > 1);
  const requests = asked.map((model) => ({ ...promptFor(model, question), ...fields }));
  const turn = new Turn(question, asked);
  turns.push(turn);
  ui.turns.append(turn.element);
  follows = true;
  const { signal } = (running = new AbortController());
  refresh();

  const failures = await Promise.all(turn.answers.map((answer, i) => answer.generate(client, requests[i], signal)));
  running = null;
  refresh();
  if (turns.includes(turn)) ui.announcement.textContent = turn.answers.map((answer) => answer.spoken()).join("\n");
  // The server has been restarted with another key or other models.
  if (failures.some((error) => ["invalid_api_key", "model_not_found"].includes(error?.code))) connect();
}

function fitMessage() {
  const { style, offsetHeight, clientHeight } = ui.message;
  style.height = "auto";
  style.height = `${ui.message.scrollHeight + offsetHeight - clientHeight}px`;
}

let lastTop = 0;
ui.scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = ui.scroller;
  follows = scrollHeight - scrollTop - clientHeight < 8 || (follows && scrollTop >= lastTop);
  lastTop = scrollTop;
});
const follower = new ResizeObserver(() => {
  if (follows) ui.scroller.scrollTop = ui.scroller.scrollHeight;
});
follower.observe(ui.turns);
follower.observe(ui.scroller);

document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
});
ui.connect.addEventListener("submit", () => {
  if (ui.key.value) client.useKey(ui.key.value);
  ui.key.value = "";
  connect();
});
ui.composer.addEventListener("submit", () => {
  if (running || !ui.message.value.trim() || !settingsAreValid()) return;
  ask(ui.message.value);
  ui.message.value = "";
  fitMessage();
});
ui.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ui.composer.requestSubmit();
});
ui.message.addEventListener("input", fitMessage);
ui.retry.addEventListener("click", () => {
  if (!settingsAreValid()) return;
  const last = turns.pop();
  last.element.remove();
  ask(last.question);
});
ui.stop.addEventListener("click", () => running?.abort());
ui.restart.addEventListener("click", () => {
  running?.abort();
  turns.length = 0;
  ui.turns.replaceChildren();
  ui.announcement.replaceChildren();
  refresh();
  ui.message.focus();
});
ui["show-settings"].addEventListener("click", () => showSettings(ui.settings.hidden));
ui.model.addEventListener("change", offerRivals);
ui.mode.addEventListener("change", refresh);

connect();
