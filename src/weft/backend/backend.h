#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/backend/compile_options.h"
#include "weft/backend/profile.h"
#include "weft/base/number_format.h"
#include "weft/graph/program.h"
#include "weft/graph/target.h"

namespace weft {

// A tensor's storage on each of this process's devices, which count from 0. It starts as zeros.
class Buffer {
 public:
  explicit Buffer(TensorType type) : type_(std::move(type)) {}
  virtual ~Buffer() = default;

  const TensorType& type() const { return type_; }

  // Offsets are in bytes.
  virtual void write(int device, int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(int device, int64_t offset, std::span<std::byte> bytes) const = 0;

  // Gives the present contents when it is called, without waiting for them now.
  using Promise = std::function<std::vector<std::byte>()>;
  virtual Promise read_later(int device) const;

  // Replaces the whole contents.
  template <typename T>
  void assign(const std::vector<T>& values, int device = 0) {
    check_holds(std::ssize(values) * static_cast<int64_t>(sizeof(T)));
    write(device, 0, std::as_bytes(std::span(values)));
  }

  template <typename T>
  std::vector<T> values(int device = 0) const {
    std::vector<T> result(type_.bytes() / sizeof(T));
    read(device, 0, std::as_writable_bytes(std::span(result)));
    return result;
  }

 private:
  void check_holds(int64_t bytes) const;

  TensorType type_;
};

// Programs that run on one set of buffers share whatever they name alike, such as weights. Several
// sets may hold one buffer.
using Buffers = std::map<std::string, std::shared_ptr<Buffer>>;

struct SizedItem {
  std::string description;
  int64_t bytes;
};

// What a program needs beside its inputs and outputs.
struct Workspace {
  int64_t bytes = 0;
  std::vector<SizedItem> items;  // Those that are not live together share memory.
};

class Executable {
 public:
  virtual ~Executable() = default;

  virtual const Workspace& workspace() const = 0;
  // Runs on every device. `buffers` must hold every input and output of the program. It may return
  // before the work is done; reading a buffer then waits.
  virtual void run(const Buffers& buffers) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  // For a program that is to be compiled with these options.
  virtual Target target(const CompileOptions& options = {}) const = 0;
  // This process's devices, by their numbers on the mesh.
  virtual std::vector<int64_t> local_devices() const = 0;
  // What a new job may use on each device. Every process gets the same answer.
  virtual int64_t available_bytes() const = 0;
  virtual std::unique_ptr<Buffer> allocate(const TensorType& type) = 0;
  // For what a program leaves in the host's memory.
  virtual std::unique_ptr<Buffer> allocate_on_host(const TensorType& type) {
    return allocate(type);
  }
  // Takes no device memory, so a job can compile first and then see whether it fits.
  virtual std::unique_ptr<Executable> compile(const Program& program,
                                              const CompileOptions& options = {}) = 0;

  // What is in use on a device now; 0 if unknown.
  virtual int64_t used_bytes() const { return 0; }
  // A device's peak in such a program, if the back end can time it. Every process asks at once.
  virtual double measure_teraflops(const CompileOptions& /*options*/) { return 0; }
  // For the log: how it multiplies operands that are quantized to this format.
  virtual std::string quantized_matmul_method(NumberFormat /*format*/) const {
    return "emulated in float32, with no gain in speed";
  }
  // The plugin's name for a device, such as "TPU v5 lite".
  virtual std::string device_kind() const { return "cpu"; }
  // Records what runs until finish_profile(). Throws if it cannot.
  virtual void start_profile();
  virtual Profile finish_profile() { return {}; }

  // Adds the inputs and outputs of `program` that `buffers` lacks.
  void allocate_missing(const Program& program, Buffers& buffers);
  void run_once(const Program& program, Buffers& buffers, const CompileOptions& options = {});
};

// The buffer of that name. Throws unless there is one, of that type.
Buffer& buffer_for(const Buffers& buffers, const std::string& name, const TensorType& type);

}  // namespace weft
