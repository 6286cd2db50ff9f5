#include "support/learning.h"
#include "support/reference_run.h"
#include "support/stores.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/checkpoint/formats/maxtext_names.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

using ::testing::Pair;

class Orbax : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { SKIP_WITHOUT_REFERENCE("orbax"); }
  static std::string path(const std::string& name) {
    return reference_path("orbax/" + GetParam() + '/' + name);
  }

  TempDir dir_;
};

SUITE_THREADED(Orbax);

TEST_P(Orbax, TheWeightsLoadExactly) {
  const Trainee expected(path("config.yml"));
  Checkpoint(path("params.safetensors"))
      .load_parameters(expected.learner.parameter_slots(), expected.learner.buffers());
  ASSERT_EQ(run_weft(fmt::format("convert {} {} --to weft {}", path(""), dir_.path("weft"),
                                 path("config.yml")))
                .status,
            0);
  for (const std::string& source :
       {path("checkpoints/9/items"), path("checkpoints/9"), path(""), dir_.path("weft")}) {
    const Trainee trainee(path("config.yml") + " cpu_device_count=4 ici_tensor_parallelism=2");
    Checkpoint(source).load_parameters(trainee.learner.parameter_slots(),
                                       trainee.learner.buffers());
    EXPECT_TRUE(trainee.weights() == expected.weights()) << source;
  }
}

TEST_P(Orbax, TheFullStateGoesOnAsMaxTextDid) {
  Trainee trainee(reference_path("maxtext-runs/llama2/config.yml"));
  const Checkpoint checkpoint(path(""));
  ASSERT_EQ(checkpoint.store().steps_done(), 10);
  checkpoint.load_parameters(trainee.learner.parameter_slots(), trainee.learner.buffers());
  checkpoint.load_optimizer(trainee.learner.optimizer_slots(), trainee.learner.buffers());
  const std::vector<Json> expected =
      json_lines(reference_path("maxtext-runs/llama2/metrics.jsonl"));
  for (int64_t step = 10; step < 20; ++step) {
    const double loss =
        train_step(trainee.learner, reference_batch("llama2", step), step)[metric::kLoss];
    EXPECT_NEAR(loss / expected[step]["learning/loss"].get<double>(), 1, 1e-5) << step;
  }
}

TEST_P(Orbax, ARunGoesOnInMaxTextsFolderAndLeavesItsCheckpoint) {
  const std::string train = fmt::format(
      "train {} base_output_directory={} steps=12 max_num_checkpoints_to_keep=1 "
      "dataset_type=synthetic ",
      path("config.yml"), dir_.path());
  copy_tree(path("checkpoints"), dir_.path("same/checkpoints"));
  const Outcome beside = run_weft(train + "run_name=new metrics_file=" + dir_.path("new.jsonl") +
                                  " load_full_state_path=" + path("checkpoints/9/items"));
  EXPECT_THAT(beside.err, HasSubstr("resuming at step 10"));
  run_weft(train + "run_name=same metrics_file=" + dir_.path("same.jsonl"));
  EXPECT_EQ(json_lines(dir_.path("same.jsonl")).at(1)["learning/loss"],
            json_lines(dir_.path("new.jsonl")).at(1)["learning/loss"]);
  EXPECT_THAT(saved_steps(dir_.path("same/checkpoints")), ElementsAre(9, 11));
  EXPECT_THAT(run_weft(train + "base_mlp_dim=64 load_parameters_path=" + path("")).err,
              HasSubstr("wi_0.kernel is [64,128]"));
}

TEST_P(Orbax, AMissingFileIsAnErrorAndNotZeros) {
  copy_tree(path("checkpoints/9"), dir_.path());
  const std::vector<FileEntry> files = files_under(dir_.path());
  for (const FileEntry& file : files) {
    if (file.size > 60000) remove_file(dir_.path(file.path));
  }
  const Trainee trainee(path("config.yml"));
  EXPECT_THAT(error_of([&] {
                Checkpoint(dir_.path())
                    .load_parameters(trainee.learner.parameter_slots(), trainee.learner.buffers());
              }),
              HasSubstr("the array params.params."));
}

INSTANTIATE_TEST_SUITE_P(Of, Orbax, ::testing::Values("llama2-scanned", "llama2-unscanned-zarr2"));

// The names and shapes are those that MaxText 0.2.7 saved.
TEST(MaxTextNames, APipelineCountsRepeatsThenStagesThenItsOwnLayers) {
  const std::string staged = "params.params.decoder.pipeline_module.layers.";
  std::map<std::string, std::map<size_t, int64_t>> found;
  for (const ArraySlice& slice :
       unstack({{staged + "layers_0.layer_norm.scale", {2, 3, 16}},
                {staged + "layers_1.layer_norm.scale", {2, 3, 16}},
                {"opt_state.mu.params.decoder.layers_outside_pipeline.layer_norm.scale", {16, 2}},
                {"params.params.decoder.decoder_norm.scale", {16}}})) {
    EXPECT_THAT(slice.tensor.shape, ElementsAre(16));
    found[slice.tensor.name] = slice.layer;
  }
  EXPECT_EQ(found.size(), 15);
  EXPECT_THAT(found["decoder.layers_9.layer_norm.scale"], ElementsAre(Pair(0, 1), Pair(1, 1)));
  EXPECT_THAT(found["decoder.layers_4.layer_norm.scale"], ElementsAre(Pair(0, 0), Pair(1, 2)));
  EXPECT_THAT(found["mu.decoder.layers_13.layer_norm.scale"], ElementsAre(Pair(1, 1)));
}

// The names and shapes are those that MaxText 0.2.7 saved for each family.
TEST(MaxTextNames, CyclesAndDeepSeeksStacksComeApart) {
  using ::testing::Pair;
  const auto layers_of = [](std::vector<NamedShape> arrays) {
    for (NamedShape& array : arrays)
      array.name.insert(
          0, array.name.ends_with("bias") ? "nnx_aux.model.decoder." : "params.params.decoder.");
    arrays.push_back({"params.params.decoder.decoder_norm.scale", {16}});
    std::map<std::string, std::map<size_t, int64_t>> found;
    for (const ArraySlice& slice : unstack(arrays)) found[slice.tensor.name] = slice.layer;
    return found;
  };
  const auto gemma = layers_of({{"layers.layers_0.x", {16, 2}},
                                {"layers.layers_5.x", {16, 2}},
                                {"layers_remainder.layers_1.x", {16}}});
  EXPECT_THAT(gemma.at("decoder.layers_11.x"), ElementsAre(Pair(1, 1)));
  EXPECT_THAT(gemma.at("decoder.layers_13.x"), ElementsAre());

  const auto qwen = layers_of({{"layers.local_layers.x", {16, 3, 2}},
                               {"layers.global_layer.y", {16, 3}},
                               {"layers_remainder.local_layers.x", {16, 2}}});
  EXPECT_THAT(qwen.at("decoder.layers_6.x"), ElementsAre(Pair(1, 2), Pair(2, 0)));
  EXPECT_THAT(qwen.at("decoder.layers_5.y"), ElementsAre(Pair(1, 1)));
  EXPECT_THAT(qwen.at("decoder.layers_10.x"), ElementsAre(Pair(1, 1)));

  const auto deepseek = layers_of({{"dense_layers.self_attention.wkv_a", {16, 2, 5}},
                                   {"moe_layers.x", {16, 3}},
                                   {"moe_layers.gate.bias", {3, 4}}});
  EXPECT_THAT(deepseek.at("decoder.dense_layers_1.self_attention.wkv_a"), ElementsAre(Pair(1, 1)));
  EXPECT_THAT(deepseek.at("decoder.moe_layers_2.x"), ElementsAre(Pair(1, 2)));
  EXPECT_THAT(deepseek.at("decoder.moe_layers_2.gate.bias"), ElementsAre(Pair(0, 2)));
}

// A model's weights, which are rearranged and then saved as an unscanned checkpoint of MaxText's.
class FusedOrbax : public ::testing::Test {
 protected:
  struct Array {
    std::vector<int64_t> shape;
    Values values;
  };

  void start(const std::string& keys) {
    keys_ = tiny(keys + " base_num_decoder_layers=1");
    Trainee trainee(keys_);
    weights_ = trainee.stir().weights();
    for (const TensorSlot& slot : trainee.learner.parameter_slots())
      arrays_[slot.name] = {slot.whole.shape, trainee.tensor(slot.name)};
  }

  // Each input's outputs are cut into `shards`, and each shard has its part of every layer in turn.
  void fuse(const std::string& owner, const Strings& layers, const std::string& fused,
            const std::vector<int64_t>& outputs, int64_t shards = 1) {
    for (const std::string leaf : {".kernel", ".bias"}) {
      const auto name = [&](const std::string& layer) {
        return fmt::format("decoder.layers_0.{}.{}{}", owner, layer, leaf);
      };
      if (!arrays_.contains(name(layers[0]))) continue;
      Array made = {outputs};
      if (leaf == ".kernel") made.shape.insert(made.shape.begin(), 32);
      const int64_t runs = (leaf == ".kernel" ? 32 : 1) * shards;
      for (int64_t run = 0; run < runs; ++run) {
        for (const std::string& layer : layers) {
          const Values& own = arrays_.at(name(layer)).values;
          const int64_t size = std::ssize(own) / runs;
          std::copy_n(own.begin() + run * size, size, std::back_inserter(made.values));
        }
      }
      for (const std::string& layer : layers) arrays_.erase(name(layer));
      arrays_[name(fused)] = made;
    }
  }

  Values loaded() const {
    dir_.write("_METADATA", "{}");
    for (const auto& [name, array] : arrays_) {
      const std::string folder = "params.params." + name + '/';
      dir_.write(folder + ".zarray",
                 dump_json({{"dtype", "<f4"}, {"shape", array.shape}, {"chunks", array.shape}}));
      dir_.write(folder + join(Strings(array.shape.size(), "0"), "."),
                 {reinterpret_cast<const char*>(array.values.data()),
                  array.values.size() * sizeof(float)});
    }
    const Trainee trainee(keys_ + " cpu_device_count=4 ici_tensor_parallelism=2");
    Checkpoint(dir_.path())
        .load_parameters(trainee.learner.parameter_slots(), trainee.learner.buffers());
    return trainee.weights();
  }

  TempDir dir_;
  std::string keys_;
  Values weights_;
  std::map<std::string, Array> arrays_;
};

TEST_F(FusedOrbax, ProjectionsComeApart) {
  start("decoder_block=qwen2 attention_bias=true");
  fuse("mlp", {"wi_0", "wi_1"}, "wi", {2, 48});
  fuse("self_attention", {"query", "key", "value"}, "qkv_proj", {8, 8});
  EXPECT_TRUE(loaded() == weights_);
}

TEST_F(FusedOrbax, HeadsAreInTheOrderOfTheMeshThatSavedThem) {
  start("");
  fuse("self_attention", {"query", "key", "value"}, "qkv_proj", {8, 8}, 2);
  const auto save_mesh = [&](int tensor) {
    dir_.write("_sharding",
               dump_json({{"c3RlcA==", dump_json({{"axis_names", Strings{"fsdp", "tensor"}},
                                                  {"shape", {4, tensor}}})}}));
  };
  save_mesh(2);
  EXPECT_TRUE(loaded() == weights_);
  const Checkpoint checkpoint(dir_.path());
  Values part(2 * 2 * 3);
  const std::string query = "decoder.layers_0.self_attention.query.kernel";
  checkpoint.store().read(query, {{5, 1, 2}, {2, 2, 3}}, part);
  const Values whole = read_whole(checkpoint.store(), {query, {32, 4, 8}});
  for (int i = 0; i < 12; ++i)
    EXPECT_EQ(part[i], whole[(5 + i / 6) * 32 + (1 + i / 3 % 2) * 8 + 2 + i % 3]);
  save_mesh(3);
  EXPECT_THAT(error_of([&] { loaded(); }), mentions("qkv_proj", "3 shard"));
}

TEST_F(FusedOrbax, OlderVersionsGaveTheRolesAnAxis) {
  start("base_num_kv_heads=4");
  fuse("self_attention", {"query", "key", "value"}, "qkv_proj", {3, 4, 8});
  EXPECT_TRUE(loaded() == weights_);
}

TEST_F(FusedOrbax, Gpt3LoadsInEitherForm) {
  start("decoder_block=gpt3 mlp_activations=[gelu]");
  fuse("mlp", {"wi"}, "wi", {1, 48});
  for (const std::string leaf : {".kernel", ".bias"}) {
    const auto name = [&](const char* layer) {
      return fmt::format("decoder.layers_0.self_attention.{}{}", layer, leaf);
    };
    Array fused = arrays_.extract(name("qkv_proj")).mapped();
    fused.shape.erase(fused.shape.end() - 3);
    for (size_t i = 0; i < fused.values.size(); ++i) {
      Array& own = arrays_[name(std::array{"query", "key", "value"}[i / 32 % 3])];
      own.shape = fused.shape;
      own.values.push_back(fused.values[i]);
    }
  }
  EXPECT_TRUE(loaded() == weights_);
}

// In the fixture, each element is its own index.
TEST(Zarr, ABoxIsReadAcrossChunksFromMemoryOrFromScratch) {
  for (const int64_t memory : {0, 100, 1 << 20}) {
    const Checkpoint checkpoint(fixture("orbax"), memory);
    EXPECT_EQ(checkpoint.store().tensors.size(), 4);
    Values values(4 * 3);
    checkpoint.store().read("decoder.layers_2.mlp.wo.kernel", {{3, 3}, {4, 3}}, values);
    for (int i = 0; i < 12; ++i) EXPECT_EQ(values[i], (3 + i / 3) * 18 + 2 * 6 + 3 + i % 3);
    checkpoint.store().read("token_embedder.embedding", {{6, 2}, {4, 3}}, values);
    for (int i = 0; i < 12; ++i) EXPECT_EQ(values[i], (6 + i / 3) * 6 + 2 + i % 3);
  }
}

TEST(Zarr, ACheckpointIsBFloat16IfAllOfItsParametersAre) {
  const TempDir dir;
  dir.write("_METADATA", "{}");
  const auto with = [&](const std::string& array, const char* type) {
    dir.write(array + "/.zarray",
              fmt::format(R"({{"shape": [2], "chunks": [2], "dtype": "{}", "order": "C",
                               "compressor": null, "fill_value": null, "filters": null}})",
                          type));
    return Checkpoint(dir.path()).store().is_bfloat16();
  };
  EXPECT_TRUE(with("params.params.x", "bfloat16"));
  EXPECT_TRUE(with("opt_state.0.nu.params.x", "<f4"));
  EXPECT_FALSE(with("params.params.y", "<f4"));
}

TEST(OrbaxSteps, AreFoundUnderEachItemThatHoldsWeights) {
  for (const char* item : {"items", "default", "model_params", "model", "state"}) {
    const TempDir run;
    copy_tree(fixture("orbax"), run.path("checkpoints/3/") + item);
    run.write("checkpoints/3/optimizer_state/_METADATA", "{}");
    Values value(1);
    Checkpoint(run.path()).store().read("token_embedder.embedding", {{2, 3}, {1, 1}}, value);
    EXPECT_EQ(value[0], 15) << item;
  }
}

TEST(Zarr, ADamagedDatabaseIsNamed) {
  const TempDir dir;
  copy_tree(fixture("orbax"), dir.path());
  flip_byte(dir.path("manifest.ocdbt"), 30);
  EXPECT_THAT(error_of([&] { Checkpoint{dir.path()}; }), mentions("manifest.ocdbt", "damaged"));
}

TEST(Zarr, ADatabasesCountsAreNotTrusted) {
  const TempDir dir;
  const auto problem = [&](const std::string& tables) {
    // Zeros for the length, the version, the compression, the UUID and five settings.
    const std::string covered = "\x0C\xDB\x3A\x2A" + std::string(8 + 2 + 16 + 5, '\0') + tables;
    dir.write("manifest.ocdbt", covered + std::string(bytes_of(crc32c(covered))));
    return error_of([&] { Checkpoint{dir.path()}; });
  };
  const std::string huge = std::string(8, '\xFF') + '\x7F';
  EXPECT_THAT(problem(huge), mentions("manifest.ocdbt", "limit of 8.0 GiB"));
  // One file and one version, up to its root's offset.
  const std::string start = {1, 1, 0, 'd', 1, 1, 0, 0};
  EXPECT_THAT(problem(start + huge + '\x01'), HasSubstr("past the end of d"));
}

TEST(Zarr, AnEmptyArrayHasNoChunksToVisit) {
  const TempDir dir;
  dir.write("_METADATA", "{}");
  dir.write("params.x/.zarray",
            R"({"dtype": "<f4", "shape": [1099511627776, 0], "chunks": [1, 1]})");
  const Checkpoint checkpoint(dir.path());
  EXPECT_EQ(read_whole(checkpoint.store(), checkpoint.store().tensors.at(0)), Values());
}

TEST(Zarr, ItsMetadataIsNotTrusted) {
  const TempDir dir;
  dir.write("_METADATA", "{}");
  const auto problem = [&](const std::string& name, const std::string& shape,
                           const char* fill = "0") {
    dir.write(name + "/.zarray",
              fmt::format(R"({{"dtype": "<i4", "shape": {0}, "chunks": {0}, "fill_value": {1}}})",
                          shape, fill));
    return error_of([&] { Checkpoint(dir.path()).store().steps_done(); });
  };
  EXPECT_THAT(problem("params.x", "[1e300]"), mentions("params.x", "whole number"));
  EXPECT_EQ(problem("params.x", "[2]"), "no error");
  EXPECT_THAT(problem("step", "[]", "1e30"), HasSubstr("out of range"));
  EXPECT_THAT(problem("params.params.x", "[2, 2]"), HasSubstr("two shapes"));
}

TEST(MaxTextNames, ANegativeNumberIsNoLayer) {
  const std::vector<ArraySlice> slices =
      unstack({{"params.decoder.pipeline_module.layers.layers_-1.x", {2, 16}}});
  EXPECT_EQ(slices.at(1).tensor.name, "decoder.layers_1.layers_-1.x");
}

}  // namespace
}  // namespace weft::testing
