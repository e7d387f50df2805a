#pragma once

#include "lang/elaborator.h"

namespace tenon::lang {

/// Finds a call's type arguments. Each starts as `Never`, and widens to fit all that it meets.
/// What does not fit the declared types at all is left for `conform` to report.
class Inference {
 public:
  Inference(Elaborator& elaborator, const std::vector<std::string>& variables);

  /// The item must outlive this.
  void observe(const TypeSyntax& declared, const Item& item);
  void observe(const TypeSyntax& declared, const Type& type);
  /// What the result must be, which settles what the arguments leave open. It comes after them.
  void expect(const TypeSyntax& declared, const Type& type);
  TypeArguments finish() &&;

 private:
  void settle(const Type& for_numbers);
  void observe_if_unknown(const TypeSyntax& declared, const Type& type);
  void observe_parameters(const TypeSyntax& declared, const Item& function);

  Elaborator& elaborator_;
  TypeArguments found_;
  /// These take their types from the rest, so they wait.
  std::vector<std::pair<const TypeSyntax*, const Item*>> numbers_;
  std::vector<std::pair<const TypeSyntax*, const Item*>> functions_;
};

/// Of a known function, the types that it declares for its parameters: `Never` where it has none.
std::optional<Types> declared_parameters(const Item& function);

}  // namespace tenon::lang
