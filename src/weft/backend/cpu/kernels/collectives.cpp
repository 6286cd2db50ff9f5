// Every collective packs one message for each member, exchanges them directly, and unpacks.
#include <algorithm>
#include <cstring>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/kernel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

using Kind = op::Collective::Kind;

// A tensor cut into equal parts along one axis. The last parts may end in padding.
class Parts {
 public:
  Parts(const TensorType& type, Axis axis, int64_t count) {
    const int64_t size = type.shape.size(axis);
    const int64_t step = type.shape.stride(axis) * size_of(type.dtype);
    run_bytes_ = size * step;
    part_bytes_ = ceil_div(size, count) * step;
    runs_ = type.bytes() / run_bytes_;
  }

  static Parts flat(const TensorType& type, int64_t count) {
    constexpr Axis kAll{"all"};
    return {{type.dtype, {kAll(type.shape.elements())}}, kAll, count};
  }

  int64_t bytes() const { return runs_ * part_bytes_; }

  void extract(const std::byte* whole, int64_t index, std::byte* part) const {
    const int64_t real = real_bytes(index);
    for (int64_t run = 0; run < runs_; ++run, part += part_bytes_) {
      if (real > 0) std::memcpy(part, whole + run * run_bytes_ + index * part_bytes_, real);
      std::memset(part + real, 0, part_bytes_ - real);
    }
  }

  void insert(const std::byte* part, int64_t index, std::byte* whole) const {
    const int64_t real = real_bytes(index);
    for (int64_t run = 0; real > 0 && run < runs_; ++run) {
      std::memcpy(whole + run * run_bytes_ + index * part_bytes_, part + run * part_bytes_, real);
    }
  }

 private:
  int64_t real_bytes(int64_t index) const {
    return std::clamp<int64_t>(run_bytes_ - index * part_bytes_, 0, part_bytes_);
  }

  int64_t runs_;
  int64_t run_bytes_;
  int64_t part_bytes_;
};

// An all-reduce is a reduce-scatter and then an all-gather, so each sum is made on one device.
class Exchange {
 public:
  Exchange(const op::Collective& op, const Node& node)
      : op_(op),
        members_(op.group.size()),
        parts_sent_(op.splits() || op.sums() ? members_ : 1),
        parts_kept_(op.joins() || op.kind == Kind::kAllReduce ? members_ : 1) {
    for (size_t i = 0; i < op.routes.size(); ++i) {
      const TensorType& operand = node.inputs[i].type();
      const TensorType& result = node.types[i];
      items_.push_back({op.splits() ? Parts(operand, op.routes[i].split, members_)
                                    : Parts::flat(operand, parts_sent_),
                        op.joins() ? Parts(result, op.routes[i].joined.axis, members_)
                                   : Parts::flat(result, parts_kept_),
                        result.dtype, message_bytes_});
      message_bytes_ += round_up(items_.back().operand.bytes(), kElementBytes);
    }
  }

  Workspace scratch() const {
    return scratch_of("a collective's messages",
                      message_bytes_ * (parts_sent_ + (op_.kind == Kind::kPermute ? 1 : members_)));
  }

  void operator()(const Arguments& args) const {
    std::byte* sent = args.scratch_bytes;
    std::byte* received = sent + parts_sent_ * message_bytes_;
    for_each_part(parts_sent_, sent, [&](size_t i, int64_t index, std::byte* part) {
      items_[i].operand.extract(args.operands[i], index, part);
    });
    if (op_.kind == Kind::kPermute) {
      args.device.shift(op_.group, op_.shift, sent, received, message_bytes_);
    } else {
      args.device.swap(op_.group, sent, parts_sent_ > 1 ? message_bytes_ : 0, received,
                       message_bytes_);
    }
    if (op_.sums()) add_up(received, sent);
    if (op_.kind == Kind::kAllReduce)
      args.device.swap(op_.group, sent, 0, received, message_bytes_);
    for_each_part(parts_kept_, op_.kind == Kind::kReduceScatter ? sent : received,
                  [&](size_t i, int64_t index, std::byte* part) {
                    items_[i].result.insert(part, index, args.results[i]);
                  });
  }

 private:
  struct Item {
    Parts operand;
    Parts result;
    DType dtype;
    int64_t offset;  // In a message.
  };

  void for_each_part(int64_t messages, std::byte* first,
                     FunctionRef<void(size_t, int64_t, std::byte*)> visit) const {
    for (int64_t index = 0; index < messages; ++index) {
      for (size_t i = 0; i < items_.size(); ++i)
        visit(i, index, first + index * message_bytes_ + items_[i].offset);
    }
  }

  // bfloat16 is summed in float32, and rounded once.
  void add_up(const std::byte* messages, std::byte* totals) const {
    for (const Item& item : items_) {
      const std::byte* terms = messages + item.offset;
      std::byte* total = totals + item.offset;
      const int64_t count = item.operand.bytes() / size_of(item.dtype);
      if (item.dtype == DType::kBFloat16) {
        typed_simd<BFloat16>().sum_rows(reinterpret_cast<const BFloat16*>(terms), members_,
                                        message_bytes_ / size_of(item.dtype),
                                        reinterpret_cast<BFloat16*>(total), count);
        continue;
      }
      for (int64_t index = 1; index < members_; ++index) {
        simd().map(Fn::kAdd, item.dtype, index == 1 ? terms : total, terms + index * message_bytes_,
                   nullptr, total, count);
      }
    }
  }

  op::Collective op_;
  int64_t members_;
  int64_t parts_sent_;
  int64_t parts_kept_;
  std::vector<Item> items_;
  int64_t message_bytes_ = 0;
};

}  // namespace

CompiledKernel make_kernel(const op::DeviceIndex& op, const Node& /*node*/) {
  return {[op](const Arguments& args) {
    *args.out<int32_t>(0) = static_cast<int32_t>(op.group.index_of(args.device.number()));
  }};
}

CompiledKernel make_kernel(const op::Split& op, const Node& node) {
  return {
      [op, parts = Parts(node.inputs[0].type(), op.axis, op.group.size())](const Arguments& args) {
        parts.extract(args.operands[0], op.group.index_of(args.device.number()), args.results[0]);
      }};
}

CompiledKernel make_kernel(const op::Collective& op, const Node& node) {
  const Exchange exchange(op, node);
  return {exchange, {}, exchange.scratch(), true};
}

}  // namespace weft::cpu
