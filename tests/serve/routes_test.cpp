// /v1/responses, /tokenize, and the fields of other servers' clients, on a model of bytes.
#include "support/errors.h"
#include "support/server.h"
#include "weft/serve/input_items.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft::testing {
namespace {

class Routes : public ::testing::Test {
 protected:
  Json ask(const std::string& path, const std::string& request) const {
    return server_.ask(path, parse_json(request));
  }
  // The field that a refusal names.
  Json blamed(const std::string& path, const std::string& request) const {
    const HttpResponse response = server_.post(path, request);
    EXPECT_EQ(response.status, 400) << request;
    return parse_json(response.body)["error"]["param"];
  }

  TempDir dir_;
  Tokenizer tokenizer_ = Tokenizer::load(fixture("tuning/base"));
  Server server_{
      "serve max_target_length=64 enable_prefix_caching=true "
      "pagedattn_tokens_per_page=8 load_parameters_path=" +
          fixture("tuning/base"),
      {"chat_template_path=" +
       dir_.write("chat.jinja",
                  "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
                  "{% if add_generation_prompt %}a:{% endif %}")}};
};

TEST(InputItems, OneAnswersItemsBecomeOneMessage) {
  const ChatInput chat = chat_input_of("Be brief.", parse_ordered_json(R"([
      {"role": "developer", "content": "In French."},
      {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "a"},
          {"type": "input_image", "image_url": "data:", "detail": "auto"}]},
      {"type": "reasoning", "id": "r", "summary": [], "content": [{"text": "hm"}]},
      {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
      {"type": "function_call", "call_id": "2", "name": "g", "arguments": "{}"},
      {"type": "function_call_output", "call_id": "1", "output": "7"},
      {"role": "assistant", "status": "incomplete", "content": [{"type": "output_text", "text": "b"}]}
  ])"));
  EXPECT_EQ(Json(chat.messages), parse_json(R"([
      {"role": "developer", "content": [{"type": "text", "text": "Be brief."},
                                        {"type": "text", "text": "In French."}]},
      {"role": "user", "content": [{"type": "text", "text": "a"},
                                   {"type": "image_url", "image_url": "data:"}]},
      {"role": "assistant", "reasoning_content": "hm", "tool_calls": [
          {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}},
          {"id": "2", "type": "function", "function": {"name": "g", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "7"}]},
      {"role": "assistant", "content": [{"type": "text", "text": "b"}]}])"));
  EXPECT_EQ(chat.unfinished, "content");
}

TEST_F(Routes, AResponseIsTheChatsAnswer) {
  const Json chat = ask("/v1/chat/completions", R"({"seed": 1, "max_tokens": 5, "logprobs": true,
      "ignore_eos": true,
      "messages": [{"role": "system", "content": "b"}, {"role": "user", "content": "c"}]})");
  Json request = parse_json(R"({"seed": 1, "max_output_tokens": 5, "ignore_eos": true,
      "instructions": "b", "input": "c", "store": true, "metadata": {"k": "v"},
      "include": ["message.output_text.logprobs", "reasoning.encrypted_content"]})");
  const Json whole = server_.ask("/v1/responses", request);
  const Json& part = whole["output"][0]["content"][0];
  EXPECT_EQ(part["text"], chat["choices"][0]["message"]["content"]);
  EXPECT_EQ(part["logprobs"], chat["choices"][0]["logprobs"]["content"]);
  EXPECT_EQ(whole["usage"]["input_tokens"], std::string_view("s:b;u:c;a:").size());
  EXPECT_EQ(whole["usage"]["output_tokens"], 5);
  EXPECT_EQ(whole["incomplete_details"]["reason"], "max_output_tokens");
  EXPECT_EQ(whole["output"][0]["status"], "incomplete");
  EXPECT_EQ(whole["metadata"], request["metadata"]);
  EXPECT_EQ(whole["store"], false);

  request["stream"] = true;
  const Json last = named_events_of(server_.post("/v1/responses", dump_json(request)).body).back();
  EXPECT_EQ(last["type"], "response.incomplete");
  EXPECT_EQ(last["response"]["output"][0]["content"][0], part);
  EXPECT_EQ(last["response"]["usage"]["total_tokens"], whole["usage"]["total_tokens"]);
}

TEST_F(Routes, ARefusalNamesTheFieldThatWasSent) {
  for (const auto& [field, value] : std::vector<std::pair<std::string, std::string>>{
           {"previous_response_id", R"("previous_response_id": "resp_1")"},
           {"conversation", R"("conversation": "c")"},
           {"background", R"("background": true)"},
           {"tools", R"("tools": [{"type": "web_search"}])"},
           {"max_output_tokens", R"("max_output_tokens": 0)"},
           {"max_tokens", R"("max_tokens": 3)"},
           {"n", R"("n": 2)"},
           {"moderation", R"("moderation": {})"},
           {"text.format", R"("text": {"format": {"type": "yaml"}})"},
           {"text.verbosity", R"("text": {"verbosity": "low"})"},
           {"reasoning.mode", R"("reasoning": {"mode": "pro"})"},
           {"include", R"("include": ["everything"])"},
           {"min_tokens", R"("min_tokens": 3, "max_output_tokens": 2)"},
           {"cache_salt", R"("cache_salt": "")"},
           {"input", R"("input": [{"type": "item_reference", "id": "a"}])"},
           {"input", R"("input": [{"role": "user", "content": [{"type": "input_file"}]}])"},
           {"input", R"("input": [{"role": "robot", "content": "a"}])"}})
    EXPECT_EQ(blamed("/v1/responses", R"({"input": "a", )" + value + '}'), field);
  EXPECT_EQ(blamed("/v1/chat/completions", R"({"messages": [{"role": "user", "content": "a"}],
                   "continue_final_message": true, "add_generation_prompt": true})"),
            "continue_final_message");
  EXPECT_EQ(blamed("/tokenize", "{}"), "prompt");
  EXPECT_EQ(blamed("/tokenize", dump_json({{"prompt", std::string(2 << 20, 'a')}})), "prompt");
  EXPECT_EQ(blamed("/detokenize", R"({"tokens": [999999]})"), "tokens");
}

TEST_F(Routes, TokenizingGivesThePromptsTokens) {
  const std::string text = "a 織" + std::string(100, 'b');  // It is longer than the context.
  const Json tokens = tokenizer_.encode(text);
  const Json counted = server_.ask(
      "/tokenize", {{"prompt", text}, {"add_special_tokens", false}, {"return_token_strs", true}});
  EXPECT_EQ(counted["tokens"], tokens);
  EXPECT_EQ(counted["count"], text.size());
  EXPECT_EQ(counted["token_strs"][1], "Ġ");
  EXPECT_EQ(counted["max_model_len"], 64);
  EXPECT_EQ(parse_json(server_.get("/v1/models").body)["data"][0]["root"], fixture("tuning/base"));
  EXPECT_EQ(server_.ask("/detokenize", {{"tokens", tokens}}),
            Json({{"prompt", text}, {"content", text}}));
  EXPECT_EQ(server_.ask("/tokenize", {{"content", text}})["tokens"], tokens);
  EXPECT_EQ(server_.ask("/tokenize", {{"content", text}, {"with_pieces", true}})["tokens"][2],
            Json({{"id", tokens[2]}, {"piece", {0xE7}}}));

  Json chat = parse_json(R"({"messages": [{"role": "user", "content": "b"},
                                          {"role": "assistant", "content": "c"}]})");
  EXPECT_EQ(server_.ask("/tokenize", chat)["tokens"], Json(tokenizer_.encode("u:b;a:c;a:")));
  chat["continue_final_message"] = true;
  EXPECT_EQ(server_.ask("/tokenize", chat)["tokens"], Json(tokenizer_.encode("u:b;a:c")));
}

TEST_F(Routes, VllmsFieldsReachTheEngine) {
  const auto cached = [&](const Json& salt) {
    const Json request = {
        {"prompt", std::string(20, 'a')}, {"max_tokens", 1}, {"cache_salt", salt}};
    return server_.ask("/v1/completions",
                       request)["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  EXPECT_EQ(cached("x"), 0);
  EXPECT_EQ(cached("y"), 0);
  EXPECT_EQ(cached(nullptr), 0);
  EXPECT_EQ(cached("x"), 16);

  const int32_t stop = tokenizer_.encode("Z")[0];
  Json request = parse_json(R"({"prompt": "a", "min_tokens": 3, "temperature": 0, "stream": true,
      "priority": 5, "store": true, "logprobs": null, "repetition_penalty": 1.0,
      "stream_options": {"include_usage": true, "continuous_usage_stats": true}})");
  request["stop_token_ids"] = {stop};
  request["logit_bias"] = {{std::to_string(stop), 100},
                           {std::to_string(tokenizer_.encode("Y")[0]), 50}};
  std::string text;
  for (const Json& chunk : events_of(server_.post("/v1/completions", dump_json(request)).body)) {
    for (const Json& choice : chunk["choices"]) text += choice["text"];
    EXPECT_GE(chunk["usage"]["completion_tokens"], text.size());
  }
  EXPECT_EQ(text, "YYY");
}

}  // namespace
}  // namespace weft::testing
