// Configurations, tokenizers, chat templates, requests and replies.
#include "fuzz/targets.h"
#include "support/reply_templates.h"
#include "support/reply_walks.h"
#include "weft/base/error.h"
#include "weft/chat/conversation.h"
#include "weft/chat/transcript.h"
#include "weft/cluster/slurm.h"
#include "weft/config/load.h"
#include "weft/config/support.h"
#include "weft/config/values.h"
#include "weft/data/catalog/datasets/card.h"
#include "weft/data/catalog/datasets/folder.h"
#include "weft/decode/engine.h"
#include "weft/decode/loaded_model.h"
#include "weft/io/yaml.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/job/options/backend.h"
#include "weft/plan/calibration/step_keys.h"
#include "weft/plan/calibration/store.h"
#include "weft/serve/responses_answer.h"
#include "weft/serve/tokenizing.h"
#include "weft/serve/tools.h"
#include "weft/tokenizer/generation.h"

namespace weft::testing {
namespace {

// Resolving takes milliseconds, and so this gives one value to a key of each type.
void parse_value(std::string_view input) {
  const Json value = parse_yaml_value(input);
  for (const char* key : {"steps", "learning_rate", "packing", "run_name", "dtype", "mesh_axes",
                          "logical_axis_rules", "jax_cache_dir", "constant_bound_config"}) {
    try {
      format_value(typed_value(*find_key(key), value));
    } catch (const Error&) {
      // It is of another type.
    }
  }
}

// A file; or after '=', arguments on lines of their own; or after ':', a value.
void parse_configuration(std::string_view input, const TempDir& scratch) {
  if (input.starts_with(':')) return parse_value(input.substr(1));
  // These name other files, which might be remote.
  for (const char* key : {"base_config", "://"}) {
    if (input.find(key) != std::string_view::npos) return;
  }
  Strings arguments = {scratch.write("run.yml", input.starts_with('=') ? "" : input)};
  if (input.starts_with('=')) {
    for (std::string& line : split(input.substr(1), '\n')) arguments.push_back(std::move(line));
  }
  refuse_unsupported(load_config({arguments}), Job::kTrain);
}

void parse_hostlist(std::string_view input, const TempDir& /*scratch*/) {
  if (ends_of_hostlist(std::string(input)).first.empty()) fail("it is no list of hosts");
}

Strings hostlist_seeds() { return {"n[1]", "n[2]", "rack[1-2]n[01,04-07].lan,login"}; }

Strings configuration_seeds() {
  return {contents_of(source_path("configs/examples/small.yml")),
          ":-1_000e+3",
          ":[['a', [b, None]], {c: 0x1F}]",
          "=model_name=mixtral-8x7b\nsteps=1_000\nlearning_rate=3e-4\ncompile_topology=v5p-64",
          "=per_device_batch_size=1.0\nremat_policy=custom\ncontext=offload",
          "=cpu_device_count=8\nici_pipeline_parallelism=2\nnum_pipeline_microbatches=4",
          "=mlp_activations=['silu','linear']\nglobal_parameter_scale=2",
          R"(steps: &n 12
log_period: *n
run_name: "r${steps}"
lora: {lora_rank: 4}
logical_axis_rules: [['embed', ['fsdp', 'tensor']], ['mlp', []]]
enable_rampup_batch_size: True
per_device_batch_size_start: 4
per_device_batch_size_increment: 2
global_rampup_samples: 500)"};
}

void parse_card(std::string_view input, const TempDir& scratch) {
  scratch.write("set/en/a.csv", "");
  const DatasetCard card(std::string(input), "");
  const std::optional<CardConfig> config = card.find("");
  if (!config) card.refuse_name();
  DatasetFolder(scratch.path("set")).matching(config->patterns_of("train").value_or(Strings()));
  std::vector<DataFile> files(1);
  config->apply_fields(files);
}

Strings card_seeds() {
  return {"---\nconfigs:\n- config_name: a\n  data_files: en/a.csv\n  sep: ';'\n---\n# Title",
          "---\ndataset_info: {config_name: a}\nconfigs:\n- config_name: b\n- config_name: a\n"
          "  data_files:\n  - split: train\n    path: ['**/[a-c]?csv']\n---"};
}

void parse_tokenizer(std::string_view input, const TempDir& /*scratch*/) {
  const Tokenizer tokenizer(std::string(input), "fuzzed");
  Tokens tokens = tokenizer.encode("The  wörld's 日本 12345 <s>\r\n\t😀 e\xCC\x81 <|endoftext|> a");
  tokens.insert(tokens.end(), {0, static_cast<int32_t>(tokenizer.size() - 1)});
  tokenizer.decode(tokens);
  tokenizer.token_bytes(tokens.back());
  parse_generation_file(generation_file_of(tokenizer));
}

Strings tokenizer_seeds() {
  Strings seeds = {contents_of(source_path("tests/fixtures/checkpoint-v2/tokenizer.model")),
                   contents_of(source_path("tests/fixtures/tokenizer-v2/tokenizer.model")),
                   Tokenizer::load(fixture("tuning/base")).file_contents(), ""};
  for (int byte = 0; byte < 256; ++byte) {
    constexpr std::string_view kDigits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    seeds.back() += fmt::format("{}{}== {}\n", kDigits[byte >> 2], kDigits[byte % 4 << 4], byte);
  }
  seeds.back() += "VGg= 256\nVGhl 257\n";
  for (const std::string& path : glob_files(fixture("tokenizers/*.json"))) {
    if (base_name(path) != "expected.json") seeds.push_back(contents_of(path));
  }
  return seeds;
}

void parse_template(std::string_view input, const TempDir& /*scratch*/) {
  static const Tokenizer kTokenizer = Tokenizer::load(fixture("tuning/base"));
  ChatTemplate(input, "fuzzed", kTokenizer).render(R"({
    "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": "Hé 日本"}],
    "add_generation_prompt": true, "yes": true, "none_": null, "n": -7, "x": 2.5, "empty": "",
    "s": "\u00a0 Héllo, ΟΔΟΣ <b>ß</b>\r\n", "digits": " 42 ", "nothing": [], "numbers": [3, 1, 2],
    "big": 9223372036854775807, "least": -9223372036854775808, "huge": 1e308, "words": ["b", "A"],
    "d": {"z": 1, "a": {"q": []}}, "rows": [{"k": "b", "v": 2}, {"k": "a", "v": 0}]})");
}

Strings template_seeds() {
  return {contents_of(fixture("tuning/base/chat_template.jinja")),
          "{%- set t = namespace(n=0) %}{% macro f(a, b=1) %}{{ a ~ b }}{% endmacro -%}{# c #}"
          "{% for k, v in d.items() if v %}{% set t.n = t.n + loop.index %}{{ f(k) }}{% endfor %}",
          "{{ [big // n, least % 3, huge / x, s[1:big:2], s.split('l', n), range(n, 3)|list] }}",
          "{{ rows|map(attribute='k')|join(', ')|indent(2) if yes else x|round(1)|int }}"
          "{{ d|tojson(indent=2) }}{{ '%s|%d'|format(s, n) }}{{ words * 2 }}{{ 2 ** 3 }}"};
}

// A template, and after the last line break a row's messages.
void parse_conversation(std::string_view input, const TempDir& /*scratch*/) {
  static const Tokenizer kTokenizer = Tokenizer::load(fixture("tuning/base"));
  const size_t row = input.rfind('\n') + 1;
  const ChatTemplate chat(input.substr(0, row), "fuzzed", kTokenizer);
  const Conversation conversation = Conversation::from({parse_ordered_json(input.substr(row))});
  chat.prompt(conversation);
  chat.transcript(conversation, {});
}

Strings conversation_seeds() {
  const std::string source =
      "{% for m in messages %}<{{ m.role }}>{% generation %}{% if loop.last %}<think>"
      "{{ m.reasoning_content }}</think>{% endif %}{{ m.content.split('</think>')[-1] }}"
      "{% for c in m.tool_calls %}{{ c.function|tojson }}{% endfor %}{% endgeneration %}<|eot|>"
      "{% endfor %}{% if add_generation_prompt %}<assistant><think>{% endif %}\n";
  return {
      source + R"([{"role": "developer", "content": [{"type": "text", "text": "a"}]},)"
               R"({"role": "user", "content": "b"}, {"role": "assistant", "reasoning": "c",)"
               R"("tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},)"
               R"({"role": "tool", "content": {"d": 1}}, {"role": "assistant", "content": "e"}])",
      source + R"([{"from": "human", "value": "a"}, {"from": "gpt", "value": "<think>b</think>c"},)"
               R"({"from": "function_call", "value": "{\"name\": \"f\"}", "weight": 0}])"};
}

// A tiny model that reads images.
struct FuzzedServer {
  JobSpec job = resolve_job({{"load_parameters_path=" + fixture("seeing/gemma3"), "backend=cpu",
                              "use_multimodal=true", "max_target_length=128", "log_config=false"}},
                            Job::kDecode);
  Runtime runtime = open_runtime(job);
  ModelOffer offer = load_offer(job, runtime, "m");
  ServedModels served{offer};
  LoadedModel* model = offer.loaded.get();
  Engine engine{model->options.scheduler, model->runner, model->tokenizer, 1};
};

FuzzedServer& fuzzed_server() {
  static auto* const kServer = new FuzzedServer;  // Its thread outlives every test.
  return *kServer;
}

void parse_request(std::string_view input, const TempDir& /*scratch*/) {
  FuzzedServer& server = fuzzed_server();
  const bool is_chat = input.find("messages") != std::string_view::npos;
  Request request =
      (is_chat ? parse_chat_completion : parse_completion)(input, server.served).completions.at(0);
  request.max_tokens = std::min<int64_t>(request.max_tokens, 2);
  server.engine.complete(std::move(request), [](const Progress&) {});
}

Strings request_seeds() {
  return {
      R"({"model": "m", "prompt": ["a b", [1, 2]], "max_tokens": 2, "temperature": 0.7, "n": 2,
              "top_p": 0.9, "top_k": 5, "seed": 3, "stop": ["x"], "logit_bias": {"7": -2}, "echo": true,
              "logprobs": 2, "presence_penalty": 1, "frequency_penalty": 1, "ignore_eos": true})",
      R"({"prompt": "a", "min_p": 0.1, "repetition_penalty": 1.2, "stop_token_ids": [3], "seed": -1,
              "modalities": ["text"], "stream_options": {"include_usage": null}})",
      R"({"messages": [{"role": "developer", "content": "a"}, {"role": "user", "content": "b"}],
              "tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none",
              "chat_template_kwargs": {"z": 1, "a": "},"}, "parallel_tool_calls": false})",
      R"({"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}],
              "stream": true, "stream_options": {"include_usage": true}, "logprobs": true,
              "top_logprobs": 3, "max_completion_tokens": 2, "tools": [], "user": "u"})",
      R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"},
              {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAUAAAADAQAAAABzTfhVAAAADklEQVR4nGO4wHSDwQEABuYB6234FR4AAAAASUVORK5CYII="}}]}]})"};
}

void parse_response_request(std::string_view input, const TempDir& /*scratch*/) {
  ResponsesRequest request = parse_responses(input, fuzzed_server().served);
  Request& completion = request.chat.completions.at(0);
  completion.max_tokens = std::min<int64_t>(completion.max_tokens, 2);
  ResponsesAnswer answer(std::move(request), fuzzed_server().engine);
  const auto stays = [] { return false; };
  if (!answer.streams()) answer.whole(stays);
  while (answer.streams() && !answer.next_events(stays).empty()) continue;
}

Strings response_request_seeds() {
  return {R"({"input": "a", "instructions": "b", "max_output_tokens": 2, "stream": true,
              "top_logprobs": 1, "include": ["message.output_text.logprobs"], "store": true,
              "reasoning": {"effort": "low", "summary": "auto"}, "truncation": "auto",
              "text": {"format": {"type": "text"}, "verbosity": "medium"}, "cache_salt": "s"})",
          R"({"input": [{"role": "user", "content": [{"type": "input_text", "text": "a"}]},
              {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
              {"type": "message", "role": "assistant", "status": "incomplete",
               "content": [{"type": "output_text", "text": "c"}]}], "min_tokens": 1})",
          R"({"input": [{"role": "user", "content": "a"},
              {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
              {"type": "function_call_output", "call_id": "1", "output": "b"}]})"};
}

void parse_tokenizing(std::string_view input, const TempDir& /*scratch*/) {
  const bool has_tokens = input.find("\"tokens\"") != std::string_view::npos;
  (has_tokens ? answer_detokenize : answer_tokenize)(input, fuzzed_server().served);
}

Strings tokenizing_seeds() {
  return {
      R"({"model": "m", "prompt": "a", "add_special_tokens": false, "return_token_strs": true})",
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
              "continue_final_message": true, "add_generation_prompt": false})",
      R"({"content": "a 織", "add_special": true, "with_pieces": true})",
      R"({"tokens": [1, 70, 200]})"};
}

// The name of a template, a colon, and what a model wrote.
void parse_reply(std::string_view input, const TempDir& /*scratch*/) {
  const std::string name(input.substr(0, input.find(':')));
  if (!reply_formats().contains(name) || name.size() == input.size()) fail("it names no template");
  const std::string_view text = as_text(input.substr(name.size() + 1));
  for (const bool is_complete : {false, true}) {
    const Reply whole = split_reply(name, text, text.size(), is_complete);
    const Reply streamed = split_reply(name, text, 1, is_complete);
    if (std::tie(whole.content, whole.reasoning, whole.tool_calls) !=
        std::tie(streamed.content, streamed.reasoning, streamed.tool_calls))
      throw std::logic_error("a stream differs from the whole reply");
    for (const ToolCall& call : whole.tool_calls) {
      if (!parse_json_or_null(call.arguments).is_object())
        throw std::logic_error("a call's arguments are no object");
    }
  }
}

Strings reply_seeds() {
  return {
      R"(tagged:<mull> a </mull> é <use>{"name": "weave", "arguments": {"yarn": "\u00e9"}}</use>)",
      R"(opened:a</mull><use>{"arguments": "{}", "name": "rest"}</use> b)",
      R"(bare:<|python_tag|>{"name": "rest", "parameters": {}})",
      R"(listed:[USE][{"name": "rest", "id": "1"}, {"name": "weave", "arguments": {"a": [1]}}])",
      R"(named:[USE]weave[ID]a1[WITH]{"rows": 2}[USE]rest[WITH]{})",
      "quoted:<use>do:weave{yarn:<q>a}<q>,more:{b:[None,-1e3]}}</use>",
      R"(python:[weave(yarn='a\'\x41', rows=(1, True,)), rest()])",
      "xml:<uses><use=weave><arg=rows>\n2\n</arg><arg=yarn><![CDATA[<]]></arg></use></uses>",
      "channels:<|on|>mind<|is|>a<|over|><|assistant|><|on|>aside to=tools.rest<|is|>{}",
      "channels:<|on|>aside<|is|>a<|over|><|assistant|><|on|>last<|is|>b"};
}

// The name of a template, a colon, and a request's fields for tools.
void parse_tool_fields(std::string_view input, const TempDir& /*scratch*/) {
  static const GrammarCompiler kCompiler(Tokenizer::load(fixture("tuning/base")));
  const std::string name(input.substr(0, input.find(':')));
  if (!reply_formats().contains(name) || name.size() == input.size()) fail("it names no template");
  Fields fields(input.substr(name.size() + 1));
  const ReplyRules rules = {parse_tools(fields)};
  const ReplyWalker walker(reply_formats().at(name), rules, kCompiler, {});
  std::mt19937 random(input.size());
  const std::optional<std::string> text = walker.walk(random, 100);
  if (text && rules.use.is_required && walker.split(*text, false).tool_calls.empty())
    throw std::logic_error("a required call is not read as one: " + *text);
}

Strings tool_field_seeds() {
  const std::string tools = R"({"tools": [{"type": "function", "name": "g"}, {"function": {
      "name": "f", "strict": true, "parameters": {"required": ["a"], "properties": {
        "a": {"type": ["string", "null"], "pattern": "^a|b$", "maxLength": 3}, "b": {"enum": [1, "1"]},
        "c": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}}}}}], "tool_choice": )";
  return {"xml:" + tools + R"("required"})", "python:" + tools + R"("auto"})",
          "quoted:" + tools + R"({"type": "function", "function": {"name": "f"}}})",
          "channels:" + tools + R"({"type": "allowed_tools", "tools": [{"name": "g"}]}})",
          "bare:" + tools + R"("auto", "parallel_tool_calls": false})"};
}

void parse_run_table(std::string_view input, const TempDir& scratch) {
  plan::read_run_table(scratch.write("runs.csv", input));
}

Strings run_table_seeds() {
  return {"name\tstep_seconds\targs\na\t1.5\tsteps=1\n",
          "Runs\nname;step_seconds;args\r\na;1,5;\"x=[1,2]\ny=2\"\r\n"};
}

void parse_calibration_file(std::string_view input, const TempDir& /*scratch*/) {
  for (const plan::CalibratedChip& chip : plan::parse_calibration(input, "").chips) {
    chip.hardware();
    for (const plan::Measurement& run : chip.runs) plan::sources_of_step(run.arguments);
  }
}

Strings calibration_seeds() {
  return {contents_of(source_path("tests/fixtures/calibration-v1.json"))};
}

}  // namespace

std::vector<FuzzTarget> text_targets() {
  return {{"configuration", configuration_seeds, parse_configuration},
          {"hostlist", hostlist_seeds, parse_hostlist},
          {"card", card_seeds, parse_card},
          {"tokenizer", tokenizer_seeds, parse_tokenizer},
          {"template", template_seeds, parse_template},
          {"conversation", conversation_seeds, parse_conversation},
          {"request", request_seeds, parse_request},
          {"responses", response_request_seeds, parse_response_request},
          {"tokenizing", tokenizing_seeds, parse_tokenizing},
          {"run_table", run_table_seeds, parse_run_table},
          {"calibration", calibration_seeds, parse_calibration_file},
          {"tools", tool_field_seeds, parse_tool_fields},
          {"reply", reply_seeds, parse_reply}};
}

}  // namespace weft::testing
