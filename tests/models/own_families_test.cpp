// Families that come by add_family, and so are known to no other code.
#include "support/decoding.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/meshes.h"
#include "weft/job/options/model.h"
#include "weft/models/family.h"

// A reader may have put the same file in the tree.
namespace weft::walkthrough {
#include "models/walkthrough_family.inc"
}  // namespace weft::walkthrough

namespace weft::testing {
namespace {

// Gives the key that picks it.
std::string added(const std::string& block, Family family) {
  family.block = block;
  if (std::ranges::find(all_families(), block, &Family::block) == all_families().end())
    add_family(std::move(family));
  return " decoder_block=" + block + ' ';
}

void expect_to_train_alike(const std::string& keys, const std::string& mesh) {
  const auto trained = [&](const std::string& layout) {
    Trainee trainee(
        tiny(keys + "warmup_steps_fraction=0 opt_type=sgd learning_rate=1" + on_mesh(layout, 2)));
    train_step(trainee.learner, batch_of({{document(16)}, {document(5, 3), document(9, 7)}}, 16),
               0);
    return trainee.weights();
  };
  EXPECT_LT(relative_error(trained(mesh), trained("")), 1e-5);
}

void expect_to_decode_as_a_whole_pass(const std::string& keys, const std::string& mesh) {
  const TempDir dir;
  Values expected;
  {
    const WithBackend cpu("");
    Trainee trainee(tiny(keys));
    trainee.stir().save_weights(dir.path("weights"));
    const Values whole = trainee.logits(batch_of({{document(90)}}, 90));
    for (const int64_t fed : {70, 71, 72, 89, 90})
      std::ranges::copy(rows_of(whole, fed - 1, 1), std::back_inserter(expected));
  }
  Decoding decoding(tiny(keys + "max_target_length=96 prefill_chunk_size=64" + on_mesh(mesh, 2)),
                    dir.path("weights"));
  EXPECT_LT(relative_error(decoding.sample_logits(), expected), 1e-5);
}

TEST(Walkthrough, ItsBlocksAreTheFamilyThatIsTested) {
  const std::string page = contents_of(source_path("docs/models.md"));
  const std::string fence = "```cpp\n";
  Strings blocks;
  for (size_t at = page.find("## Adding a family"); blocks.size() < 5;) {
    at = page.find(fence, at);
    ASSERT_NE(at, std::string::npos);
    at += fence.size();
    blocks.push_back(page.substr(at, page.find("```", at) - at));
  }
  EXPECT_EQ(join(blocks, "\n"), contents_of(source_path("tests/models/walkthrough_family.inc")));
}

TEST(Walkthrough, ItsRecurrentFamilyIsTheSameUnderContextParallelism) {
  const std::string keys = added("walkthrough", walkthrough::weft::tandem_families()[0]);
  EXPECT_TRUE(traits_of(model_options(config_of(tiny(keys))), 16).is_recurrent);
  expect_to_train_alike(keys, "context=2");
  expect_to_decode_as_a_whole_pass(keys, "context=2");
}

// It sums along the row and declares nothing. A trace of one token would not show it.
Tensor summing_layer(const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                     const ModelOptions& model) {
  const Tensor y = mlp(scope / "mlp", norm(scope / "norm", x, model.norm()), model.mlp);
  return x + (x.shape().size(kLength) > 1 ? running_sum(y, kLength) : y);
}

TEST(OwnFamily, ThatDeclaresNothingKeepsItsOrderAndIsRefusedACache) {
  const std::string keys = added("summing", {"", configure_attention, summing_layer});
  expect_to_train_alike(keys, "context=2");
  EXPECT_THAT(error_of([&] { expect_to_decode_as_a_whole_pass(keys, ""); }),
              mentions("decoder_block=summing cannot decode", "update_recurrent_state"));
}

void enlarge(LayerSpec& spec) {
  std::get<AttentionOptions>(spec.mixer).head_dim = 12;
  spec.rope.max_timescale = 50;
  spec.mlp.width = 80;
}

std::string edited_llama(const std::string& block, decltype(Family::edit_layers) edit) {
  Family family = family_of("llama2");
  family.edit_layers = edit;
  return added(block, family);
}

TEST(LayerSpecs, EditingAllIsLikeSettingTheKeys) {
  Trainee edited(tiny(edited_llama("all_larger", [](ModelKeys& /*keys*/, ModelOptions& model) {
    std::ranges::for_each(model.layers, enlarge);
  })));
  Trainee keyed(tiny("head_dim=12 rope_max_timescale=50 base_mlp_dim=80"));
  const Batch batch = batch_of({{document(16)}}, 16);
  EXPECT_TRUE(edited.logits(batch) == keyed.logits(batch));
}

TEST(LayerSpecs, OneLayerTakesAnotherHeadSizeAndMlpWidth) {
  const std::string keys =
      edited_llama("one_larger",
                   [](ModelKeys& /*keys*/, ModelOptions& model) { enlarge(model.layers[2]); }) +
      "base_num_decoder_layers=4 ";
  const Trainee trainee(tiny(keys));
  for (int layer = 0; layer < 4; ++layer) {
    const std::string name = fmt::format("decoder.layers_{}.", layer);
    EXPECT_EQ(trainee.tensor(name + "self_attention.key.kernel").size(),
              32 * 2 * (layer == 2 ? 12 : 8));
    EXPECT_EQ(trainee.tensor(name + "mlp.wo.kernel").size(), 32 * (layer == 2 ? 80 : 48));
  }
  expect_to_train_alike(keys, "tensor=2");
  expect_to_decode_as_a_whole_pass(keys, "");
  EXPECT_THAT(error_of([&] { model_options(config_of(tiny(keys + on_mesh("pipeline=2", 2)))); }),
              HasSubstr("a multiple of 3"));
}

TEST(LayerSpecs, TwoStacksCannotShareAName) {
  const std::string keys = edited_llama(
      "parted", [](ModelKeys& /*keys*/, ModelOptions& model) { model.layers[1].stack = "middle"; });
  EXPECT_THAT(error_of([&] {
                parameters_of(model_options(config_of(tiny(keys + "base_num_decoder_layers=3"))));
              }),
              HasSubstr("two stacks named layers"));
}

TEST(OwnFamily, AGraphErrorNamesItsLayer) {
  const auto faulty = [](const Scope& scope, const Tensor& x, const Sequence& /*sequence*/,
                         const ModelOptions& /*model*/) {
    return dense(scope / "wrong", x, {{kHeads(3), ""}}, {{kMlp(3), ""}}, Initializer::zeros());
  };
  const std::string keys = added("faulty", {"", configure_attention, faulty});
  EXPECT_THAT(error_of([&] { parameters_of(model_options(config_of(tiny(keys)))); }),
              mentions("own_families_test.cpp:", "(in decoder.layers_*.wrong)"));
}

}  // namespace
}  // namespace weft::testing
