#pragma once

#include <set>
#include <string>
#include <vector>

#include "weft/nn/parameters.h"
#include "weft/shard/sharding.h"

namespace weft {

// A block of a tensor's indices.
struct Box {
  std::vector<int64_t> origin;
  std::vector<int64_t> shape;

  int64_t elements() const;
  Box operator&(const Box& other) const;
  bool operator==(const Box&) const = default;
};

// A device's part of one of a file's tensors.
struct Piece {
  int device;      // Among this process's.
  int64_t offset;  // In its buffer, in bytes, were that of float32.
  Box box;         // It may reach past the tensor, into padding.
  bool is_first;   // Of the devices that hold this same part.
};

struct TensorSlot {
  std::string name;
  Box whole;
  std::string buffer;
  std::vector<Piece> pieces;
};

// Where the parameters and the optimizer's state lie on the mesh.
class Placement {
 public:
  // `absent` are the buffers of those groups that the optimizer does without.
  Placement(const Sharding& sharding, Parameters parameters, Strings optimizer_groups = {},
            const Strings& absent = {});

  // The parameters that have a buffer in that group, laid out as those buffers are.
  Placement of_group(const std::string& group) const;

  const Sharding& sharding() const { return sharding_; }
  const Parameters& parameters() const { return parameters_; }
  const BufferLayouts& layouts() const { return layouts_; }
  // What parameter_memory_host_offload keeps in the host's memory, and moves a layer at a time.
  const std::set<std::string>& host_buffers() const { return host_buffers_; }

  // Throws an Error that names the weights and rules, if more than the tolerance is unsharded.
  void check_tolerance() const;

  // The tensors of a checkpoint, and the parts of them that `devices` hold.
  std::vector<TensorSlot> parameter_slots(const std::vector<int64_t>& devices) const;
  std::vector<TensorSlot> optimizer_slots(const std::vector<int64_t>& devices) const;

 private:
  void add_slots(const Parameter& parameter, const std::string& group,
                 const std::vector<int64_t>& devices, std::vector<TensorSlot>& slots) const;

  Sharding sharding_;
  Parameters parameters_;
  Strings optimizer_groups_;
  BufferLayouts layouts_;
  std::set<std::string> host_buffers_;
};

}  // namespace weft
