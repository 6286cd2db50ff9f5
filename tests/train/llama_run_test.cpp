// Training against Transformers' Llama under PyTorch's AdamW, from tests/peers/make_parity_run.py.
// Unlike MaxText's runs, that one is in the repository.
#include "support/backends.h"
#include "support/process.h"
#include "support/tags.h"

namespace weft::testing {
namespace {

void expect_steps_of_pytorch(const std::string& mesh) {
  const TempDir dir;
  const std::string run = source_path("tests/fixtures/llama-run/");
  const Outcome outcome = run_weft(
      "train " + run + "config.yml" + backend_keys() + mesh +
          " dtype=float32 tokenize_train_data=false add_bos=false add_eos=false "
          "enable_data_shuffling=false enable_checkpointing=false",
      {"load_parameters_path=" + run + "model", "grain_train_files=" + run + "ids.txt",
       "base_output_directory=" + dir.path("runs"), "metrics_file=" + dir.path("metrics")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::vector<Json> actual = json_lines(dir.path("metrics"));
  const std::vector<Json> expected = json_lines(run + "metrics.jsonl");
  ASSERT_EQ(expected.size(), 20);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t step = 0; step < expected.size(); ++step) {
    for (const char* metric : {"learning/loss", "learning/raw_grad_norm", "learning/grad_norm",
                               "learning/current_learning_rate", "learning/total_weights"}) {
      const auto wanted = expected[step].at(metric).get<double>();
      EXPECT_NEAR(actual[step].at(metric).get<double>(), wanted, 1e-4 * wanted)
          << metric << " at step " << step;
    }
  }
}

ON_XLA();
TEST(PyTorchParity, TwentyStepsMatch) { expect_steps_of_pytorch(""); }

ON_XLA();
TEST(PyTorchParity, TwentyStepsMatchOnAMesh) {
  expect_steps_of_pytorch(
      "cpu_device_count=8 per_device_batch_size=1 ici_fsdp_parallelism=2 ici_tensor_parallelism=2 "
      "ici_context_parallelism=2");
}

}  // namespace
}  // namespace weft::testing
