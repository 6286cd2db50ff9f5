// Values that are awkward to read or to write back.
#include "weft/config/values.h"
#include "support/bench.h"
#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/process.h"
#include "weft/config/describe.h"

namespace weft::testing {
namespace {

TEST(RegexLists, HoldBracketsBracesAndCommas) {
  const std::vector<std::pair<std::string, Strings>> cases = {
      {"[layers_2[89]/,decoder_norm]", {"layers_2[89]/", "decoder_norm"}},
      {R"([wi_\d{1,2}, (?:a,b|c) ,[,(]x])", {R"(wi_\d{1,2})", "(?:a,b|c)", "[,(]x"}},
      {R"([[[:digit:]]+,a\],b\,c,])", {"[[:digit:]]+", R"(a\])", R"(b\,c)"}},
      {R"(['a],b', "c\"]",'it''s'])", {"a],b", "c\"]", "it's"}},
      {"[qk]_norm", {"[qk]_norm"}},
      {".*norm", {".*norm"}},
      {"[]", {}},
      {"", {}}};
  for (const auto& [text, items] : cases) {
    for (const std::string key : {"trainable_parameters_mask", "adamw_mask"})
      EXPECT_EQ(load_config({{fmt::format("{}={}", key, text)}}).strings(key), items) << text;
  }
  for (const std::string open : {"[a", "[a[1]", "['a]", "[a\\"})
    EXPECT_THAT(error_of([&] { config_of("adamw_mask=" + open); }), HasSubstr("closing")) << open;
  const TempDir dir;
  EXPECT_THAT(error_of([&] { config_of(dir.write("run.yml", "adamw_mask: [a[12]/,b]")); }),
              HasSubstr("put quotes"));
}

TEST(Lists, KeepAnItemOfWhiteSpace) {
  EXPECT_THAT(config_of(R"(stop_strings=["\n",none])").strings("stop_strings"),
              ElementsAre("\n", "none"));
}

bool can_be_typed(const Key& key, const Json& written) {
  return key.kind != KeyKind::kDerived &&
         error_of([&] { typed_value(key, written); }) == "no error";
}

void expect_no_fault(const std::string& arguments) {
  const Outcome outcome = run_weft("config" + tiny(arguments));
  EXPECT_GE(outcome.status, 0) << arguments;
  EXPECT_THAT(outcome.err, Not(HasSubstr("fault in Weft"))) << arguments;
}

TEST(EmptyValues, AreNoFaultInAnyKeyWithAnyFeature) {
  std::string all_null;
  for (const Key& key : all_keys()) {
    if (!can_be_typed(key, "")) continue;
    if (contains(key.types, "null")) all_null += key.name + "= ";
    if (key.kind == KeyKind::kSupported) expect_no_fault(key.name + '=');
  }
  EXPECT_EQ(config_of(all_null + "use_qwix_quantization=true").text("quantization"), "");
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kSupported && key.default_json == "false")
      expect_no_fault(all_null + key.name + "=true");
  }
}

std::string awkward_text(Bench& bench) {
  const Strings parts = {"${steps}", "${",     "\\",   "$",    "{",    "}",  "\"",
                         "'",        "\n",     ": ",   " #",   "null", "\t", "[",
                         "\u00E9",   "\u2028", "\x7F", "\x04", ",",    "*"};
  std::string text = "x";
  for (int64_t count = bench.between(1, 6); count > 0; --count)
    text += parts[bench.between(0, std::ssize(parts) - 1)];
  return text;
}

TEST(SavedConfig, LoadsAgainAsItWas) {
  const TempDir dir;
  for_seeds(20, [&](uint32_t seed) -> std::string {
    Bench bench(seed);
    Config config;
    Strings changed;
    for (const Key& key : all_keys()) {
      const std::string text = awkward_text(bench);
      const Json written = key.types[0] == "dict"             ? Json::object({{text, text}})
                           : key.types[0].starts_with("list") ? Json::array({text, "${"})
                                                              : Json(text);
      // These have a form of their own, or are hidden.
      if (!can_be_typed(key, written) || key.is_secret() ||
          contains({"model_name", "logical_axis_rules"}, key.name))
        continue;
      config.set(key.name, typed_value(key, written), {Layer::kArgument});
      changed.push_back(key.name);
    }
    const Config again = preview_config({{dir.write("config.yml", config_file_text(config))}});
    for (const std::string& key : changed) {
      if (again.value(key) != config.value(key) && !again.origin(key).is_derived)
        return fmt::format("{}: {} became {}", key, config.display(key), again.display(key));
    }
    return changed.size() > 100 ? "" : "too few keys take text";
  });
}

TEST(SavedConfig, ResolvesToTheSameRun) {
  const TempDir dir;
  for (
      const char* keys :
      {R"(model_name=llama2-7b prompt=\${x} adamw_mask=[a[12],b] quantization=fp8 constant_bound_config=1,2,3,4,5,6)",
       "model_name=gemma-7b override_model_config=true base_emb_dim=64",
       "cpu_device_count=4 ici_pipeline_parallelism=2 custom_mesh_and_rule=ep-as-cp"}) {
    const Config config = config_of(std::string("run_name=r ") + keys);
    const Config again = config_of(dir.write("config.yml", config_file_text(config)));
    EXPECT_EQ(Json::diff(config.to_json(), again.to_json()), Json::array()) << keys;
  }
}

}  // namespace
}  // namespace weft::testing
