#pragma once

#include "weft/cluster/processes.h"
#include "weft/runtime/weights.h"

namespace weft {

// The devices of one mesh, with the weights that lie on them and their memory budget. Any number of
// jobs may use it in turn, and must end before it does. Failures throw, after which it can be
// destroyed and another made, for other processes and devices.
class Runtime {
 public:
  explicit Runtime(std::unique_ptr<Backend> backend, Processes& processes = Processes::alone())
      : processes_(processes), backend_(std::move(backend)), devices_(backend_->local_devices()) {}
  Runtime(const Runtime&) = delete;

  Processes& processes() const { return processes_; }
  Backend& backend() const { return *backend_; }
  // This process's, by their numbers on the mesh.
  const std::vector<int64_t>& devices() const { return devices_; }

  // Throws if the name is taken.
  Weights& add_weights(const std::string& name, WeightLayout layout);
  // Throws if there are none of that name.
  Weights& weights(const std::string& name);
  // No job may still use them.
  void remove_weights(const std::string& name) { weights_.erase(name); }

  // What other jobs and weights leave of each device for a job that borrows these.
  int64_t available_bytes(const std::vector<const Weights*>& borrowed = {}) const;
  // The budget counts a buffer for as long as anyone holds it.
  std::shared_ptr<Buffer> allocate(const TensorType& type, bool on_host = false);
  // Adds the inputs and outputs of `program` that `buffers` lacks.
  void allocate_missing(const Program& program, Buffers& buffers);
  void run_once(const Program& program, Buffers& buffers, const CompileOptions& options = {});

 private:
  Processes& processes_;
  std::unique_ptr<Backend> backend_;
  std::vector<int64_t> devices_;
  std::vector<std::weak_ptr<Buffer>> on_devices_;
  std::map<std::string, Weights> weights_;
};

}  // namespace weft
