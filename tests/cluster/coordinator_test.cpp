// Jobs whose processes meet at an address in the environment, and XLA's rendezvous.
#include <netinet/in.h>

#include <csignal>
#include <future>
#include <list>

#include "support/tags.h"
#include "support/text_run.h"
#include "weft/cluster/job_key.h"
#include "weft/cluster/tcp/handshake.h"
#include "weft/job/options/cluster.h"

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

  // One rank of two, unless the variables say otherwise.
  Weft start_rank(int rank, const std::string& line, const std::string& variables = "") const {
    Strings environment = words(variables);
    for (const std::string& usual :
         Strings{"JAX_COORDINATOR_ADDRESS=127.0.0.1:" + port_, "JAX_NUM_PROCESSES=2",
                 "JAX_PROCESS_ID=" + std::to_string(rank)}) {
      if (variables.find(usual.substr(0, usual.find('='))) == std::string::npos)
        environment.push_back(usual);
    }
    return Weft(line, {}, "", environment);
  }

  static tcp::Socket call(const std::string& port) {
    return tcp::Socket::connect_to(tcp::Address::of("127.0.0.1", std::stoi(port)).at(0), 30);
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

SUITE_THREADED(Coordinated);

TEST_F(Coordinated, ProcessesTrainAsOneDoesUnderEachLaunchersVariables) {
  train("one", "per_device_batch_size=6 dropout_rate=0.1");
  int run = 0;
  for (const std::string& variables :
       {three_, std::string("JAX_COORDINATOR_IP=127.0.0.1 NNODES=3 NODE_RANK=%r"),
        "JAX_COORDINATOR_ADDRESS=127.0.0.1:" + port_ +
            " JAX_PROCESS_COUNT=3 JOB_INDEX=0 PROCESSES_IN_JOB=3 JOB_COMPLETION_INDEX=%r",
        std::string("TPU_WORKER_HOSTNAMES=127.0.0.1,127.0.0.1,127.0.0.1 TPU_WORKER_ID=%r"),
        // Two containers on a machine, of which the older variable knows nothing.
        std::string("TPU_PROCESS_ADDRESSES=127.0.0.1:1,127.0.0.1:2,127.0.0.2:1 TPU_WORKER_ID=%r "
                    "TPU_WORKER_HOSTNAMES=127.0.0.1,127.0.0.2"),
        std::string("SLURM_JOB_ID=7 SLURM_STEP_NODELIST=127.0.0.[1-3] SLURM_STEP_NUM_TASKS=3 "
                    "SLURM_NTASKS=9 PMI_SIZE=3 SLURM_PROCID=%r"),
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

TEST_F(Coordinated, ARankOfAnotherJobLearnsNothingAndEndsNothing) {
  const std::string line = command("private-name", "steps=2");
  Weft first = start_rank(0, line, "SLURM_JOB_ID=7");
  first.await("rank 0 listens at 127.0.0.1:" + port_);
  for (const auto& [other, variables] : std::vector<std::pair<std::string, std::string>>{
           {command("other"), "SLURM_JOB_ID=7"},
           {command("other"), "SLURM_JOB_ID=7 JAX_NUM_PROCESSES=3"},
           {line, "SLURM_JOB_ID=8"},
           {line, "SLURM_JOB_ID=7 WEFT_JOB_SECRET=0123456789abcdef"}}) {
    const Outcome stranger = start_rank(1, other, variables).finish();
    EXPECT_EQ(stranger.status, 1);
    EXPECT_THAT(stranger.err, mentions("is of another job", "run_name=")) << variables;
    EXPECT_EQ(stranger.err.find("private-name") != std::string::npos, other == line);
  }
  EXPECT_EQ(start_rank(1, line, "SLURM_JOB_ID=7").finish().status, 0);
  const Outcome outcome = first.finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("refused a caller from 127.0.0.1"));
}

TEST_F(Coordinated, ASecretKeepsOutARankThatHasTheSameKeys) {
  const std::string line = command("run", "steps=2");
  Weft first = start_rank(0, line, "WEFT_JOB_SECRET=0123456789abcdef SLURM_JOB_ID=1");
  EXPECT_THAT(start_rank(1, line, "WEFT_JOB_SECRET=0123456789abcdeg").finish().err,
              HasSubstr("is of another job"));
  EXPECT_THAT(start_rank(1, line, "WEFT_JOB_SECRET=short").finish().err, HasSubstr("at least 16"));
  EXPECT_EQ(start_rank(1, line, "WEFT_JOB_SECRET=0123456789abcdef").finish().status, 0);
  EXPECT_EQ(first.finish().status, 0);
}

TEST_F(Coordinated, ATrueRankIsToldWhichKeyDiffers) {
  Weft first = start_rank(0, command("run", "learning_rate=0.5"));
  EXPECT_EQ(start_rank(1, command("run", "learning_rate=0.25")).finish().status, 1);
  EXPECT_THAT(first.finish().err, HasSubstr("learning_rate is 0.5 on rank 0 and 0.25 on rank 1"));
}

TEST(JobKeys, OfAJobWithNoNameHoldAllItsKeys) {
  const auto key = [](const std::string& keys, std::time_t now = 0) {
    return JobKey::of(meeting_options(preview_config({.arguments = words(keys), .now = now})).job,
                      2)
        .bytes;
  };
  EXPECT_NE(key("steps=1"), key("steps=2"));
  EXPECT_EQ(key("steps=1 head_dim=8"), key("head_dim=8 steps=1 memory_limit_bytes=9", 1000));
}

TEST_F(Coordinated, SilentAndBabblingCallersStallNoRank) {
  const auto start_one = [&](int rank) {
    return start_rank(rank, command("run", "steps=2"), "JAX_NUM_PROCESSES=3");
  };
  Weft first = start_one(0);
  Weft second = start_one(1);
  const std::string mark = "rank 1 listens at 127.0.0.1:";
  const std::string log = second.await("have met");
  std::vector<tcp::Socket> callers;
  for (const std::string& port : {port_, log.substr(log.find(mark) + mark.size())}) {
    for (int i = 0; i < 300; ++i) {
      const std::string babble(i % 3 * 200, '\xFF');
      callers.emplace_back(call(port)).send_all(std::as_bytes(std::span(babble)), 30);
    }
  }
  EXPECT_EQ(start_one(2).finish().status, 0);
  EXPECT_EQ(second.finish().status, 0);
  EXPECT_EQ(first.finish().status, 0);
}

TEST_F(Coordinated, AProofCannotBeReplayedOrReflected) {
  const auto bytes = [](auto& message) { return std::as_writable_bytes(std::span(&message, 1)); };
  tcp::Socket listener = tcp::Socket::listen_at(tcp::Address::of("127.0.0.1", std::stoi(port_))[0]);
  const std::string relay_port = free_port();
  const tcp::Socket relay =
      tcp::Socket::listen_at(tcp::Address::of("127.0.0.1", std::stoi(relay_port))[0]);
  tcp::Gate gate(std::move(listener), "key", 0, 8);
  auto admitted = std::async(std::launch::async, [&] { return gate.admit(60); });
  auto welcome = std::async(std::launch::async, [&] {
    return tcp::introduce(call(relay_port), "key", {1, 0}, 60);
  });

  // An impostor passes a real challenge on, and gives the caller its own proof back.
  const tcp::Socket real = call(port_);
  const tcp::Socket caller = relay.accept(60);
  tcp::Challenge challenge = {};
  tcp::Response response = {};
  ASSERT_TRUE(real.receive_all(bytes(challenge), 60) && caller.send_all(bytes(challenge), 60) &&
              caller.receive_all(bytes(response), 60) &&
              caller.send_all(bytes(response.proof), 60));
  EXPECT_EQ(welcome.get(), tcp::Welcome::kOtherJob);

  const tcp::Socket replay = call(port_);
  tcp::Digest answer = {std::byte{1}};
  ASSERT_TRUE(replay.receive_all(bytes(challenge), 60) && replay.send_all(bytes(response), 60) &&
              replay.receive_all(bytes(answer), 60));
  EXPECT_EQ(answer, tcp::Digest());
  EXPECT_EQ(tcp::introduce(call(port_), "key", {2, 1}, 60), tcp::Welcome::kOtherJob);
  EXPECT_EQ(tcp::introduce(call(port_), "key", {3, 0}, 60), tcp::Welcome::kAdmitted);
  EXPECT_EQ(admitted.get().value().greeting.rank, 3);
}

TEST_F(Coordinated, AnAddressOfAnotherMachineOpensOneInterfaceAtMost) {
  if (run_program({"unshare", "-n", "ip", "link", "add", "type", "veth"}).status != 0)
    GTEST_SKIP() << "needs the right to make network namespaces";
  const auto log_after = [&](const std::string& setup, const std::string& variables = "") {
    const std::string script = dir_.write("setup", "ip link set lo up\n" + setup + "\nexec \"$@\"");
    return start_rank(0,
                      "unshare -n sh " + script + " WEFT " +
                          command("run", "jax_distributed_initialization_timeout=1"),
                      variables + " JAX_COORDINATOR_ADDRESS=192.0.2.9:1234")
        .finish()
        .err;
  };
  EXPECT_THAT(log_after(""), mentions("not this machine's", "JAX_COORDINATOR_BIND_ADDRESS"));
  EXPECT_THAT(log_after("ip link add wire type veth; ip addr add 192.0.2.1/24 dev wire; "
                        "ip link set wire up"),
              HasSubstr("rank 0 listens at 192.0.2.1:1234"));
  // Under Slurm, the first node may know its own name only as a loopback address.
  const std::string script = dir_.write(
      "wired",
      "ip link set lo up; ip link add wire type veth; ip addr add 192.0.2.1/24 dev wire\n"
      "ip link set wire up; exec \"$@\"");
  EXPECT_THAT(run_weft("unshare -n sh " + script + " WEFT " +
                           command("run", "jax_distributed_initialization_timeout=1"),
                       {}, "",
                       words("SLURM_JOB_ID=7 SLURM_STEP_NODELIST=127.0.1.1,192.0.2.9 "
                             "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0"))
                  .err,
              HasSubstr("rank 0 listens at 192.0.2.1:61447"));
  EXPECT_THAT(log_after("", "JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:99"),
              HasSubstr("rank 0 listens at 127.0.0.1:99"));
}

TEST_F(Coordinated, TheRanksMustHoldEachOfThePluginsDevicesOnce) {
  // The mesh is wrong, so that a job which gets as far as that stops there.
  const std::string line =
      command("run", "ici_data_parallelism=7 pjrt_plugin=" + built_path("libfake_pjrt.so"));
  const Outcome alone = run_weft(line, {}, "", {"FAKE_HOSTS=2"});
  EXPECT_EQ(alone.status, 1);
  EXPECT_THAT(alone.err, mentions("has 4 devices", "hold only 2", "JAX_COORDINATOR_ADDRESS"));
  const auto log_of = [&](const std::string& first, const std::string& second) {
    const Weft other = start_rank(1, line, second);
    return start_rank(0, line, first).finish().err;
  };
  EXPECT_THAT(log_of("FAKE_HOSTS=3", "FAKE_HOSTS=3 FAKE_HOST=1"), HasSubstr("hold only 4"));
  EXPECT_THAT(log_of("FAKE_HOSTS=1", "FAKE_HOSTS=1"),
              mentions("both hold device 0", "did not join"));
  EXPECT_THAT(log_of("FAKE_HOSTS=1", "FAKE_HOSTS=2 FAKE_HOST=1"), HasSubstr("different devices"));
  EXPECT_THAT(log_of("FAKE_HOSTS=2", "FAKE_HOSTS=2 FAKE_HOST=1"),
              HasSubstr("ici_data_parallelism"));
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
