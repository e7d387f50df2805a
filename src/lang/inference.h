#pragma once

#include "lang/elaborator.h"

namespace tenon::lang {

/// Infers a call's type arguments. Each starts as `Never`, and widens to cover every type that is
/// observed for it. An argument that cannot fit its declared type is left for `conform` to report.
class Inference {
 public:
  Inference(Elaborator& elaborator, const std::vector<std::string>& variables);

  /// Records an argument of a `declared` type. The item must outlive this object.
  void observe(const TypeSyntax& declared, const Item& item);
  void observe(const TypeSyntax& declared, const Type& type);
  /// Records the expected result type, to decide what the arguments leave open. Call it last.
  void expect(const TypeSyntax& declared, const Type& type);
  TypeArguments finish() &&;

 private:
  void solve(const Type& for_numbers);
  void observe_if_unknown(const TypeSyntax& declared, const Type& type);
  void observe_parameters(const TypeSyntax& declared, const Item& function);

  Elaborator& elaborator_;
  TypeArguments found_;
  /// Numbers and functions take their types from the other arguments, so they are solved last.
  std::vector<std::pair<const TypeSyntax*, const Item*>> numbers_;
  std::vector<std::pair<const TypeSyntax*, const Item*>> functions_;
};

/// The parameter types that a known function declares, with `Never` for each that it omits.
std::optional<Types> declared_parameters(const Item& function);

}  // namespace tenon::lang
