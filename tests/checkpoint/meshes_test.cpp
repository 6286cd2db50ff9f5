// Checkpoints across meshes in one process, and the local tier.
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/checkpoint/reader.h"

namespace weft::testing {
namespace {

using Remeshing = TextRun;

SUITE_THREADED(Remeshing);

TEST_F(Remeshing, ARunMovesFromMeshToMesh) {
  const std::string keys =
      "dropout_rate=0.1 base_num_decoder_layers=4 num_epoch=9 learning_rate_schedule_steps=10 ";
  train("still", keys + "per_device_batch_size=12");
  int steps = 0;
  for (const char* mesh :
       {"cpu_device_count=2 per_device_batch_size=6 ici_tensor_parallelism=2",
        "cpu_device_count=2 per_device_batch_size=6",
        "cpu_device_count=4 per_device_batch_size=3 ici_pipeline_parallelism=2 "
        "pipeline_parallel_layers=2",
        "cpu_device_count=6 per_device_batch_size=2 ici_data_parallelism=2 "
        "shard_optimizer_over_data=true",
        "cpu_device_count=2 per_device_batch_size=6 ici_pipeline_parallelism=2"}) {
    train("moving", keys + mesh + " steps=" + std::to_string(steps += 2));
  }
  expect_close_runs("moving", "still");
  EXPECT_EQ(run_weft("decode load_parameters_path=" + dir_.path("moving")).out,
            run_weft("decode load_parameters_path=" + dir_.path("still")).out);
}

TEST_F(Remeshing, MultiTierBacksUpAtItsInterval) {
  const std::string tiers =
      "enable_multi_tier_checkpointing=true local_checkpoint_period=2 "
      "save_checkpoint_on_start=false "
      "save_checkpoint_on_completion=false local_checkpoint_directory=" +
      dir_.path("local ");
  train("steps", tiers + "multi_tier_checkpointing_backup_interval_steps=3");
  EXPECT_THAT(saved_steps(checkpoints("steps")), ElementsAre(2, 6));
  EXPECT_THAT(saved_steps(dir_.path("local/steps/rank-0")), ElementsAre(8));
  EXPECT_THAT(train("steps", tiers + "multi_tier_checkpointing_backup_interval_steps=3").err,
              mentions("resuming at step 9", "local/steps"));
  train("hourly", tiers + "multi_tier_checkpointing_backup_interval_minutes=60");
  EXPECT_THAT(saved_steps(checkpoints("hourly")), ElementsAre());
}

}  // namespace
}  // namespace weft::testing
