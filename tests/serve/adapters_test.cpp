// A server with several adapters, against servers with one each.
#include <future>

#include "support/server.h"
#include "train/tuning_run.h"
#include "weft/io/file.h"

namespace weft::testing {
namespace {

class ServingAdapters : public FineTuning {
 protected:
  static constexpr const char* kSizes =
      " max_target_length=128 per_device_batch_size=8 pagedattn_tokens_per_page=16 ";

  static std::string base() { return fixture("tuning/base"); }
  static std::string peft() { return fixture("tuning/adapter"); }
  static std::string serving(const std::string& model) { return "serve " + model + kSizes; }

  // Returns the run's folder.
  std::string lora_run(const std::string& name, const std::string& keys = "") const {
    tune(name, "sft", "steps=3 learning_rate=0.05 lora.lora_rank=3 dtype=bfloat16 " + keys);
    return dir_.path(name);
  }

  static Json request_for(const Json& model, const std::string& prompt = "the river") {
    return {{"model", model},   {"prompt", prompt}, {"temperature", 0},
            {"max_tokens", 24}, {"logprobs", 1},    {"ignore_eos", true}};
  }
  static Json completion(const Server& server, const Json& model,
                         const std::string& prompt = "the river") {
    return server.ask("/v1/completions", request_for(model, prompt))["choices"][0];
  }
  static Json chat(const Server& server, const Json& model) {
    Json answer = server.ask("/v1/chat/completions",
                             {{"model", model},
                              {"messages", Json::array({{{"role", "user"}, {"content", "river"}}})},
                              {"temperature", 0},
                              {"max_tokens", 24},
                              {"logprobs", true}});
    return {answer["choices"], answer["usage"]};
  }

  // Each model's name and parent.
  static Json listing(const Server& server) {
    Json all = Json::array();
    const Json listed = parse_json(server.get("/v1/models").body);
    for (const Json& model : listed["data"])
      all.push_back(Json::array({model["id"], model["parent"]}));
    return all;
  }

  static void expect_close(const Json& found, const Json& expected) {
    ASSERT_EQ(found["text"], expected["text"]);
    for (size_t i = 0; i < expected["logprobs"]["token_logprobs"].size(); ++i)
      EXPECT_NEAR(found["logprobs"]["token_logprobs"][i].get<double>(),
                  expected["logprobs"]["token_logprobs"][i].get<double>(), 1e-4);
  }

  static std::string refusal(const std::string& arguments) {
    const Outcome outcome = run_weft(arguments);
    EXPECT_EQ(outcome.status, 1) << outcome.err;
    return outcome.err;
  }
};

TEST_F(ServingAdapters, EachRequestGetsWhatItsModelGivesAlone) {
  const std::string run = lora_run("run", "lora.lora_module_path=query|wo");
  const std::map<std::string, std::string> alone = {
      {"base", base()}, {"run", run}, {"peft", base() + " lora.lora_restore_path=" + peft()}};
  const Strings prompts = {"the river", "a thread that the river takes, and then another"};
  std::map<std::pair<std::string, std::string>, Json> expected;
  for (const auto& [name, model] : alone) {
    const Server server(serving(model), {});
    for (const std::string& prompt : prompts)
      expected[{name, prompt}] = completion(server, nullptr, prompt);
  }
  EXPECT_NE(expected.at({"run", prompts[0]}), expected.at({"base", prompts[0]}));

  // Six requests do not fit in so few pages.
  const Server server(serving(base()) + "--adapter run=" + run + " --adapter peft=" + peft() +
                          " speculative_method=ngram enable_prefix_caching=true "
                          "use_chunked_prefill=true pagedattn_num_pages=9",
                      {});
  EXPECT_EQ(listing(server), parse_json(R"([["base", null], ["run", "base"], ["peft", "base"]])"));
  std::vector<std::future<void>> clients;
  for (const auto& entry : expected) {
    clients.push_back(std::async(std::launch::async, [&] {
      const auto& [name, prompt] = entry.first;
      Json request = request_for(name);
      request["prompt"] = Strings(3, prompt);
      const Json answer = server.ask("/v1/completions", request);
      EXPECT_EQ(answer["model"], name);
      for (const Json& choice : answer["choices"])
        EXPECT_EQ(choice["logprobs"], entry.second["logprobs"]) << name;
    }));
  }
  for (std::future<void>& client : clients) client.get();
  EXPECT_GT(server.metric("weft_preemptions_total"), 0);
  EXPECT_GT(server.metric("weft_drafted_tokens_total"), 0);

  EXPECT_EQ(parse_json(server.get("/v1/models/peft").body)["parent"], "base");
  const HttpResponse unknown = server.post("/v1/completions", dump_json(request_for("other")));
  EXPECT_EQ(unknown.status, 404);
  EXPECT_THAT(unknown.body, HasSubstr("peft"));
}

TEST_F(ServingAdapters, CachedPrefixesNeverCrossAdapters) {
  const Server server(
      serving(base()) + "enable_prefix_caching=true --lora-modules a=" + peft() + " b=" + peft(),
      {});
  const auto cached_tokens = [&](const char* model) {
    const Json answer = server.ask("/v1/completions", request_for(model, std::string(40, 'x')));
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  for (const char* model : {"a", "base", "b"}) {
    EXPECT_EQ(cached_tokens(model), 0) << model;
    EXPECT_EQ(cached_tokens(model), 32) << model;
  }
}

TEST_F(ServingAdapters, ARunComesWithItsBase) {
  const std::string run = lora_run("run");
  const Json listed = parse_json(R"([["run", "base"], ["base", null]])");
  {
    const Server server(serving(run), {});
    EXPECT_EQ(listing(server), listed);
    EXPECT_EQ(completion(server, nullptr), completion(server, "run"));
    EXPECT_EQ(chat(server, "base"), chat(Server(serving(base()), {}), nullptr));
  }
  // In float32 the run stays merged, and is subtracted to give its base.
  const std::string exact = " weight_dtype=float32";
  const Server merged(serving(run) + exact, {});
  const Server apart(serving(run) + exact + " --adapter " + peft(), {});
  EXPECT_EQ(listing(merged), listed);
  EXPECT_EQ(listing(apart)[2], Json::array({peft(), "base"}));
  for (const char* model : {"run", "base"})
    expect_close(completion(merged, model), completion(apart, model));
}

TEST_F(ServingAdapters, AnAdapterOfARunHasThatRunAsItsParent) {
  const std::string first = lora_run("first");
  const std::string second = lora_run("second", "load_parameters_path=" + first);
  const Server server(serving(first) + "--adapter second=" + second, {});
  EXPECT_EQ(listing(server),
            parse_json(R"([["first", "base"], ["base", null], ["second", "first"]])"));
  expect_close(completion(server, "second"), completion(Server(serving(second), {}), nullptr));
  EXPECT_THAT(refusal(serving(base()) + "--adapter " + second),
              HasSubstr("was trained on other weights"));
}

TEST_F(ServingAdapters, EachHasItsOwnTemplateAndStopTokens) {
  const std::string own =
      dir_.write("own.jinja",
                 "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|eot|>{% endfor %}"
                 "{% if add_generation_prompt %}[assistant]{% endif %}");
  const std::string run = lora_run("adapters/run", "chat_template_path=" + own);
  // A folder of PEFT's that stops at the first token that it gives.
  const std::string folder = dir_.path("adapters/terse");
  succeed(fmt::format("convert {} {} --to peft", run, folder));
  Json every_token = Json::array();
  for (int token = 0; token < 256; ++token) every_token.push_back(token);
  dir_.write("adapters/terse/generation_config.json", dump_json({{"eos_token_id", every_token}}));

  const Server server(serving(base()) + "lora_input_adapters_path=" + dir_.path("adapters"), {});
  EXPECT_EQ(chat(server, "run"), chat(Server(serving(run), {}), nullptr));
  EXPECT_EQ(chat(server, "terse"), chat(Server(serving(folder), {}), nullptr));
  const auto tokens = [&](const char* model, const char* kind) {
    return chat(server, model)[1][kind].get<int>();
  };
  EXPECT_GT(tokens("run", "prompt_tokens"), tokens("base", "prompt_tokens"));
  EXPECT_LT(tokens("terse", "completion_tokens"), tokens("run", "completion_tokens"));
}

TEST_F(ServingAdapters, TwoRanksAnswerAsOneDoes) {
  const std::string command = serving(base()) + "weight_dtype=float32 --adapter a=" + peft();
  const Server one(command, {});
  const Server two(mpirun(2) + command + " ici_tensor_parallelism=2", {});
  for (const char* model : {"a", "base"})
    expect_close(completion(two, model), completion(one, model));
}

TEST_F(ServingAdapters, WhatCannotBeMixedIsRefusedByName) {
  const auto variant = [](const std::string& name) { return fixture("adapters/" + name); };
  const std::string gemma = serving(variant("base"));
  for (const auto& [name, reason] : std::map<std::string, std::string>{
           {"dora", "use_dora"}, {"saved", "modules_to_save"}, {"head", "logits_dense"}})
    EXPECT_THAT(refusal(gemma + "--adapter x=" + variant(name)),
                ::testing::AllOf(HasSubstr("the adapter x"), HasSubstr(reason)));
  const std::string dora = "lora.lora_restore_path=" + variant("dora");
  EXPECT_EQ(listing(Server(gemma + dora, {})).size(), 1);
  EXPECT_THAT(refusal(gemma + dora + " --adapter " + variant("some-layers")),
              HasSubstr("cannot share its base"));
  EXPECT_THAT(refusal(gemma + dora + " lora.lora_restore_path=" + variant("head")),
              HasSubstr("two adapters are named"));

  const std::string mistral = serving(base());
  EXPECT_THAT(refusal(mistral + "--adapter base=" + peft()),
              HasSubstr("two models are named base"));
  EXPECT_THAT(refusal(mistral + "--adapter " + variant("some-layers")),
              HasSubstr("does not fit the model"));
  EXPECT_THAT(refusal(mistral + "--adapter a=./none"), HasSubstr("there is no run"));
  EXPECT_THAT(refusal(mistral + "--adapter " + base()), HasSubstr("holds no adapter"));
  EXPECT_THAT(refusal(mistral + "--adapter " + lora_run("run", "rope_max_timescale=50")),
              HasSubstr("rope_max_timescale=50"));
  std::string many = mistral + "--lora-modules";
  for (int i = 0; i < 257; ++i) many += fmt::format(" a{}={}", i, peft());
  EXPECT_THAT(refusal(many), HasSubstr("at most 256"));
  EXPECT_THAT(refusal("decode " + base() + " lora_input_adapters_path=" + dir_.path()),
              HasSubstr("only `weft serve`"));
}

}  // namespace
}  // namespace weft::testing
