#include "import/bindings.h"

#include "expr/estimate.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

std::string print(const Dimensions& shape) {
  const auto print_one = [](const auto& size) { return text("{}", size); };
  return text("[{}]",
              join(shape, ",", [&](const Dimension& size) { return std::visit(print_one, size); }));
}

/// The dimension's name, if it is one that stands for the same size wherever it appears.
const std::string* shared_name(const Dimension& size) {
  const auto* name = std::get_if<std::string>(&size);
  return name != nullptr && is_identifier(*name) ? name : nullptr;
}

class InputShapes {
 public:
  InputShapes(const std::vector<DeclaredInput>& inputs, const Bindings& bindings)
      : bindings_(bindings) {
    for (const auto& [name, shape] : bindings.shapes) choose(find(inputs, name), shape);
    for (const auto& [name, tensor] : bindings.constants) {
      const DeclaredInput& input = find(inputs, name);
      if (tensor.dtype() != input.dtype) {
        throw Error(ErrorKind::Input, "constant {} has type {}, but the model takes {}",
                    quote(name), tensor.dtype(), input.dtype)
            .with({.mistyped_constant = name, .expected_type = text("{}", input.dtype)});
      }
      choose(input, {tensor.shape().begin(), tensor.shape().end()});
    }
  }

  Shape of(const DeclaredInput& input) {
    const auto chosen = chosen_.find(input.name);
    if (chosen != chosen_.end()) return to_shape(input, chosen->second);
    if (!input.shape) {
      throw Error(ErrorKind::Unsupported,
                  "input {} has no declared rank: give its shape with shapes= (--shape)",
                  quote(input.name))
          .with({.fix_shapes = true});
    }
    return to_shape(input, map(*input.shape, [&](const Dimension& size) {
                      const std::string* name = shared_name(size);
                      return name != nullptr && renamed_.contains(*name) ? renamed_.at(*name)
                                                                         : size;
                    }));
  }

 private:
  static const DeclaredInput& find(const std::vector<DeclaredInput>& inputs,
                                   const std::string& name) {
    const auto input = std::ranges::find(inputs, name, &DeclaredInput::name);
    if (input != inputs.end() && input->part == Part::Tensor) return *input;
    if (input != inputs.end())
      unsupported("input {} is no tensor, so it takes no shape or constant", quote(name));
    throw Error(ErrorKind::Input, "the model has no input {}; its inputs are: {}", quote(name),
                join(inputs, ", ", [](const DeclaredInput& one) { return quote(one.name); }));
  }

  void choose(const DeclaredInput& input, const Dimensions& shape) {
    const Dimensions declared = input.shape.value_or(shape);
    bool fits = declared.size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const auto* size = std::get_if<int64_t>(&shape[axis]);
      const auto* fixed = std::get_if<int64_t>(&declared[axis]);
      fits = size == nullptr || (*size >= 0 && (fixed == nullptr || *fixed == *size));
      if (const std::string* name = shared_name(declared[axis]))
        renamed_.emplace(*name, shape[axis]);
    }
    if (!fits) {
      throw Error(ErrorKind::Input, "input {} cannot have shape {}: the model takes {}",
                  quote(input.name), print(shape), print(declared));
    }
    chosen_[input.name] = shape;
  }

  Shape to_shape(const DeclaredInput& input, const Dimensions& sizes) {
    // The first axis of an image, or of sequences of any length, is taken for a batch.
    constexpr int64_t kTypicalBatch = 8;
    const bool has_batch =
        sizes.size() > 2 || (sizes.size() == 2 && std::holds_alternative<std::string>(sizes[1]));
    Shape shape;
    for (const Dimension& size : sizes) {
      const int64_t usual = has_batch && shape.empty() ? kTypicalBatch : kTypicalSize;
      if (const auto* fixed = std::get_if<int64_t>(&size)) {
        shape.emplace_back(*fixed);
      } else if (const std::string* name = shared_name(size)) {
        shape.push_back(symbols_.try_emplace(*name, bindings_.symbol(*name, usual)).first->second);
      } else {
        const std::string stem = is_identifier(input.name) ? input.name : "input";
        shape.push_back(bindings_.symbol(text("{}_size{}", stem, shape.size()), usual));
      }
    }
    element_count(
        to_integers(filter(shape, [](const Expr& size) { return size.is_constant(); })).value());
    return shape;
  }

  const Bindings& bindings_;
  std::map<std::string, Dimensions> chosen_;
  std::map<std::string, Dimension> renamed_;
  std::map<std::string, Expr> symbols_;
};

}  // namespace

Expr Bindings::symbol(const std::string& name, int64_t usual) const {
  const auto given = typical.find(name);
  return size_symbol(name, given != typical.end() ? given->second : usual);
}

Values add_inputs(Builder& b, const std::vector<DeclaredInput>& inputs, const Bindings& bindings) {
  InputShapes shapes(inputs, bindings);
  return map(inputs, [&](const DeclaredInput& input) {
    const auto constant = bindings.constants.find(input.name);
    return constant != bindings.constants.end()
               ? b.constant(constant->second)
               : b.input(input.name, {input.dtype, shapes.of(input)}, input.part);
  });
}

}  // namespace tenon
