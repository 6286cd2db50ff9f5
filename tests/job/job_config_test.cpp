// A checkpoint together with a job's keys: its run, its start, its preset and its tokenizer.
#include "weft/job/job_config.h"

#include <filesystem>

#include "support/text_run.h"
#include "weft/checkpoint/fingerprint.h"
#include "weft/config/builtin.h"
#include "weft/job/options/model.h"
#include "weft/models/hf/huggingface.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

class Belonging : public TextRun {
 protected:
  static std::string refused(const std::string& job) {
    const Outcome outcome = run_weft(job);
    EXPECT_EQ(outcome.status, 1) << job;
    return outcome.err;
  }

  static Config for_decoding(const std::string& keys) {
    return load_job_config({words(keys)}, Job::kDecode);
  }

  Manifest newest(const std::string& name) const { return *Checkpoint(dir_.path(name)).manifest(); }
};

TEST_F(Belonging, AJobThatNamesARunUsesItsNewestCheckpoint) {
  train("base", "steps=1");
  const std::string base = dir_.path("base");
  const std::string file = dir_.write(
      "run.yml",
      fmt::format("base_output_directory: {}\nload_parameters_path: {}\n", dir_.path(), base));
  const auto weights = [&](const std::string& keys) {
    return for_decoding(file + ' ' + keys).text("load_parameters_path");
  };
  EXPECT_EQ(weights("run_name=tuned"), base);
  train("tuned", "steps=3 load_parameters_path=" + base);
  const std::string tuned = checkpoints("tuned") + "2";
  EXPECT_EQ(weights(""), base);
  for (const std::string& path : {std::string(), base})
    EXPECT_EQ(weights("run_name=tuned load_parameters_path=" + path), tuned);
  for (const std::string& path : {checkpoints("tuned") + "0", checkpoints("base") + "0"})
    EXPECT_EQ(weights("run_name=tuned load_parameters_path=" + path), path);

  const Outcome outcome = run_weft("decode " + file + " run_name=tuned return_log_prob=true");
  EXPECT_THAT(outcome.err, HasSubstr("using " + tuned));
  EXPECT_EQ(outcome.out, run_weft("decode return_log_prob=true load_parameters_path=" + tuned).out);
}

TEST_F(Belonging, AModelIsServedInThePrecisionThatItIsStoredIn) {
  const auto served = [](const std::string& path, const std::string& keys = "") {
    return for_decoding("dtype=bfloat16 load_parameters_path=" + path + ' ' + keys)
        .text("weight_dtype");
  };
  const std::string published = fixture("adapters/base");
  EXPECT_EQ(served(published), "bfloat16");
  EXPECT_EQ(served(published, "weight_dtype=float32"), "float32");
  EXPECT_EQ(served(published, "dtype=float32"), "float32");
  EXPECT_EQ(served(published, "lora.lora_restore_path=" + fixture("adapters/dora")), "float32");

  train("wide", "steps=1 stored_dtype=bfloat16");
  EXPECT_EQ(served(dir_.path("wide")), "float32");
  train("narrow", "steps=1 weight_dtype=bfloat16");
  EXPECT_EQ(served(dir_.path("narrow")), "bfloat16");
}

TEST_F(Belonging, ARunRefusesAnotherStartAndFollowsOneThatMoved) {
  train("a", "steps=1");
  train("b", "steps=1 init_weights_seed=1");
  EXPECT_THAT(refused(command("a", "load_parameters_path=" + dir_.path("b"))),
              HasSubstr("began from random weights"));
  for (const std::string key : {"load_parameters_path", "load_full_state_path"}) {
    const auto from = [&](const std::string& start, int steps) {
      return fmt::format("{}={} steps={}", key, start.empty() ? "" : dir_.path(start), steps);
    };
    const std::string home = key + "-start";
    copy_tree(dir_.path("a"), dir_.path(home));
    train(key, from(home, 2));
    EXPECT_THAT(refused(command(key, from("b", 3))),
                mentions("began from " + key + '=' + checkpoints(home), "new run_name"));
    EXPECT_THAT(refused(command(key, from("missing", 3))), HasSubstr("cannot be read"));

    remove_tree(dir_.path(home));
    train(key, from(home, 3));
    copy_tree(dir_.path("b"), dir_.path(home));
    EXPECT_THAT(refused(command(key, from(home, 4))), HasSubstr("whose weights differ"));
    train(key, from("", 4));
    EXPECT_EQ(newest(key).config.at(key), dump_json(dir_.path(home)));
    train(key, from("a", 5));
    EXPECT_EQ(newest(key).starts.at(key).path, checkpoints("a") + "0");
    EXPECT_THAT(refused(command(key, from(key + "/checkpoints/2", 6))),
                HasSubstr("gone on to step 4"));
  }
}

TEST_F(Belonging, ARunRefusesAnotherAdapterToStartFrom) {
  train("base", "steps=1");
  const std::string keys = "load_parameters_path=" + dir_.path("base") + " lora.enable_lora=true ";
  for (const std::string steps : {"2", "3"})
    train("for" + steps, keys + "lora.lora_rank=2 lora.lora_alpha=2 steps=" + steps);
  const std::string restore = keys + "lora.lora_restore_path=";
  train("run", "steps=1 " + restore + dir_.path("for2"));
  EXPECT_THAT(refused(command("run", restore + dir_.path("for3"))),
              mentions("lora.lora_restore_path=" + checkpoints("for2"), "whose weights differ"));
  std::filesystem::rename(dir_.path("for2"), dir_.path("moved"));
  EXPECT_THAT(train("run", restore + dir_.path("moved")).err, HasSubstr("resuming at step 1"));
}

// The value is from a Python script that follows docs/checkpoints.md.
TEST_F(Belonging, TheChecksumOfWeightsIsTheSameInEveryFormatAndRelease) {
  const std::string chunks = source_path("tests/fixtures/checkpoint-v1/2");
  ASSERT_EQ(run_weft(fmt::format("convert {} {} --to weft", chunks, dir_.path("whole"))).status, 0);
  for (const std::string& path :
       {chunks, dir_.path("whole"), dir_.path("whole/params.safetensors")})
    EXPECT_EQ(describe_base(Checkpoint(path)).checksum, "58c7d35aa55b3612") << path;
}

TEST_F(Belonging, EveryJobRefusesATokenizerWithOtherIds) {
  train("run", "steps=1");
  const std::string other = dir_.write(
      "other.model", train_tokenizer(split(to_upper(sentences(105)), '\n'), 300).file_contents());
  const std::string keys = " tokenizer_path=" + other;
  const std::string load = keys + " load_parameters_path=" + dir_.path("run");
  const std::string data = " grain_train_files=" + dir_.path("train.txt");
  for (const std::string& job :
       {"decode" + load, "eval --train" + load + data, "data inspect" + load + data,
        fmt::format("convert {0}run {0}hf --to hf{1}", dir_.path(), keys),
        command("tuned", "steps=1" + load),
        command("branch", "steps=2 load_full_state_path=" + dir_.path("run") + keys)}) {
    EXPECT_THAT(refused(job), mentions("different ids", "override_tokenizer=true"));
    const Outcome outcome = run_weft(job + " override_tokenizer=true");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
  // Its own, in another format.
  ASSERT_EQ(run_weft(fmt::format("convert {0}run {0}own --to hf", dir_.path())).status, 0);
  EXPECT_NO_THROW(
      for_decoding(fmt::format("load_parameters_path={0}run tokenizer_path={0}own", dir_.path())));
}

TEST_F(Belonging, APresetOverAnotherModelIsRefusedAndTheUsersOwnKeyIsMeant) {
  const std::string preset = tiny("model_name=llama3-8b override_model_config=true");
  train("run", preset + "steps=1 rope_max_timescale=1000");
  ASSERT_EQ(run_weft(fmt::format("convert {0}run {0}hf --to hf", dir_.path())).status, 0);
  for (const char* name : {"run", "hf"}) {
    const std::string keys = preset + "load_parameters_path=" + dir_.path(name);
    EXPECT_THAT(error_of([&] { for_decoding(keys); }),
                mentions("model_name=llama3-8b", "rope_max_timescale was 1000", "is now 500000"));
    for (const int base : {1000, 2000}) {
      EXPECT_EQ(for_decoding(keys + " rope_max_timescale=" + std::to_string(base))
                    .real("rope_max_timescale"),
                base);
    }
  }
  EXPECT_THAT(refused(command("branch", preset + "load_full_state_path=" + dir_.path("run"))),
              HasSubstr("is another model"));
}

TEST_F(Belonging, EveryPresetFitsItsOwnExport) {
  int exported = 0;
  for (const std::string& name : builtin_presets()) {
    const ConfigSources sources = {.arguments = {"model_name=" + name}, .is_without_devices = true};
    try {
      const Config config = load_job_config(sources, Job::kConvert);
      dir_.write(name + "/config.json", dump_json(huggingface_config(config)));
    } catch (const Error&) {
      continue;  // Transformers, or Weft, has no such model.
    }
    ++exported;
    EXPECT_NO_THROW(load_job_config(
        {{"model_name=" + name, "load_parameters_path=" + dir_.path(name)}}, Job::kConvert))
        << name;
  }
  EXPECT_GT(exported, 30);
}

TEST_F(Belonging, ARunOfAPresetWhoseImagesAreNotReadOpensWithoutThatPreset) {
  const std::string preset = tiny(
      "model_name=qwen3.5-9b override_model_config=true base_num_decoder_layers=4 head_dim=256");
  train("run", preset + "steps=1");
  const std::string run = "load_parameters_path=" + dir_.path("run");
  EXPECT_EQ(for_decoding(run).text("vision_encoder_block"), "qwen3_5");
  EXPECT_THAT(refused("decode use_multimodal=true " + run), HasSubstr("only the vision towers"));
}

TEST_F(Belonging, ALlama33ThatWasSavedWithoutRopeScalingKeepsThat) {
  const std::string preset = tiny("model_name=llama3.3-70b override_model_config=true");
  train("run", preset + "steps=1 rope_type=default");
  EXPECT_THAT(train("run", preset + "steps=2").err, HasSubstr("resuming at step 1"));
  ASSERT_EQ(run_weft(fmt::format("convert {0}run {0}hf --to hf {1}", dir_.path(), preset)).status,
            0);
  EXPECT_THAT(contents_of(dir_.path("hf/config.json")), Not(HasSubstr("llama3")));
  for (const char* name : {"run", "hf"}) {
    EXPECT_EQ(for_decoding(preset + "load_parameters_path=" + dir_.path(name)).text("rope_type"),
              "default");
  }
}

}  // namespace
}  // namespace weft::testing
