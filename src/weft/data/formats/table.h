#pragma once

#include <optional>
#include <vector>

#include "weft/base/text.h"
#include "weft/io/json_fwd.h"
#include "weft/io/remote/object_store.h"
#include "weft/io/share.h"

namespace weft {

// Marks a binary value that is the text of a value of Arrow's JSON type.
inline constexpr uint8_t kJsonTextSubtype = 'j';

struct Cell {
  std::optional<std::string_view> text;
  std::optional<std::vector<int64_t>> integers;
  std::string other;  // What it is, if neither.
};

// A Parquet or Arrow file, as the module that has Arrow gives it. Errors do not name the file.
class Table {
 public:
  virtual ~Table() = default;

  virtual Strings columns() const = 0;
  // The groups of rows that can be read by themselves.
  virtual int64_t groups() const = 0;
  // The rows before a group, or before the end. Nothing if only a pass over the file would tell.
  virtual std::optional<int64_t> rows_before(int64_t group) const = 0;
  // Of the file, behind the last row that was read.
  virtual Share share() const = 0;
  // For some of the columns, in rising order. Gives the byte at which the first lies.
  virtual int64_t start_group(int64_t group, const std::vector<size_t>& columns) = 0;
  // Of the next row's first column, and valid until the next call. Nothing at the group's end.
  virtual std::optional<Cell> next() = 0;
  // All of that row's columns, as an object. Bytes are JSON's binary values. Unless it keeps types,
  // a map is a list of its entries, and Arrow's JSON is text.
  virtual void read_row(OrderedJson& row, bool keeps_types) const = 0;
};

// The entry of the module.
using OpenTable = Table*(const RandomAccess& file, bool is_parquet);

}  // namespace weft
