#include "import/decoder/stored_matrix.h"

#include "interpreter/evaluate.h"
#include "ops/gguf.h"
#include "support/error.h"
#include "support/error_context.h"
#include "support/ranges.h"

namespace tenon::decoder {
namespace {

Tensor mapped_tensor(MappedFiles& files, const nlohmann::json& place, DType type,
                     const Integers& shape) {
  const std::string path = place.at("file");
  if (!files.contains(path)) files[path] = with_context(path, [&] { return map_file(path); });
  const Bytes& file = files.at(path);
  const int64_t offset = place.at("offset");
  if (offset < 0 || element_count(shape) * byte_size(type) > std::ssize(file.view) - offset)
    model_error("it passes the end of {}, which may have been cut short", path);
  return {type, shape, {file.owner, reinterpret_cast<const std::byte*>(file.view.data()) + offset}};
}

}  // namespace

StoredMatrix::StoredMatrix(Builder& b, MappedFiles& files, const nlohmann::json& place,
                           const Integers& shape, const RowOrder& order) try
    : b_(b), rows_(shape[0]), columns_(element_count(shape) / rows_), extents_{columns_} {
  if (const Integers found = place.at("shape"); found != shape)
    model_error("its shape is [{}], but the settings need [{}]", join(found, ","),
                join(shape, ","));
  const std::string format = place.at("format");
  if (const auto type = dtype_named(format)) {
    if (!is_real(*type) || byte_size(*type) == 1)
      unsupported("weights of {} are not supported", *type);
    elements_ = b.constant(mapped_tensor(files, place, *type, {rows_, columns_}));
    if (order) {
      elements_ = evaluated({rows_, columns_}, [&](const Exprs& at) {
        return b.load(elements_, {order(at[0]), at[1]});
      });
    }
    return;
  }
  const ops::BlockFormat& blocks = ops::find_block_format(format);
  if (columns_ % blocks.elements != 0)
    model_error("its rows are not whole blocks of {}", blocks.elements);
  const int64_t size = rows_ * (columns_ / blocks.elements) * blocks.bytes;
  read_blocks(b.constant(mapped_tensor(files, place, DType::UInt8, {size})), format, order);
} catch (const Error& error) {
  throw error.within("tensor " + quote(place.at("name").get<std::string>()));
}

Value StoredMatrix::evaluated(const Shape& shape, const Builder::Body& body) {
  Formula formula{make_axes("i", shape), {}};
  formula.body = body(positions_of(formula.axes));
  return b_.constant(
      evaluate(formula, [&](int id) -> const Tensor& { return *b_.as_constant({id}); }));
}

void StoredMatrix::read_blocks(Value bytes, std::string_view format, const RowOrder& order) {
  const ops::BlockFormat& blocks = ops::find_block_format(format);
  extents_ = {columns_ / blocks.elements, blocks.elements / blocks.group, blocks.group};
  const Exprs axes = make_axes("i", concat({rows_}, extents_));
  const ops::BlockElement element =
      blocks.read(b_, bytes, (order ? order(axes[0]) : axes[0]) * extents_[0] + axes[1],
                  axes[2] * blocks.group + axes[3]);
  const auto tensor_of = [&](const Expr& part, size_t rank) {
    return evaluated(extents_of(take(axes, rank)), [&](const Exprs& at) {
      return substitute(part, axes, concat(at, Exprs(axes.size() - rank, 0)));
    });
  };
  const auto factor = [&](const Expr& part) {
    return tensor_of(part, depends_on(part, axes[2]) ? 3 : 2);
  };
  elements_ = tensor_of(cast(DType::Int8, element.code), axes.size());
  scale_ = map(element.scale, factor);
  offset_ = map(element.offset, factor);
}

Expr StoredMatrix::at(const Expr& row, const Exprs& column) const {
  const Exprs indices = concat({row}, column);
  const auto read = [&](Value tensor) { return b_.load(tensor, take(indices, b_.rank(tensor))); };
  if (!is_quantized()) return cast(DType::Float32, read(elements_));
  QuantizedView view{read(elements_), {}, ops::product_of_factors(map(scale_, read))};
  if (!offset_.empty()) {
    // An offset becomes a zero point. A group whose scale is 0 gets one that is too small to show.
    view.scale = select(equal(view.scale, 0), real(DType::Float32, 0x1p-60), view.scale);
    view.zero = -ops::product_of_factors(map(offset_, read)) / view.scale;
  }
  return view.decoded(DType::Float32);
}

}  // namespace tenon::decoder
