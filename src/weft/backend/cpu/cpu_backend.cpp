#include "weft/backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>

#include "weft/backend/cpu/host.h"
#include "weft/backend/cpu/legalize.h"
#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/routine.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/error.h"
#include "weft/graph/plain.h"

namespace weft {
namespace {

class CpuBuffer final : public Buffer {
 public:
  explicit CpuBuffer(const TensorType& type) : Buffer(type), pages_(type.bytes()) {}

  std::byte* data() const { return pages_.data(); }

  void write(int64_t offset, std::span<const std::byte> bytes) override {
    std::memcpy(at(offset, std::ssize(bytes)), bytes.data(), bytes.size());
  }

  void read(int64_t offset, std::span<std::byte> bytes) const override {
    std::memcpy(bytes.data(), at(offset, std::ssize(bytes)), bytes.size());
  }

 private:
  std::byte* at(int64_t offset, int64_t length) const {
    if (offset < 0 || offset + length > type().bytes()) {
      fail("{} bytes at {} lie outside {}", length, offset, type().to_string());
    }
    return data() + offset;
  }

  cpu::Pages pages_;
};

cpu::StatePairs state_pairs(const Program& program) {
  const Strings& inputs = program.input_names();
  cpu::StatePairs pairs;
  for (int output = 0; output < std::ssize(program.output_names()); ++output) {
    const auto found = std::find(inputs.begin(), inputs.end(), program.output_names()[output]);
    if (found != inputs.end()) pairs[output] = static_cast<int>(found - inputs.begin());
  }
  return pairs;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, const Function& function, std::shared_ptr<cpu::Pages> arena)
      : routine_(function, state_pairs(program)), arena_(std::move(arena)) {
    for (const Strings* names : {&program.input_names(), &program.output_names()}) {
      for (const std::string& name : *names) {
        signature_.emplace_back(name, program.buffer_types().at(name));
      }
    }
    ports_.resize(signature_.size());
  }

  const Workspace& workspace() const override { return routine_.workspace(); }

  void run(const Buffers& buffers) override {
    for (size_t i = 0; i < signature_.size(); ++i) {
      const auto& [name, type] = signature_[i];
      const auto found = buffers.find(name);
      if (found == buffers.end() || found->second->type() != type) {
        fail("the program needs a buffer {} of type {}", name, type.to_string());
      }
      ports_[i] = dynamic_cast<const CpuBuffer&>(*found->second).data();
    }
    if (arena_->size() < workspace().bytes) *arena_ = cpu::Pages(workspace().bytes);
    const cpu::FlushDenormals flush;
    routine_.run(ports_, arena_->data());
  }

 private:
  cpu::Routine routine_;
  std::shared_ptr<cpu::Pages> arena_;
  std::vector<std::pair<std::string, TensorType>> signature_;
  std::vector<std::byte*> ports_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuOptions options) : options_(options) {
    cpu::limit_threads(cpu::processor_quota());
  }

  std::string description() const override {
    return fmt::format("cpu ({} threads, {})", cpu::thread_count(), cpu::simd().target);
  }

  int64_t available_bytes() const override {
    return options_.memory_limit > 0 ? options_.memory_limit : cpu::available_memory();
  }

  std::unique_ptr<Buffer> allocate(const TensorType& type) override {
    return std::make_unique<CpuBuffer>(type);
  }

  std::unique_ptr<Executable> compile(const Program& program) override {
    const Function& function = program.function();
    return std::make_unique<CpuExecutable>(
        program, cpu::legalize(options_.plain ? without_composites(function) : function), arena_);
  }

 private:
  CpuOptions options_;
  std::shared_ptr<cpu::Pages> arena_ = std::make_shared<cpu::Pages>();
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(CpuOptions options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace weft
