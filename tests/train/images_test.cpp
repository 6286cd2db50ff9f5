#include <random>

#include "support/backends.h"
#include "support/bench.h"
#include "support/meshes.h"
#include "support/pictures.h"
#include "support/reference_run.h"
#include "support/server.h"
#include "support/sight.h"
#include "support/stores.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/io/digest.h"
#include "weft/job/job_config.h"

namespace weft::testing {
namespace {

constexpr std::array<const char*, 3> kColours = {"red", "green", "blue"};

// With a tiny random model of a family, which Transformers wrote.
class Seeing : public TextRun, public ::testing::WithParamInterface<std::string> {
 protected:
  static std::string model() { return fixture("seeing/" + GetParam()); }

  static Sight look(const std::string& path, const std::string& more = "") {
    Strings keys = words(fmt::format(
        "load_parameters_path={0} dtype=float32 image_path={1}/wide.png,{1}/small.png {2} {3}",
        path, fixture("seeing"), backend_keys(), more));
    keys.emplace_back("prompt=<|image|> or <|image|>?");
    return Sight(keys);
  }

  // Noise of some size, in which one channel is the brightest.
  std::string paint(size_t colour) {
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random_);
    };
    Picture picture = {between(8, 16), between(8, 24)};
    for (int64_t index = 0; index < 3 * picture.height * picture.width; ++index)
      picture.pixels.push_back(index % 3 == static_cast<int64_t>(colour) ? between(140, 255)
                                                                         : between(0, 120));
    return dir_.write(fmt::format("{}.png", ++painted_), png_of(picture));
  }

  // Returns the command that trains on them.
  std::string colours(const std::string& name, const std::string& more) {
    if (painted_ == 0) {
      std::string lines;
      for (size_t index = 0; index < 60; ++index) {
        paint(index % 3);
        lines += dump_json({{"prompt", "?"},
                            {"completion", kColours[index % 3]},
                            {"image", fmt::format("{}.png", painted_)}}) +
                 '\n';
      }
      dir_.write("colours.jsonl", lines);
    }
    return fmt::format(
        "train load_parameters_path={0} use_multimodal=true use_sft=true dtype=float32 "
        "sft_train_on_completion_only=true grain_train_files={1}colours.jsonl num_epoch=100 "
        "base_output_directory={1} run_name={2} metrics_file={1}{2}.jsonl max_target_length=64 "
        "per_device_batch_size=8 learning_rate=0.02 sharding_tolerance=0.1 {3} {4}",
        model(), dir_.path(), name, backend_keys(), more);
  }

  void learn(const std::string& name, const std::string& more, const std::string& launcher = "") {
    const Outcome outcome = run_weft(launcher + colours(name, more));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  std::mt19937 random_{1};
  int painted_ = 0;
};

ON_XLA_UNSAMPLED();
TEST_P(Seeing, TokensTilesAndLogitsAreThoseOfTransformers) {
  const SafetensorsReader theirs(model() + ".expected");
  const Values logits = read_values<float>(theirs, "logits");
  const Pixels tiles = read_values<uint8_t>(theirs, "tiles");
  for (const std::string& keys :
       {std::string("scan_layers=false"), std::string(), on_mesh("tensor=2", 2)}) {
    const Sight sight = look(model(), keys);
    EXPECT_EQ(sight.tokens, read_values<int32_t>(theirs, "tokens"));
    EXPECT_LT(relative_error({sight.logits.end() - std::ssize(logits), sight.logits.end()}, logits),
              1e-4);
    EXPECT_LE(
        relative_error({sight.tiles.begin(), sight.tiles.end()}, {tiles.begin(), tiles.end()}),
        2.01 / 255);
  }
}

TEST_P(Seeing, TheTowerSurvivesConversions) {
  std::string from = model();
  for (const std::string form : {"weft", "hf"}) {
    const Outcome outcome = run_weft(
        fmt::format("convert {} {} --to {} use_multimodal=true", from, dir_.path(form), form));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    from = dir_.path(form);
  }
  EXPECT_LT(relative_error(look(from).logits, look(model()).logits), 1e-5);
}

TEST_P(Seeing, AModelLearnsToNameTheColourOfImagesThatItHasNotSeen) {
  for (const std::string layout : {"", "fsdp=2 tensor=2"}) {
    const std::string name = layout.empty() ? "one" : "mesh";
    learn(name, "steps=150 freeze_vision_encoder_params=false" + on_mesh(layout, 8));
    const std::string weights = " dtype=float32 load_parameters_path=" + dir_.path(name);
    const Server server("serve" + weights, {});
    for (size_t index = 0; index < 12; ++index) {
      const std::string url = "data:image/png;base64," + to_base64(contents_of(paint(index % 3)));
      const Json content = Json::array({{{"type", "image_url"}, {"image_url", {{"url", url}}}},
                                        {{"type", "text"}, {"text", "?"}}});
      const Json reply =
          server.ask("/v1/chat/completions",
                     {{"messages", Json::array({{{"role", "user"}, {"content", content}}})},
                      {"temperature", 0}});
      EXPECT_EQ(reply["choices"][0]["message"]["content"], kColours[index % 3]) << name << index;
    }
    EXPECT_THAT(run_weft("decode prompt=? image_path=" + paint(2) + weights).out,
                HasSubstr("`blue`"));
  }
}

// With a smaller epsilon, Adam turns the rounding in a gradient near zero into a whole step.
ON_XLA_UNSAMPLED();
TEST_P(Seeing, EveryLayoutTakesTheSameSteps) {
  const std::string keys =
      "steps=3 freeze_vision_encoder_params=false max_num_images_per_example=2 "
      "max_target_length=128 adam_eps=1e-5 ";
  learn("one", keys);
  int count = 0;
  for (const char* layout : {"data=2 context=2", "sequence=2 tensor=2 scan_layers=false",
                             "fsdp=2 tensor_transpose=2 remat_policy=full"}) {
    learn(std::to_string(++count), keys + on_mesh(layout, 8));
    expect_close_runs(std::to_string(count), "one");
  }
  learn("passes", keys + "per_device_batch_size=4 gradient_accumulation_steps=2");
  expect_close_runs("passes", "one");
  if (!is_on_cpu_backend()) return;  // XLA has one process here.
  learn("ranks", keys + "per_device_batch_size=4", mpirun(2));
  expect_close_runs("ranks", "one");
}

TEST_P(Seeing, TheEncoderIsFrozenButNotItsProjector) {
  learn("run", "steps=3");
  const Checkpoint before(model());
  const Checkpoint after(dir_.path("run"));
  int frozen = 0;
  for (const NamedShape& tensor : after.store().tensors) {
    if (!tensor.is_of_vision() || tensor.is_optimizer_state()) continue;
    const bool is_same = read_whole(before.store(), tensor) == read_whole(after.store(), tensor);
    EXPECT_EQ(is_same, is_of_vision_encoder(tensor.name)) << tensor.name;
    frozen += is_same ? 1 : 0;
  }
  EXPECT_GT(frozen, 20);
}

TEST_P(Seeing, ParquetGivesTheRowsOfJsonLines) {
  for (const std::string form : {"jsonl", "parquet"})
    learn(form, "steps=2 max_target_length=96 enable_data_shuffling=false grain_train_files=" +
                    fixture("seeing/rows." + form));
  EXPECT_EQ(series("parquet", "learning/loss"), series("jsonl", "learning/loss"));
}

TEST_P(Seeing, ABadImageIsReportedWhereItIs) {
  const std::string command = colours("run", "steps=8");
  dir_.write("2.png", contents_of(dir_.path("2.png")).substr(0, 60));
  EXPECT_THAT(run_weft(command).err, mentions("colours.jsonl:2", "damaged"));
  remove_tree(dir_.path("2.png"));
  EXPECT_THAT(run_weft(command).err, mentions("colours.jsonl:2", "2.png"));

  const Server server("serve use_multimodal=true load_parameters_path=" + model(), {});
  for (const std::string& url :
       Strings{"http://127.0.0.1:1/a.png", dir_.path("1.png"), "data:image/png;base64,d2VmdA=="}) {
    const Json content = Json::array({{{"type", "image_url"}, {"image_url", {{"url", url}}}}});
    const Json request = {{"messages", Json::array({{{"role", "user"}, {"content", content}}})}};
    EXPECT_EQ(server.post("/v1/chat/completions", dump_json(request)).status, 400) << url;
  }
}

INSTANTIATE_TEST_SUITE_P(With, Seeing, ::testing::Values("gemma3", "llama4"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::testing
