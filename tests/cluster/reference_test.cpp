// MaxText's llama2 run, through the binary, on several ranks and hosts.
#include <unistd.h>

#include <cstdlib>

#include "support/process.h"
#include "support/reference_run.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

constexpr int kRows = 32;

// Two network namespaces, joined only to each other.
class TwoHosts {
 public:
  TwoHosts() {
    is_up_ = shell(
        "ip netns add {0}1 && ip netns add {0}2 && ip -n {0}1 link add wire type veth peer name "
        "wire netns {0}2 && "
        "for i in 1 2; do ip -n {0}$i addr add 192.0.2.$i/24 dev wire && ip -n {0}$i link set wire "
        "up && ip -n {0}$i link set lo up; done");
  }
  ~TwoHosts() { shell("ip netns del {0}1; ip netns del {0}2"); }

  bool is_up() const { return is_up_; }

  // In place of ssh, the agent enters the second namespace under another host name.
  std::string launcher(const TempDir& dir) const {
    const std::string agent =
        dir.write("agent", fmt::format("#!/bin/sh\nshift\nexec ip netns exec {}2 unshare --uts sh "
                                       "-c \"hostname second; $*\"\n",
                                       name_));
    shell("chmod +x " + agent);
    return fmt::format(
        "ip netns exec {}1 mpirun -n 2 --allow-run-as-root --bind-to none --host "
        "192.0.2.1,192.0.2.2 "
        "--mca plm_rsh_agent {} --mca btl self,tcp --mca btl_tcp_if_include wire --mca "
        "oob_tcp_if_include wire WEFT ",
        name_, agent);
  }

  int64_t bytes_sent_by_second(const TempDir& dir) const {
    shell("ip netns exec {0}2 cat /sys/class/net/wire/statistics/tx_bytes > " + dir.path("sent"));
    return std::stoll(contents_of(dir.path("sent")));
  }

 private:
  bool shell(const std::string& script) const {
    return std::system(("exec 2>/dev/null; " + fmt::format(fmt::runtime(script), name_)).c_str()) ==
           0;
  }

  std::string name_ = fmt::format("weft-{}-", getpid());
  bool is_up_;
};

class ReferenceOnRanks : public ::testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_REFERENCE("maxtext-runs/llama2"); }

  // A step's documents, one to a row. Documents of one token, which score nothing, fill it up.
  static std::string documents() {
    std::string lines;
    for (int64_t step = 0; step < 20; ++step) {
      const Batch batch = reference_batch("llama2", step);
      int count = 0;
      for (size_t i = 0; i < batch.field(Batch::kInputs).size(); ++i) {
        if (batch.field(Batch::kSegments)[i] == 0) continue;
        count += batch.field(Batch::kPositions)[i] == 0 ? 1 : 0;
        lines += (batch.field(Batch::kPositions)[i] == 0 ? "\n" : " ") +
                 std::to_string(batch.field(Batch::kInputs)[i]);
      }
      for (; count < kRows; ++count) lines += "\n0";
    }
    return lines;
  }

  void check(const std::string& launcher, int ranks) const {
    const std::string run = reference_path("maxtext-runs/llama2/");
    const Outcome outcome = run_weft(
        launcher + "train " + run +
            "config.yml tokenize_train_data=false add_bos=false add_eos=false packing=false "
            "enable_data_shuffling=false enable_checkpointing=false",
        {"load_parameters_path=" + run + "params.safetensors",
         "grain_train_files=" + dir_.write("ids.txt", documents()),
         "per_device_batch_size=" + std::to_string(kRows / ranks),
         "metrics_file=" + dir_.path("metrics")});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const std::vector<Json> actual = json_lines(dir_.path("metrics"));
    const std::vector<Json> expected = json_lines(run + "metrics.jsonl");
    ASSERT_EQ(actual.size(), 20);
    for (size_t step = 0; step < actual.size(); ++step) {
      for (const char* metric : {"learning/loss", "learning/raw_grad_norm", "learning/grad_norm",
                                 "learning/param_norm"}) {
        EXPECT_NEAR(actual[step][metric].get<double>() / expected[step][metric].get<double>(), 1,
                    1e-4)
            << metric << ' ' << step;
      }
    }
  }

  TempDir dir_;
};

TEST_F(ReferenceOnRanks, MatchesOnTwo) { check(mpirun(2), 2); }

TEST_F(ReferenceOnRanks, MatchesOnFour) { check(mpirun(4), 4); }

TEST_F(ReferenceOnRanks, MatchesBetweenTwoHosts) {
  const TwoHosts hosts;
  if (!hosts.is_up()) GTEST_SKIP() << "needs the right to make network namespaces";
  check(hosts.launcher(dir_), 2);
  EXPECT_GT(hosts.bytes_sent_by_second(dir_),
            10e6);  // Its half of the weights, three times a step.
}

}  // namespace
}  // namespace weft::testing
