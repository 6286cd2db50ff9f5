#include "support/decoding.h"
#include "support/families.h"
#include "support/text_run.h"
#include "weft/job/convert.h"

namespace weft::testing {
namespace {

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
       {"convert " + source + dir_.path("four") +
            " --quantize INT4 --calibration-tokens 500 decode_sampling_strategy=topk "
            "save_quantized_params_path=unused",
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
