#include "support/server.h"
#include "support/tags.h"

#include <csignal>
#include <future>

#include "support/text_run.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft::testing {
namespace {

constexpr const char* kCompletions = "/v1/completions";
constexpr const char* kChat = "/v1/chat/completions";
constexpr const char* kTemplate =
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools "
    "here') }}{% endif %}{{ m.content }}{% endfor %}";

class Serving : public TextRun {
 protected:
  void SetUp() override {
    TextRun::SetUp();
    train("model", "steps=60 per_device_batch_size=8");
  }

  std::string model() const { return " load_parameters_path=" + dir_.path("model") + ' '; }
  Server& start(const std::string& more = "", const Strings& environment = {},
                const std::string& launcher = "") {
    return server_.emplace(launcher + "serve" + model() + more,
                           Strings{"chat_template_path=" + dir_.write("chat.jinja", kTemplate)},
                           environment);
  }

  static Json greedy(const Json& prompt, int tokens) {
    return {{"prompt", prompt}, {"temperature", 0}, {"max_tokens", tokens}};
  }
  static Json with(Json request, const Json& more) {
    request.update(more);
    return request;
  }
  // It outlasts any test.
  static Json endless(bool streams) {
    return with(greedy("the", 400000), {{"ignore_eos", true}, {"stream", streams}});
  }
  static Json said(const std::string& text) {
    return {{"messages", Json::array({{{"role", "user"}, {"content", text}}})}, {"temperature", 0}};
  }

  std::optional<Server> server_;
};

SUITE_THREADED(Serving);

TEST_F(Serving, ServeDecodeAndChatGiveOneText) {
  const Server& server = start();
  const Json reply = server.ask(kCompletions, with(greedy("the cat", 20), {{"model", "model"}}));
  const std::string text = reply["choices"][0]["text"];
  EXPECT_THAT(text, ::testing::MatchesRegex(" (sees|follows|remembers) .*\\."));
  EXPECT_EQ(reply["choices"][0]["finish_reason"], "stop");
  EXPECT_EQ(reply["usage"]["total_tokens"], reply["usage"]["prompt_tokens"].get<int>() +
                                                reply["usage"]["completion_tokens"].get<int>());
  EXPECT_EQ(run_weft("decode" + model(), {"prompt=the cat"}).out,
            "Input `the cat` -> `" + text + "`\n");
  EXPECT_EQ(parse_json(server.get("/v1/models").body)["data"][0]["id"], "model");

  const std::string answer = server.ask(kChat, said("the cat"))["choices"][0]["message"]["content"];
  const Outcome chat = run_weft("chat" + model() + "chat_template_path=" + dir_.path("chat.jinja"),
                                {}, "\xEF\xBB\xBFthe cat\r\n\n/reset\nthe cat");
  EXPECT_EQ(chat.out, answer + '\n' + answer + '\n') << chat.err;
  EXPECT_NE(answer, "");
  EXPECT_THAT(run_weft("chat" + model()).err, mentions("chat_template_path"));
}

TEST_F(Serving, AStreamAddsUpToTheWholeAnswer) {
  const Server& server = start();
  const Json sampled = {{"temperature", 1.5}, {"seed", 3}, {"n", 2}, {"max_tokens", 12}};
  for (const bool is_chat : {false, true}) {
    const Json request =
        with(is_chat ? with(said("nobody"), {{"logprobs", true}})
                     : with(greedy("nobody", 0), {{"echo", true}, {"logprobs", 2}}),
             sampled);
    const Json whole = server.ask(is_chat ? kChat : kCompletions, request);
    const HttpResponse stream = server.post(
        is_chat ? kChat : kCompletions,
        dump_json(
            with(request, {{"stream", true}, {"stream_options", {{"include_usage", true}}}})));
    EXPECT_EQ(stream.header("content-type"), "text/event-stream");
    const char* scores = is_chat ? "content" : "token_logprobs";
    std::vector<Json> events = events_of(stream.body);
    EXPECT_EQ(events.back()["usage"], whole["usage"]);
    for (const Json& choice : whole["choices"]) {
      std::string text;
      Json streamed = Json::array();
      for (Json& event : events) {
        if (event["choices"].empty() || event["choices"][0]["index"] != choice["index"]) continue;
        Json& part = event["choices"][0];
        text += is_chat ? part["delta"]["content"] : part["text"];
        for (const Json& score : part["logprobs"][scores]) streamed.push_back(score);
      }
      EXPECT_EQ(Json(text), is_chat ? choice["message"]["content"] : choice["text"]);
      EXPECT_EQ(streamed, choice["logprobs"][scores]);
    }
    EXPECT_NE(whole["choices"][0]["logprobs"], whole["choices"][1]["logprobs"]);
  }
}

TEST_F(Serving, EchoedScoresAndEvalGiveTheTrainersLoss) {
  const std::string data =
      " grain_eval_files=" + dir_.write("one.txt", "the river follows rain.\n");
  train("judge", model() + data + " steps=1 learning_rate=0 eval_interval=1");
  const double expected = series("judge", "eval/avg_loss").at(0);
  const Outcome outcome = run_weft("eval --json" + model() + data);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NEAR(parse_json(outcome.out)["loss"].get<double>(), expected, 1e-5);

  EXPECT_THAT(run_weft("eval" + model()).err, mentions("no data", "grain_eval_files"));

  const Json ids = parse_token_ids(
      trim(run_weft("tokenizer encode tokenizer_path=" + dir_.path("tokenizer.model"),
                    {"prompt=the river follows rain."})
               .out));
  const Json scores = start().ask(
      kCompletions,
      with(greedy(ids, 0),
           {{"echo", true}, {"logprobs", 0}}))["choices"][0]["logprobs"]["token_logprobs"];
  ASSERT_EQ(scores.size(), ids.size());
  EXPECT_TRUE(scores[0].is_null());
  double total = 0;
  for (size_t i = 1; i < scores.size(); ++i) total -= scores[i].get<double>();
  EXPECT_NEAR(total / static_cast<double>(ids.size() - 1), expected, 1e-5);
}

TEST_F(Serving, BadRequestsGetOpenAisErrors) {
  const Server& server = start();
  const auto expect = [&](const HttpResponse& response, int status, const std::string& words) {
    EXPECT_EQ(response.status, status) << words;
    EXPECT_THAT(parse_json(response.body)["error"]["message"].get<std::string>(), mentions(words));
  };
  for (const auto& [body, words] : std::vector<std::pair<std::string, std::string>>{
           {"", "not JSON"},
           {"[]", "object"},
           {"{\"prompt\": \"\xFF\"}", "not JSON"},
           {std::string(100000, '['), "not JSON"},
           {"{}", "prompt"},
           {R"({"prompt": []})", "empty"},
           {R"({"prompt": [1, 300]})", "below 300"},
           {R"({"prompt": [[1], [-1]]})", "prompt"},
           {R"({"prompt": "a", "max_tokens": 1e99})", "max_tokens"},
           {R"({"prompt": "a", "max_tokens": 18446744073709551615})", "max_tokens"},
           {R"({"prompt": "a", "max_tokens": 32})", "limit for both"},
           {R"({"prompt": "a", "temprature": 1})", "did you mean temperature"},
           {R"({"prompt": "a", "temperature": "hot"})", "temperature"},
           {R"({"prompt": "a", "stop": [1]})", "stop"},
           {R"({"prompt": "a", "logit_bias": {"999": 1}})", "no token 999"},
           {R"({"prompt": "a", "logit_bias": [1]})", "logit_bias"},
           {R"({"prompt": "a", "n": 100})", "more than"},
           {R"({"prompt": "a", "stream_options": 1})", "stream_options"},
           {dump_json(greedy(std::string(1 << 20, 'a'), 1)), "too many"}})
    expect(server.post(kCompletions, body), 400, words);
  for (const auto& [body, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"messages": []})", "messages"},
           {R"({"messages": ["hi"]})", "role"},
           {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})", "text"},
           {R"({"messages": [{"role": "tool", "content": ""}]})", "no tools here"},
           {dump_json(with(said("a"), {{"tools", {1}}})), "tools: only functions"},
           {dump_json(with(said("a"), {{"tool_choice", "required"}})), "no tool to call"},
           {dump_json(with(said("a"), {{"typical_p", 0.5}})), "typical_p: only 1"},
           {R"({"messages": [{"role": "robot", "content": "a"}]})", "its role is 'robot'"}})
    expect(server.post(kChat, body), 400, words);
  expect(server.post(kCompletions, R"({"model": "gpt"})"), 404, "\"model\"");
  expect(server.post(kCompletions, std::string(5 << 20, ' ')), 413, "4.0 MiB");
  expect(server.post(kCompletions, std::string(5 << 20, ' '), {"Transfer-Encoding: chunked"}), 413,
         "4.0 MiB");
  expect(server.get(kCompletions), 405, "POST");
  expect(server.get("/v2"), 404, "no route");

  for (const std::string& bytes :
       {std::string("\x16\x03\x01 no HTTP\r\n\r\n"),
        "GET /health HTTP/1.1\r\nRange: " + std::string(1 << 20, '1'),
        std::string("POST /v1/completions HTTP/1.1\r\nContent-Length: 99999999999999\r\n\r\n")})
    server.send_raw(bytes);
  EXPECT_EQ(server.get("/health").status, 200);
}

TEST_F(Serving, AKeyGuardsAllButHealthAndStaysOutOfTheLog) {
  Server& server = start("", {"WEFT_API_KEY=open-sesame"});
  EXPECT_EQ(server.get("/health").status, 200);
  for (const char* header :
       {"X-Other: 1", "Authorization: Bearer open", "Authorization: open-sesame"})
    EXPECT_EQ(server.get("/v1/models", {header}).status, 401) << header;
  EXPECT_EQ(server.post(kCompletions, dump_json(greedy("a", 1))).status, 401);
  EXPECT_EQ(server.get("/metrics", {"Authorization: bearer open-sesame"}).status, 200);
  EXPECT_THAT(run_weft(fmt::format("serve {} --port {}", model(), server.port())).err,
              mentions("in use", "--port"));
  server.process().signal(SIGTERM);
  EXPECT_THAT(server.process().finish().err, Not(HasSubstr("sesame")));
}

TEST_F(Serving, AFullQueueAnswers429AndADisconnectFreesItsRoom) {
  const Server& server = start("max_target_length=500000 per_device_batch_size=2 --queue 1");
  {
    const std::array held = {server.start(kCompletions, endless(true)),
                             server.start(kCompletions, endless(false)),
                             server.start(kCompletions, endless(true))};
    server.await_metric("weft_requests_running", 2);
    server.await_metric("weft_requests_waiting", 1);
    EXPECT_GT(server.metric("weft_cache_pages_in_use"), 0);
    const HttpResponse refused = server.post(kCompletions, dump_json(greedy("a", 1)));
    EXPECT_EQ(refused.status, 429);
    EXPECT_EQ(refused.header("retry-after"), "1");
  }
  server.await_metric("weft_completions_total{ending=\"cancelled\"}", 3);
  EXPECT_EQ(server.metric("weft_cache_pages_in_use"), 0);
  EXPECT_THAT(server.post(kCompletions, dump_json(with(endless(false), {{"logprobs", 5}}))).body,
              mentions("at most 1000000 log-probabilities"));
  EXPECT_EQ(server.post(kCompletions, dump_json(greedy("a", 1))).status, 200);
}

TEST_F(Serving, SigtermLetsAnswersFinish) {
  Server& server = start("max_target_length=500000 per_device_batch_size=1");
  tcp::Socket blocker = server.start(kCompletions, endless(false));
  server.await_metric("weft_requests_running", 1);
  auto queued = std::async(std::launch::async, [&] {
    return server.ask(kCompletions, with(greedy("the", 50), {{"ignore_eos", true}}));
  });
  server.await_metric("weft_requests_waiting", 1);
  server.process().signal(SIGTERM);
  server.process().await("stopping once");
  EXPECT_FALSE(server.get("/health").is_success());
  blocker = {};
  EXPECT_EQ(queued.get()["usage"]["completion_tokens"], 50);
  EXPECT_EQ(server.process().finish().status, 0);
}

TEST_F(Serving, TwoRanksRunADraftModelToo) {
  const Json expected = start().ask(kCompletions, greedy("a weaver", 20))["choices"];
  const Server& server =
      start("ici_tensor_parallelism=2 speculative_model=" + dir_.path("model"), {}, mpirun(2));
  EXPECT_EQ(server.ask(kCompletions, greedy("a weaver", 20))["choices"], expected);
  EXPECT_THAT(server.get("/metrics").body,
              ::testing::ContainsRegex("\nweft_accepted_tokens_total [1-9]"));
}

TEST_F(Serving, TwoRanksAnswerAsOneDoes) {
  const Json expected = start().ask(kCompletions, greedy("a weaver", 20))["choices"];
  Server& server = start("ici_tensor_parallelism=2 rank_timeout_seconds=3", {}, mpirun(2));
  EXPECT_EQ(server.ask(kCompletions, greedy("a weaver", 20))["choices"], expected);
  std::this_thread::sleep_for(std::chrono::seconds(4));  // Longer than a rank waits for another.
  EXPECT_EQ(server.ask(kCompletions, greedy("a weaver", 20))["choices"], expected);
  for (const int rank : {1, 0}) server.process().signal_rank(rank, SIGTERM);
  const Outcome outcome = server.process().finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

}  // namespace
}  // namespace weft::testing
