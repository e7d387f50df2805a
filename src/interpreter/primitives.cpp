#include "interpreter/primitives.h"

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "expr/walk.h"
#include "interpreter/block_program.h"
#include "interpreter/evaluate.h"
#include "support/error.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Tensors = std::vector<Tensor>;

int64_t integer_at(const Tensor& tensor, int64_t position) {
  return scalar::read<int64_t>(tensor.bytes().data(), position);
}

/// Applies a primitive's `combine` to two elements in memory.
class Combiner {
 public:
  explicit Combiner(const Primitive& primitive) : bytes_(byte_size(primitive.combine.type())) {
    if (primitive.combine == primitive.operands[1]) return;
    // A program's arguments are 64-bit words, so elements go in and out as their bits.
    const DType type = primitive.combine.type();
    const DType float_bits = type == DType::Float32 ? DType::Int32 : DType::Int64;
    const DType bits = is_float(type) ? float_bits : type;
    const Exprs words{variable("first", DType::Int64), variable("second", DType::Int64)};
    const Exprs operands =
        map(words, [&](const Expr& word) { return bitcast(type, cast(bits, word)); });
    const Expr result = substitute(primitive.combine, primitive.operands, operands);
    program_.emplace(cast(DType::Int64, bitcast(bits, result)), Exprs(), words, no_tensors_);
  }

  void operator()(const std::byte* first, const std::byte* second, std::byte* result) {
    if (!program_) {
      std::memcpy(result, second, bytes_);
      return;
    }
    std::memcpy(&words_.front(), first, bytes_);
    std::memcpy(&words_.back(), second, bytes_);
    std::memcpy(result, program_->run(words_), bytes_);
  }

 private:
  size_t bytes_;
  Integers words_ = {0, 0};
  TensorLookup no_tensors_;
  /// There is no program if the second element simply replaces the first.
  std::optional<BlockProgram> program_;
};

/// A vector of `function` of each element of `x`.
Tensor mapped(const Tensor& x, const std::function<Expr(const Expr&)>& function) {
  const Expr i = axis("i", x.size());
  return evaluate(Formula{{i}, function(load(x.dtype(), 0, {i}))},
                  [&](int) -> const Tensor& { return x; });
}

void scan(const Primitive& primitive, const Tensor& x, std::byte* result) {
  const DType type = primitive.combine.type();
  const Integers sizes = to_integers(primitive.sizes).value();
  const int64_t bytes = byte_size(type);
  const Tensor elements = mapped(x, std::bind_front(cast, type));
  const Tensor totals = Tensor::filled(type, elements.shape(), [&](std::byte* running) {
    Combiner combine(primitive);
    std::ranges::copy(elements.bytes(), running);
    for (int64_t i = 0; i < x.size(); ++i) {
      std::byte* element = running + (i * bytes);
      if (i / sizes[2] % sizes[1] != 0) combine(element - (sizes[2] * bytes), element, element);
    }
  });
  const Tensor narrowed = mapped(totals, std::bind_front(cast, primitive.result.dtype));
  std::ranges::copy(narrowed.bytes(), result);
}

void scatter(const Primitive& primitive, const Tensors& inputs, std::byte* result) {
  const Tensor& base = inputs[0];
  const int64_t bytes = byte_size(base.dtype());
  const int64_t row_bytes = base.shape()[1] * bytes;
  Combiner combine(primitive);
  std::ranges::copy(base.bytes(), result);
  for (int64_t update = 0; update < inputs[1].size(); ++update) {
    const int64_t target = integer_at(inputs[1], update);
    if (target < 0 || target >= base.shape()[0]) continue;
    for (int64_t offset = 0; offset < row_bytes; offset += bytes) {
      std::byte* element = result + (target * row_bytes) + offset;
      combine(element, &inputs[2].bytes()[(update * row_bytes) + offset], element);
    }
  }
}

void sort(const Primitive& primitive, const Tensor& x, int64_t wanted, std::byte* result) {
  const Tensor keys = mapped(x, [&](const Expr& element) {
    return cast(DType::Int64, substitute(primitive.combine, primitive.operands, {element}));
  });
  const int64_t length = x.shape().back();
  for (int64_t row = 0; row < x.size() / length; ++row) {
    Integers order = iota(0, length);
    std::ranges::sort(order, [&](int64_t i, int64_t j) {
      check_stop_sometimes();
      return std::pair(integer_at(keys, (row * length) + i), i) <
             std::pair(integer_at(keys, (row * length) + j), j);
    });
    for (int64_t i = 0; i < wanted; ++i)
      scalar::write<int64_t>(result, (row * wanted) + i, order.at(i));
  }
}

/// A suppression's items as `[rows, m, width]`, in the order that each row lists them.
Tensor items_in_order(const Tensor& items, const Tensor& order) {
  const int64_t width = items.shape()[1];
  const int64_t count = items.shape()[2];
  const int64_t bytes = byte_size(items.dtype());
  const Integers shape{order.shape()[0] * order.shape()[1], order.shape()[2], width};
  return Tensor::filled(items.dtype(), shape, [&](std::byte* result) {
    for (int64_t i = 0; i < order.size() * width; ++i) {
      const int64_t set = i / width / (order.shape()[1] * order.shape()[2]);
      const int64_t source = (((set * width) + (i % width)) * count) + integer_at(order, i / width);
      std::memcpy(result + (i * bytes), &items.bytes()[source * bytes], bytes);
    }
  });
}

/// Greedy non-maximum suppression. Each kept item strikes out later ones, a block at a time.
void suppress(const Primitive& primitive, const Tensors& inputs, std::byte* result) {
  constexpr int64_t kBlock = 256;
  const Tensor items = items_in_order(inputs[0], inputs[1]);
  const int64_t length = items.shape()[1];
  const int64_t width = items.shape()[2];
  const Expr kept = variable("kept", DType::Index);
  const Expr block = variable("block", DType::Index);
  const Expr later = axis("later", kBlock);
  Exprs fields;
  for (const Expr& item : {kept, block + later}) {
    for (int64_t field = 0; field < width; ++field)
      fields.push_back(load(items.dtype(), 0, {item * width + field}));
  }
  const TensorLookup lookup = [&](int) -> const Tensor& { return items; };
  BlockProgram test(substitute(primitive.combine, primitive.operands, fields), {later},
                    {kept, block}, lookup);

  std::fill_n(result, items.shape()[0] * length, std::byte{0});
  for (int64_t row = 0; row < items.shape()[0]; ++row) {
    const int64_t start = row * length;
    const int64_t count = std::clamp<int64_t>(integer_at(inputs[2], row), 0, length);
    int64_t quota = integer_at(inputs[3], 0);
    Integers is_struck(count + kBlock);
    for (int64_t item = 0; item < count && quota > 0; ++item) {
      if (is_struck[item] != 0) continue;
      result[start + item] = std::byte{1};
      --quota;
      for (int64_t first = item + 1; first < count; first += kBlock) {
        const auto* flags = static_cast<const int64_t*>(test.run({start + item, start + first}));
        for (int64_t i = 0; i < kBlock; ++i) is_struck[first + i] |= flags[i];
      }
    }
  }
}

}  // namespace

Tensor evaluate(const Primitive& primitive, const Tensors& inputs) {
  const Integers shape = to_integers(primitive.result.shape).value();
  return Tensor::filled(primitive.result.dtype, shape, [&](std::byte* result) {
    if (element_count(shape) == 0) return;
    switch (primitive.algorithm) {
      case Primitive::Algorithm::Scan: scan(primitive, inputs[0], result); break;
      case Primitive::Algorithm::Scatter: scatter(primitive, inputs, result); break;
      case Primitive::Algorithm::Sort: sort(primitive, inputs[0], shape.back(), result); break;
      case Primitive::Algorithm::Suppress: suppress(primitive, inputs, result); break;
      default: internal_error("the interpreter has no {}", primitive.algorithm);
    }
  });
}

}  // namespace tenon
