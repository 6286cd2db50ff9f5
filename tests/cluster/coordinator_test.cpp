// Jobs whose processes meet at an address in the environment, and XLA's rendezvous.
#include <netinet/in.h>

#include <csignal>
#include <list>

#include "support/text_run.h"
#include "weft/cluster/tcp/socket.h"

namespace weft::testing {
namespace {

std::string free_port() {
  const tcp::Address address =
      tcp::Socket::listen_at(tcp::Address::of("127.0.0.1", 0).at(0)).address();
  return std::to_string(ntohs(reinterpret_cast<const sockaddr_in*>(&address.storage)->sin_port));
}

class Coordinated : public TextRun {
 protected:
  // "%r" stands for the rank. The last starts first, so that it has to wait for rank 0.
  std::list<Weft> start(int ranks, const std::string& line, const std::string& variables) const {
    std::list<Weft> processes;
    for (int rank = ranks - 1; rank >= 0; --rank) {
      Strings environment =
          words(variables + " JAX_COORDINATOR_PORT=" + port_ + " FAKE_LOG=" + dir_.path("heard"));
      for (std::string& variable : environment) {
        if (variable.ends_with("%r"))
          variable.replace(variable.size() - 2, 2, std::to_string(rank));
      }
      processes.emplace_front(line, Strings(), "", environment);
    }
    return processes;
  }

  void expect_all_met(int ranks) const {
    std::string expected;
    for (int rank = 0; rank < ranks; ++rank) expected += "met ";
    // PJRT's codes for a deadline, and for something that is not found.
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_EQ(contents_of(dir_.path("heard" + std::to_string(rank))),
                expected + "error 4, error 5");
  }

  const std::string port_ = free_port();
  const std::string three_ =
      "JAX_COORDINATOR_ADDRESS=127.0.0.1 JAX_NUM_PROCESSES=3 JAX_PROCESS_ID=%r";
  const std::string on_fake_gpus_ = "hardware=gpu pjrt_plugin=" + built_path("libfake_pjrt.so");
};

TEST_F(Coordinated, ProcessesTrainAsOneDoesUnderEachLaunchersVariables) {
  train("one", "per_device_batch_size=6 dropout_rate=0.1");
  int run = 0;
  for (const std::string& variables :
       {three_, std::string("JAX_COORDINATOR_IP=127.0.0.1 NNODES=3 NODE_RANK=%r"),
        "JAX_COORDINATOR_ADDRESS=127.0.0.1:" + port_ +
            " JAX_PROCESS_COUNT=3 JOB_INDEX=0 PROCESSES_IN_JOB=3 JOB_COMPLETION_INDEX=%r",
        std::string("TPU_WORKER_HOSTNAMES=127.0.0.1,127.0.0.1,127.0.0.1 TPU_WORKER_ID=%r"),
        std::string("TPU_WORKER_HOSTNAMES=127.0.0.1 TPU_WORKER_ID=0 MEGASCALE_NUM_SLICES=3 "
                    "MEGASCALE_SLICE_ID=%r MEGASCALE_COORDINATOR_ADDRESS=127.0.0.1:1")}) {
    const std::string name = "run" + std::to_string(run++);
    for (Weft& process : start(3, command(name, "backend=cpu dropout_rate=0.1"), variables)) {
      const Outcome outcome = process.finish();
      EXPECT_EQ(outcome.status, 0) << variables << outcome.err;
    }
    expect_close_runs(name, "one");
    EXPECT_TRUE(is_file(checkpoints(name) + "9/params-00002.safetensors"));
  }
}

TEST_F(Coordinated, XlasClientsMeet) {
  std::list<Weft> processes = start(3, command("run", on_fake_gpus_), three_);
  EXPECT_THAT(processes.front().finish().err, HasSubstr("no fake devices"));
  expect_all_met(3);
}

TEST_F(Coordinated, XlasClientsMeetUnderMpirun) {
  EXPECT_THAT(run_weft(mpirun(3) + command("run", on_fake_gpus_), {}, "",
                       {"FAKE_LOG=" + dir_.path("heard")})
                  .err,
              HasSubstr("no fake devices"));
  expect_all_met(3);
}

TEST_F(Coordinated, AProcessThatNeverComesIsNamed) {
  std::list<Weft> processes =
      start(2, command("run", "jax_distributed_initialization_timeout=2"), three_);
  const Outcome first = processes.front().finish();
  EXPECT_EQ(first.status, 1);
  EXPECT_THAT(first.err, mentions("no word from rank 2", "jax_distributed_initialization_timeout"));
  EXPECT_EQ(processes.back().finish().status, 1);
}

TEST_F(Coordinated, AProcessThatDiesEndsTheJob) {
  std::list<Weft> processes = start(3, command("run", "steps=1000000 num_epoch=100000"), three_);
  processes.front().await("completed step: 3,");
  processes.back().signal(SIGKILL);
  const Outcome first = processes.front().finish();
  EXPECT_EQ(first.status, 1);
  EXPECT_THAT(first.err, HasSubstr("rank 2 died or stalled"));
}

TEST_F(Coordinated, WrongVariablesAreRefusedOrSkipped) {
  const auto outcome = [&](const std::string& variables, const std::string& more = "") {
    return run_weft(command("run", more), {}, "",
                    words("JAX_COORDINATOR_ADDRESS=127.0.0.1:" + port_ + ' ' + variables));
  };
  EXPECT_THAT(outcome("JAX_NUM_PROCESSES=2").err, HasSubstr("JAX_PROCESS_ID"));
  EXPECT_THAT(outcome("JAX_NUM_PROCESSES=two JAX_PROCESS_ID=0").err,
              mentions("JAX_NUM_PROCESSES", "two"));
  EXPECT_THAT(outcome("JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=2").err, HasSubstr("count from 0"));
  EXPECT_EQ(
      outcome("JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=1", "skip_jax_distributed_system=true").status,
      0);
}

}  // namespace
}  // namespace weft::testing
