#include "weft/quant/packing.h"

#include <algorithm>
#include <array>
#include <bit>

#include "weft/base/threads.h"

namespace weft {
namespace {

using Fields = std::array<uint32_t, kLineWords>;

// Some neighbouring columns of one panel. Taking them together keeps reads and writes in the cache.
struct Columns {
  template <typename Value>
  auto gather(const Value& value_of) const {
    std::array<decltype(value_of(0)), kLineWords> values = {};
    for (size_t lane = 0; lane < in_whole.size(); ++lane) {
      if (in_whole[lane] >= 0) values[lane] = value_of(in_whole[lane]);
    }
    return values;
  }

  void set(int64_t first_row, int64_t field, int bits, const Fields& fields) const {
    uint32_t* words = top + (first_row + field * bits / 32) * panel;
    for (size_t lane = 0; lane < in_whole.size(); ++lane)
      words[lane] |= (fields[lane] & ~0U >> (32 - bits)) << field * bits % 32;
  }

  std::span<const int64_t> in_whole;
  uint32_t* top;
  int64_t panel;
};

std::vector<uint32_t> pack_columns(const PackedLayout& layout, const MatrixPart& part,
                                   FunctionRef<void(const Columns&)> write) {
  constexpr int64_t kColumnsInTask = 4 * kLineWords;
  std::vector<uint32_t> words(layout.matrix_words());
  for_each_on_threads(ceil_div(layout.columns, kColumnsInTask), usable_cores(), [&](int64_t task) {
    const int64_t end = std::min(layout.columns, (task + 1) * kColumnsInTask);
    for (int64_t first = task * kColumnsInTask; first < end; first += kLineWords) {
      write({std::span(part.columns).subspan(first, std::min(kLineWords, end - first)),
             &words[first / layout.panel * layout.rows() * layout.panel + first % layout.panel],
             layout.panel});
    }
  });
  return words;
}

}  // namespace

std::vector<uint32_t> pack(const PackedLayout& layout, const MatrixPart& part,
                           const MatrixForm& form, std::span<const float> values) {
  return pack_columns(layout, part, [&](const Columns& out) {
    Fields fields;
    for (int64_t k = 0; k < layout.depth; ++k) {
      const int64_t from = part.depths[k];
      if (from < 0) continue;
      const auto line =
          out.gather([&](int64_t column) { return values[form.index(from, column)]; });
      to_fields(layout.format, line.data(), kLineWords, fields.data());
      out.set(0, k, bits_of(layout.format), fields);
    }
  });
}

std::vector<uint32_t> pack(const PackedLayout& layout, const MatrixPart& part,
                           const QuantizedMatrix& matrix) {
  const auto byte = [](int8_t value) -> uint32_t { return static_cast<uint8_t>(value); };
  const int64_t first_codes = layout.rows() - layout.code_rows();
  const int64_t groups = matrix.kind.groups_in_column();
  return pack_columns(layout, part, [&](const Columns& out) {
    out.set(0, 0, 32, out.gather([&](int64_t column) {
      return std::bit_cast<uint32_t>(matrix.scales[column]);
    }));
    for (int64_t k = 0; k < layout.depth; ++k) {
      const int64_t from = part.depths[k];
      if (from < 0) continue;
      out.set(first_codes, k, bits_of(layout.format), out.gather([&](int64_t column) {
        return byte(matrix.codes[column * matrix.kind.form.depth + from]);
      }));
      if (!layout.has_groups() || k % kGroupDepth != 0) continue;
      out.set(1, k / kGroupDepth, 16, out.gather([&](int64_t column) {
        const QuantizedMatrix::Group& group = matrix.groups[column * groups + from / kGroupDepth];
        return byte(group.step) | byte(group.offset) << 8;
      }));
    }
  });
}

}  // namespace weft
