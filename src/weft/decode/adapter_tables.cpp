#include "weft/decode/adapter_tables.h"

#include <numeric>

#include "weft/base/error.h"
#include "weft/runtime/runtime.h"

namespace weft {
namespace {

// One adapter's factors for one layer.
struct TableEntry {
  const Adapter* adapter;
  std::string weight;
  AdapterSize size;
  int64_t choice;  // Its row of the picks.
  int64_t first_row;
};

std::vector<TableEntry> table_entries(std::span<const Adapter> adapters, const Parameter& weight) {
  std::vector<TableEntry> entries;
  int64_t rows = 0;
  for (int64_t layer = 0; layer < weight.layers.elements(); ++layer) {
    const std::string name = weight.layer_name(layer);
    int64_t choice = layer * (1 + std::ssize(adapters));
    for (const Adapter& adapter : adapters) {
      const AdapterSize size = found_or(adapter.sizes, name);
      ++choice;
      if (size.rank > 0) entries.push_back({&adapter, name, size, choice, rows});
      rows += size.rank;
    }
  }
  return entries;
}

std::vector<int32_t> table_picks(const std::vector<TableEntry>& entries, const Shape& shape) {
  std::vector<int32_t> picks(shape.elements(), -1);
  for (const TableEntry& entry : entries) {
    const auto first = picks.begin() + entry.choice * shape[1].size;
    std::iota(first, first + entry.size.rank, static_cast<int32_t>(entry.first_row));
  }
  return picks;
}

// A file has the down factor as [inputs, rank], and the up factor as [rank, outputs].
std::vector<float> table_factors(const std::vector<TableEntry>& entries, const Shape& shape,
                                 std::string_view ending) {
  const int64_t width = shape[1].size;
  std::vector<float> table;
  table.reserve(shape.elements());
  for (const auto& [adapter, weight, size, choice, first_row] : entries) {
    const std::vector<float> factor = adapter->read_factor(weight, ending);
    if (std::ssize(factor) != size.rank * width)
      fail("the adapter {} does not fit the model's {}", adapter->path, weight);
    for (int64_t row = 0; row < size.rank; ++row) {
      for (int64_t i = 0; i < width; ++i)
        table.push_back(ending == kAdapterDown
                            ? factor[i * size.rank + row]
                            : static_cast<float>(factor[row * width + i] * size.scale()));
    }
  }
  return table;
}

}  // namespace

bool takes_mixed_adapters(const Parameter& weight) {
  using Kind = WeightUse::Kind;
  return (weight.use.kind == Kind::kMatrix || weight.use.kind == Kind::kHeadMatrix) &&
         weight.name.ends_with(".kernel") && !weight.name.starts_with(kVisionPrefix);
}

MixedAdapters declare_adapter_tables(std::span<const Adapter> adapters, const WeightLayout& base) {
  const DType dtype =
      base.matrices.narrowest() == NumberFormat::kFloat32 ? DType::kFloat32 : DType::kBFloat16;
  MixedAdapters mixed = {std::ssize(adapters)};
  for (const Parameter& weight : base.placement.parameters()) {
    int64_t rank = 0;
    int64_t rows = 0;
    for (const TableEntry& entry : table_entries(adapters, weight)) {
      if (!takes_mixed_adapters(weight))
        fail("the adapter {} changes {}, and cannot be mixed", entry.adapter->path, entry.weight);
      rank = std::max(rank, entry.size.rank);
      rows += entry.size.rank;
    }
    if (rows == 0) continue;
    mixed.tables[weight.buffer()] = AdapterTables::declare(
        weight, weight.layers.elements() * (1 + mixed.count), rank, rows, dtype);
  }
  return mixed;
}

void load_adapter_tables(std::span<const Adapter> adapters, const MixedAdapters& mixed,
                         const Weights& base, const Buffers& buffers) {
  const auto name_of_table = [](const Tensor& table) { return table.node().as<op::Input>()->name; };
  const auto assign = [&](const Tensor& table, const auto& values) {
    for (int device = 0; device < std::ssize(base.runtime().devices()); ++device)
      buffers.at(name_of_table(table))->assign(values, device);
  };
  for (const Parameter& weight : base.layout().placement.parameters()) {
    const AdapterTables tables = found_or(mixed.tables, weight.buffer());
    // No program may run the layers of multi-token prediction.
    if (!tables.picks || !buffers.contains(name_of_table(tables.picks))) continue;
    const std::vector<TableEntry> entries = table_entries(adapters, weight);
    assign(tables.picks, table_picks(entries, tables.picks.shape()));
    for (const auto& [table, ending] :
         {std::pair(tables.down, kAdapterDown), std::pair(tables.up, kAdapterUp)}) {
      const std::vector<float> values = table_factors(entries, table.shape(), ending);
      if (table.dtype() == DType::kFloat32) {
        assign(table, values);
        continue;
      }
      std::vector<uint16_t> halves(values.size());
      std::ranges::transform(values, halves.begin(), float_to_bfloat16);
      assign(table, halves);
    }
  }
}

}  // namespace weft
