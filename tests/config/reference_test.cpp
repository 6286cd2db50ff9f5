// The configuration against values taken from MaxText.
#include "support/configs.h"
#include "support/errors.h"
#include "support/files.h"
#include "weft/config/key_table.h"
#include "weft/job/options/model.h"
#include "weft/models/accounting.h"

namespace weft::testing {
namespace {

void check_case(const Json& example) {
  ConfigSources sources = {example["args"].get<Strings>()};
  const Json environment = example.value("env", Json::object());
  for (const auto& item : environment.items()) {
    sources.environment.push_back(item.key() + '=' + item.value().get<std::string>());
  }
  if (example.contains("error")) {
    const bool is_accepted = error_of([&] { load_config(sources); }) == "no error";
    // Later versions of MaxText allow that one too.
    const bool may_accept =
        example.value("may_accept", false) || example["name"] == "preset-key-repeated";
    EXPECT_TRUE(!is_accepted || may_accept) << example["error"];
    return;
  }
  const Config config = load_config(sources);
  for (const auto& item : example["expect"].items()) {
    if (item.value().is_number_float()) {
      EXPECT_DOUBLE_EQ(config.real(item.key()), item.value().get<double>()) << item.key();
    } else {
      EXPECT_EQ(config.value(item.key()), item.value()) << item.key();
    }
  }
}

TEST(ConfigReference, DerivedValuesMatch) {
  SKIP_WITHOUT_REFERENCE("resolved-configs.json");
  const Json examples = parse_json(contents_of(reference_path("resolved-configs.json")));
  ASSERT_FALSE(examples.empty());
  for (const Json& example : examples) {
    SCOPED_TRACE(example["name"].get<std::string>());
    check_case(example);
  }
}

TEST(ConfigReference, EveryKeyIsKnownWithItsDefault) {
  SKIP_WITHOUT_REFERENCE("keys.tsv");
  const Strings own_defaults = {"hardware", "remat_policy", "mesh_axes", "tensorboard_dir"};
  for (const std::string& line : split(contents_of(reference_path("keys.tsv")), '\n')) {
    const Strings cells = split(line, '\t');
    if (cells.size() < 3 || cells[0] == "key" || cells[0] == "base_config") continue;
    if (is_key_group(cells[0]) && cells[1] == "dict") continue;
    const Key* key = find_key(cells[0]);
    ASSERT_NE(key, nullptr) << cells[0];
    if (!contains(own_defaults, key->name))
      EXPECT_EQ(parse_json(key->default_json), parse_json(cells[2])) << key->name;
  }
}

TEST(ConfigReference, PresetsHaveMaxTextsValuesAndCounts) {
  SKIP_WITHOUT_REFERENCE("presets.json");
  const Json presets = parse_json(contents_of(reference_path("presets.json")));
  int counted = 0;
  for (const auto& preset : presets.items()) {
    SCOPED_TRACE(preset.key());
    Config config = config_of("model_name=" + preset.key());
    for (const auto& item : preset.value()["overrides"].items()) {
      if (contains({"logical_axis_rules", "base_config", "model_name"}, item.key())) continue;
      if (!config.origin(item.key()).is_derived)
        EXPECT_EQ(config.value(item.key()), item.value()) << item.key();
    }
    config.derive("per_device_batch_size", 1);
    config.derive("max_target_length", 4096);
    derive_accounting(config);
    EXPECT_TRUE(preset.value()["in"] != "both" || !config.is_null("num_parameters"));
    if (config.is_null("num_parameters") || preset.value()["num_parameters"].is_null()) continue;
    if (config.text("weight_dtype") != "float32") continue;  // MaxText counts FP8's scales too.
    ++counted;
    // It also counts a router in the half of Envy's layers that have none.
    const double routers = config.text("decoder_block") != "envy"
                               ? 0
                               : 6e-12 * 4096 * config.real("num_decoder_layers") / 2 *
                                     config.real("emb_dim") * config.real("num_experts");
    EXPECT_EQ(config.value("num_parameters"), preset.value()["num_parameters"]);
    EXPECT_NEAR((config.real("per_device_tflops") + routers) /
                    preset.value()["per_device_tflops"].get<double>(),
                1, 1e-12);
  }
  EXPECT_GE(counted, 49);
}

TEST(Accounting, CountsWeightsAndAttentionApart) {
  const Teraflops work =
      training_teraflops(model_options(config_of("model_name=llama2-7b")), 4, 8192);
  EXPECT_NEAR(work.weights, 1299.00, 0.005);
  EXPECT_NEAR(work.attention, 211.11, 0.005);
}

}  // namespace
}  // namespace weft::testing
