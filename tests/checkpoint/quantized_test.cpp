#include <cmath>

#include "support/decoding.h"
#include "support/families.h"
#include "support/text_run.h"
#include "weft/checkpoint/convert.h"
#include "weft/checkpoint/quantize.h"

namespace weft::testing {
namespace {

// One matrix, in memory.
struct Given : TensorStore {
  void read(const std::string& /*name*/, const Box& /*box*/, std::span<float> to) override {
    std::ranges::copy(values, to.begin());
  }

  Values rounded(NumberFormat format, const Values& moments = {}) {
    const StoredQuantization kind = {format, {depth, std::ssize(values) / depth, false}};
    const QuantizedMatrix matrix =
        quantized_matrix(*this, {"w", {depth, kind.form.columns}}, kind, 0, moments);
    return QuantizedMatrix(kind, matrix.to_bytes()).values();
  }

  int64_t depth;
  Values values;
};

Given uniform_matrix(Bench& bench, int64_t depth, int64_t columns) {
  Given given;
  given.depth = depth;
  given.values = bench.contents(bench.uniform({kA(depth), kB(columns)}));
  return given;
}

TEST(Quantizing, MissesByAboutHalfAStep) {
  Bench bench;
  Given given = uniform_matrix(bench, 75, 9);
  EXPECT_LE(relative_error(given.rounded(NumberFormat::kInt8), given.values), 0.5 / 127 + 1e-6);
  EXPECT_LE(relative_error(given.rounded(NumberFormat::kInt4), given.values), 1.5 / 15);
  for (const float same : {0.0F, -3.0F}) {
    std::ranges::fill(given.values, same);
    for (const NumberFormat format : {NumberFormat::kInt8, NumberFormat::kInt4})
      EXPECT_LT(relative_error(given.rounded(format), given.values), 1e-6);
  }
  given.values[3] = NAN;
  EXPECT_THAT(error_of([&] { given.rounded(NumberFormat::kInt8); }), mentions("not finite"));
}

// The inputs span a sixth of the directions, so most of each error can be made up for.
TEST(Quantizing, KnownInputsShrinkTheErrorOfTheirProducts) {
  Bench bench;
  Given given = uniform_matrix(bench, 150, 70);
  const Tensor inputs = bench.uniform({kC(25), kA(150)});
  const Values moments = bench.run(dot(inputs, rename(inputs, kA, kD), kC));
  const auto squared_error = [&](const Values& weights) {
    const Tensor miss = dot(
        inputs,
        bench.floats({kA(150), kB(70)}, weights) - bench.floats({kA(150), kB(70)}, given.values),
        kA);
    return bench.run(sum_all(miss * miss))[0];
  };
  EXPECT_LT(squared_error(given.rounded(NumberFormat::kInt4, moments)),
            squared_error(given.rounded(NumberFormat::kInt4)) / 4);
}

TEST(Quantizing, ACheckpointDecodesAsItsFloatsDoAndAsTheKeyDoes) {
  for (const char* family : {"mixtral", "gemma3", "deepseek3"}) {
    for (const NumberFormat format : {NumberFormat::kInt8, NumberFormat::kInt4}) {
      const TempDir dir;
      const std::string keys = tiny(family_keys(family) + "max_target_length=96");
      const std::string weights = stirred_weights(keys, dir.path("weights"));
      convert_checkpoint(config_of(keys + "load_parameters_path=" + weights),
                         {.destination = dir.path("narrow"), .weights = format});
      convert_checkpoint(config_of(keys + "load_parameters_path=" + dir.path("narrow")),
                         {dir.path("floats")});
      const Values narrow =
          Decoding(keys + "checkpoint_is_quantized=true", dir.path("narrow")).sample_logits();
      EXPECT_LT(relative_error(narrow, Decoding(keys, dir.path("floats")).sample_logits()), 1e-5)
          << family;
      EXPECT_TRUE(narrow ==
                  Decoding(keys + fmt::format("quantization={}", facts_of(format).name), weights)
                      .sample_logits());
      EXPECT_EQ(read_json(dir.path("floats/manifest.json"))["version"], 1);
    }
  }
}

class QuantizedCheckpoints : public TextRun {
 protected:
  double loss_of(const std::string& path) const {
    const Outcome outcome =
        run_weft("eval --json --train --rows 20 grain_train_files=" + dir_.path("train.txt") +
                 " load_parameters_path=" + path);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out)["loss"];
  }
};

TEST_F(QuantizedCheckpoints, TheCommandsWriteThemAndDamageIsFound) {
  train("model", "steps=60 per_device_batch_size=8");
  const std::string source = dir_.path("model") + ' ';
  for (const std::string& command :
       {"convert " + source + dir_.path("four") + " --quantize INT4 --calibration-tokens 500",
        "convert " + source + dir_.path("eight") + " --quantize int8",
        "decode quantization=int8 load_parameters_path=" + source +
            "save_quantized_params_path=" + dir_.path("saved")}) {
    const Outcome outcome = run_weft(command);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  const double exact = loss_of(source);
  EXPECT_NEAR(loss_of(dir_.path("eight")), exact, 0.002);
  EXPECT_NEAR(loss_of(dir_.path("four")), exact, 0.02);
  EXPECT_TRUE(contents_of(dir_.path("saved/params.safetensors")) ==
              contents_of(dir_.path("eight/params.safetensors")));
  train("further", "load_parameters_path=" + dir_.path("four"));
  EXPECT_LT(series("further", "learning/loss")[0], 1.5 * exact);

  flip_byte(dir_.path("four/params.safetensors"),
            std::ssize(contents_of(dir_.path("four/params.safetensors"))) - 5);
  EXPECT_THAT(run_weft("decode load_parameters_path=" + dir_.path("four")).err,
              mentions("damaged"));
  EXPECT_THAT(run_weft("convert " + source + dir_.path("x") + " --quantize int8 --to hf").err,
              mentions("--to hf"));
  EXPECT_THAT(
      run_weft("decode load_parameters_path=" + source + "save_quantized_params_path=x").err,
      mentions("quantization=int8"));
}

TEST(QuantizedFormat, Version2StillOpens) {
  const Json then = read_json(source_path("tests/fixtures/checkpoint-v2/evaluation.json"));
  const Outcome outcome =
      run_weft(fmt::format("eval --json load_parameters_path={} grain_eval_files={}",
                           source_path("tests/fixtures/checkpoint-v2"),
                           source_path("tests/fixtures/checkpoint-v1/train.txt")));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NEAR(parse_json(outcome.out)["loss"].get<double>(), then["loss"].get<double>(), 1e-5);
}

}  // namespace
}  // namespace weft::testing
