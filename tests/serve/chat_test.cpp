// What a tuned model answers, and what its folder says of decoding.
#include <set>

#include "support/configs.h"
#include "support/errors.h"
#include "support/server.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft::testing {
namespace {

constexpr const char* kChatRoute = "/v1/chat/completions";
constexpr const char* kTextRoute = "/v1/completions";

Json merged(const std::string& request, const Json& more = Json::object()) {
  Json all = parse_json(request);
  all.update(more);
  return all;
}

// Its turns end with a special token that is not the tokenizer's EOS.
constexpr const char* kTunedTemplate =
    "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{% for m in messages %}"
    "{{ m.role[0] }}:{% if m.reasoning_content %}<m>{{ m.reasoning_content }}</m>{% endif %}"
    "{{ m.content }}{% for t in m.tool_calls or [] %}"
    "[DO]{{ t.function.name }}{{ t.function.arguments|tojson }}{% endfor %}<|header_end|>"
    "{% endfor %}{% if add_generation_prompt %}a:{% endif %}";

constexpr const char* kTunedRows =
    R"({"messages": [{"role": "user", "content": "Hi"}, )"
    R"({"role": "assistant", "reasoning_content": "hm", "content": "Yo 織"}, )"
    R"({"role": "user", "content": "Go"}, {"role": "assistant", "content": "No."}]})"
    "\n"
    R"({"tools": [{"type": "function", "function": {"name": "w"}}], )"
    R"("messages": [{"role": "user", "content": "Use"}, )"
    R"({"role": "assistant", "tool_calls": [{"function": {"name": "w", "arguments": {"k": 7}}}, )"
    R"({"function": {"name": "w", "arguments": {}}}]}, {"role": "tool", "content": "8"}, )"
    R"({"role": "tool", "content": "9"}, {"role": "assistant", "content": "Done!"}]})"
    "\n";

void expect_calls_and_their_results(const Server& server) {
  Json request = merged(R"({"temperature": 0, "messages": [{"role": "user", "content": "Use"}],
                            "tools": [{"type": "function", "function": {"name": "w"}}]})");
  const auto with = [&](const Json& more) { return merged(dump_json(request), more); };
  const Json choice = server.ask(kChatRoute, request)["choices"][0];
  const Json& calls = choice["message"]["tool_calls"];
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_TRUE(choice["message"]["content"].is_null());
  ASSERT_EQ(calls.size(), 2) << choice;
  EXPECT_EQ(calls[0]["function"], Json({{"name", "w"}, {"arguments", R"({"k": 7})"}}));
  EXPECT_NE(calls[0]["id"], calls[1]["id"]);

  const std::vector<Json> events =
      events_of(server.post(kChatRoute, dump_json(with({{"stream", true}}))).body);
  Json streamed = Json::array();
  for (const Json& event : events) {
    for (const Json& call : event["choices"][0]["delta"].value("tool_calls", Json()))
      streamed.push_back(call);
  }
  EXPECT_EQ(events.back()["choices"][0]["finish_reason"], "tool_calls");
  EXPECT_EQ(streamed[1]["index"], 1);
  EXPECT_EQ(streamed[0]["function"], calls[0]["function"]);
  const Json named = server.ask(kChatRoute, with(parse_json(R"({
      "tool_choice": {"type": "function", "function": {"name": "w"}},
      "tools": [{"type": "function", "function": {"name": "w", "parameters": {
        "properties": {"k": {"const": 5}}, "required": ["k"]}}}]})")))["choices"][0]["message"];
  ASSERT_EQ(named["tool_calls"].size(), 1) << named;
  EXPECT_EQ(parse_json(named["tool_calls"][0]["function"]["arguments"].get<std::string>()),
            Json({{"k", 5}}));
  const Json cut = server.ask(kChatRoute, with({{"max_tokens", 8}}))["choices"][0];
  EXPECT_EQ(cut["message"]["content"], R"([DO]w{"k)");
  EXPECT_EQ(cut["finish_reason"], "length");
  EXPECT_EQ(server
                .ask(kChatRoute,
                     with({{"parallel_tool_calls", false}}))["choices"][0]["message"]["tool_calls"]
                .size(),
            1);
  EXPECT_FALSE(server
                   .ask(kChatRoute, with({{"tool_choice", "none"},
                                          {"max_tokens", 30}}))["choices"][0]["message"]
                   .contains("tool_calls"));

  request["messages"].push_back(choice["message"]);
  for (const int i : {0, 1})
    request["messages"].push_back(
        {{"role", "tool"}, {"tool_call_id", calls[i]["id"]}, {"content", std::to_string(8 + i)}});
  EXPECT_EQ(server.ask(kChatRoute, request)["choices"][0]["message"]["content"], "Done!");
}

void expect_reasoning_and_bytes(const Server& server) {
  const std::string request = R"({"temperature": 0, "n": 2, "logprobs": true,
                                  "messages": [{"role": "user", "content": "Hi"}]})";
  const Json choice = server.ask(kChatRoute, merged(request))["choices"][1];
  EXPECT_EQ(choice["message"], parse_json(R"({"role": "assistant", "reasoning_content": "hm",
                                              "content": "Yo 織", "refusal": null})"));
  EXPECT_EQ(choice["finish_reason"], "stop");
  std::string bytes;
  for (const Json& token : choice["logprobs"]["content"]) {
    for (const Json& byte : token["bytes"]) bytes += byte.get<char>();
  }
  EXPECT_EQ(bytes, "<m>hm</m>Yo 織");

  const std::vector<Json> events =
      events_of(server.post(kChatRoute, dump_json(merged(request, {{"stream", true}}))).body);
  for (const int index : {0, 1}) {
    EXPECT_EQ(events[index]["choices"][0],
              merged(R"({"delta": {"role": "assistant", "content": ""}, "logprobs": null,
                         "finish_reason": null})",
                     {{"index", index}}));
  }
  std::string streamed;
  for (const Json& event : events) {
    const Json& part = event["choices"][0];
    if (part["index"] == 1)
      streamed += part["delta"].value("reasoning_content", "") + part["delta"].value("content", "");
  }
  EXPECT_EQ(streamed, "hmYo 織");
}

void expect_responses(const Server& server) {
  constexpr const char* kRoute = "/v1/responses";
  Strings steps;
  for (const Json& event : named_events_of(
           server.post(kRoute, R"({"input": "Hi", "temperature": 0, "stream": true})").body)) {
    const std::string step = replace_all(event["type"].get<std::string>(), "response.", "");
    if (steps.empty() || steps.back() != step) steps.push_back(step);
  }
  EXPECT_THAT(steps,
              ElementsAre("created", "in_progress", "output_item.added", "content_part.added",
                          "reasoning_text.delta", "reasoning_text.done", "content_part.done",
                          "output_item.done", "output_item.added", "content_part.added",
                          "output_text.delta", "output_text.done", "content_part.done",
                          "output_item.done", "completed"));

  Json request = merged(R"({"temperature": 0, "input": [{"role": "user", "content": "Hi"}],
                            "max_output_tokens": 4})");
  const Json cut = server.ask(kRoute, request);
  EXPECT_EQ(cut["usage"]["output_tokens_details"]["reasoning_tokens"], 1);
  request.erase("max_output_tokens");
  request["input"].push_back(cut["output"][0]);
  const Json rest = server.ask(kRoute, request)["output"];
  EXPECT_EQ(rest[0]["content"][0]["text"], "m");
  EXPECT_EQ(rest[1]["content"][0]["text"], "Yo 織");

  request = merged(R"({"temperature": 0, "input": [{"role": "user", "content": "Use"}],
                       "tools": [{"type": "function", "name": "w"}]})");
  const Json calls = server.ask(kRoute, request)["output"];
  ASSERT_EQ(calls.size(), 2) << calls;
  EXPECT_EQ(calls[0]["arguments"], R"({"k": 7})");
  for (const Json& call : calls) request["input"].push_back(call);
  for (const int i : {0, 1})
    request["input"].push_back({{"type", "function_call_output"},
                                {"call_id", calls[i]["call_id"]},
                                {"output", std::to_string(8 + i)}});
  EXPECT_EQ(server.ask(kRoute, request)["output"][0]["content"][0]["text"], "Done!");
}

// One model serves all of these, since teaching it takes most of the time.
TEST(TunedChat, StopsAtTheEndOfItsTurnAndItsRepliesCanBeSentBack) {
  const TempDir dir;
  const Outcome trained = run_weft(fmt::format(
      "train {} base_output_directory={} run_name=run grain_train_files={} tokenizer_path={} "
      "chat_template_path={}",
      tiny("max_target_length=96 use_sft=true sft_train_on_completion_only=true num_epoch=1000 "
           "steps=200 per_device_batch_size=2 learning_rate=1e-2 packing=false"),
      dir.path(), dir.write("rows.jsonl", kTunedRows), fixture("tuning/base"),
      dir.write("chat.jinja", kTunedTemplate)));
  ASSERT_EQ(trained.status, 0) << trained.err;
  const std::string model = " load_parameters_path=" + dir.path("run");

  const Outcome chat = run_weft("chat" + model, {}, "Hi\nGo\n");
  EXPECT_EQ(chat.out, "Yo 織\nNo.\n") << chat.err;
  EXPECT_THAT(chat.err, mentions("hm\n"));
  EXPECT_EQ(run_weft("decode use_chat_template=true prompt=Hi" + model).out,
            "Input `Hi` -> `Yo 織`\n");

  const Server server("serve" + model, {});
  expect_reasoning_and_bytes(server);
  expect_calls_and_their_results(server);
  expect_responses(server);
  const Json plain =
      merged(R"({"prompt": "u:Hi<|header_end|>a:", "temperature": 0, "max_tokens": 40,
                                "logprobs": 0})");
  EXPECT_EQ(server.ask(kTextRoute, plain)["choices"][0]["text"], "<m>hm</m>Yo 織");
}

class ModelFolder : public ::testing::Test {
 protected:
  // A copy of a small model, with this generation_config.json.
  std::string folder(const std::string& generation) const {
    if (!path_exists(dir_.path("model"))) copy_tree(fixture("tuning/base"), dir_.path("model"));
    dir_.write("model/generation_config.json", generation);
    return " load_parameters_path=" + dir_.path("model");
  }

  static std::string text_of(const Server& server, const Json& more) {
    return server.ask(kTextRoute, merged(R"({"prompt": "ab"})", more))["choices"][0]["text"];
  }
  static size_t distinct_texts(const Server& server, const Json& more) {
    return std::set{text_of(server, more), text_of(server, more), text_of(server, more)}.size();
  }

  TempDir dir_;
};

TEST_F(ModelFolder, ItsSamplingDefaultsHoldUnlessARequestSetsThem) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("tuning/base"));
  const auto id = [&](const char* letter) { return std::to_string(tokenizer.encode(letter)[0]); };
  const Server server(
      "serve" + folder(R"({"top_k": 1, "temperature": 0.9, "suppress_tokens": [)" + id("Q") + R"(],
                           "repetition_penalty": 100, "max_new_tokens": 9})"),
      {});
  EXPECT_EQ(distinct_texts(server, Json::object()), 1);
  EXPECT_EQ(distinct_texts(server, {{"top_k", 0}, {"seed", -1}, {"ignore_eos", true}}), 3);
  EXPECT_EQ(distinct_texts(server, {{"top_k", 0}, {"seed", 1}}), 1);
  EXPECT_EQ(distinct_texts(server, {{"top_k", 0}, {"min_p", 1}}), 1);

  const Json bias = {{id("Q"), 100}, {id("X"), 90}, {id("Y"), 70}, {id("Z"), 50}};
  EXPECT_EQ(text_of(server, {{"logit_bias", bias}, {"max_tokens", 3}}), "XYZ");
  EXPECT_EQ(text_of(server, {{"logit_bias", bias}, {"repetition_penalty", 1}}), "XXXXXXXXX");
  EXPECT_EQ(text_of(server, {{"logit_bias", bias}, {"stop_token_ids", tokenizer.encode("Z")}}),
            "XY");
}

TEST_F(ModelFolder, AFieldThatCannotBeHonouredIsRefusedWithAWayOut) {
  const std::string command = "decode prompt=a max_target_length=8" + folder(R"({"num_beams": 4})");
  EXPECT_THAT(run_weft(command).err, mentions("num_beams", "use_generation_config=false"));
  EXPECT_EQ(run_weft(command + " use_generation_config=false").status, 0);
}

TEST_F(ModelFolder, TheServerTakesNeutralValuesAndOtherDialects) {
  const Server server("serve max_target_length=64" + folder("{}"), {});
  const std::string neutral = R"({"temperature": 0, "max_tokens": 4, "repetition_penalty": 1.0,
      "min_p": 0, "stop_token_ids": [], "service_tier": "auto", "modalities": ["text"], "best_of": 1,
      "min_tokens": 0, "length_penalty": 1.0, "stream_options": {"include_usage": null},
      "logprobs": false, "response_format": {"type": "text"}})";
  EXPECT_EQ(text_of(server, merged(neutral)),
            text_of(server, {{"temperature", 0}, {"max_tokens", 4}}));
  const auto answer = [&](const char* role, const Json& content) {
    const Json messages = {{{"role", role}, {"content", "Be brief."}},
                           {{"role", "user"}, {"content", "a"}},
                           {{"role", "assistant"}, {"content", content}},
                           {{"role", "user"}, {"content", "b"}}};
    return server.ask(kChatRoute, merged(neutral, {{"messages", messages},
                                                   {"logprobs", true},
                                                   {"tool_choice", "auto"},
                                                   {"tools", Json::array()},
                                                   {"parallel_tool_calls", true}}))["choices"];
  };
  EXPECT_EQ(answer("developer", nullptr), answer("system", ""));

  const Json scores = server.ask(kTextRoute, merged(R"({"prompt": "a織🧵b", "echo": true,
      "logprobs": 0, "max_tokens": 0})"))["choices"][0]["logprobs"];
  EXPECT_EQ(scores["text_offset"], Json({0, 1, 1, 1, 2, 2, 2, 2, 3})) << scores;
}

TEST_F(ModelFolder, ALongContextIsCutToFitAndNeverRefusesARequest) {
  const auto length_of = [](const Server& server) -> int64_t {
    return parse_json(server.get("/v1/models").body)["data"][0]["max_model_len"];
  };
  const Server roomy("serve per_device_batch_size=1" + folder("{}"), {});
  EXPECT_EQ(length_of(roomy), 131072);
  const Json scored = merged(R"({"messages": [{"role": "user", "content": "a"}], "logprobs": true,
                                 "top_logprobs": 20, "logit_bias": {"260": 100}})");
  EXPECT_EQ(roomy.ask(kChatRoute, scored)["choices"][0]["finish_reason"], "stop");

  const auto tight_length = [&] {
    return length_of(
        Server("serve memory_limit_bytes=20000000" + folder("{}"), {}, {"OMP_NUM_THREADS=1"}));
  };
  EXPECT_EQ(tight_length(), 131072);  // Every layer has a sliding window.
  Json config = parse_json(contents_of(dir_.path("model/config.json")));
  config["sliding_window"] = nullptr;
  dir_.write("model/config.json", dump_json(config));
  EXPECT_THAT(tight_length(), ::testing::AllOf(::testing::Ge(2048), ::testing::Lt(131072)));
}

TEST_F(ModelFolder, ToolsReachTheTemplateInTheOrderOfTheirKeys) {
  const std::string refusing =
      "{% if tools and tools[0].function.name == 'f' %}"
      "{{ raise_exception(tools[0].function.parameters|tojson) }}{% endif %}{{ tools|tojson }}"
      "{% for m in messages %}{{ m.content }}{% endfor %}";
  const Server server("serve max_target_length=64" + folder("{}"),
                      {"chat_template_path=" + dir_.write("chat.jinja", refusing)});
  const HttpResponse response = server.post(kChatRoute, R"({"user": "\"tools\": 1,", "tools": [],
      "messages": [{"role": "user", "content": "}"}],
      "tools" : [{"type": "function", "function": {"name": "f", "parameters": {"z": 1, "a": 2}}}]})");
  EXPECT_THAT(parse_json(response.body)["error"]["message"].get<std::string>(),
              mentions(R"({"z": 1, "a": 2)"));
}

}  // namespace
}  // namespace weft::testing
