#pragma once

// The elaborator turns a program into graphs by partial evaluation: it evaluates what is known at
// compile time, and builds nodes for the rest. Small functions and known closures are inlined.
// Other functions are specialised to their arguments' types (monomorphisation). A closure that is
// chosen at run time becomes a tagged object (defunctionalisation).

#include <deque>

#include "graph/module.h"
#include "lang/coverage.h"
#include "lang/type_summary.h"
#include "support/setting.h"

namespace tenon::lang {

/// The variables of one call.
struct Activation {
  TypeArguments type_arguments;
  std::unordered_map<int, Item> variables = {};
};

/// The expected types of a term's value, innermost first. They are checked within each branch, so
/// that a call there stays a tail call.
using Goals = Types;

/// A request for a specialised function, which is built unless an equal one exists.
struct Request {
  std::string name;
  /// A key that tells this function from others that are called with the same arguments.
  std::string variant;
  /// The declared parameter types as a tuple, or `Never` if there are none.
  Type parameters;
  Type result;
  std::function<Item(const Items&)> body;
};

class Elaborator {
 public:
  using Arm = std::function<Item()>;
  using Case = std::function<Item(const Constructor&, const Items& fields)>;

  Scope& scope() { return *scope_; }
  void set_site(const Position& site) { site_ = site; }
  /// Runs `body` with `scope` as the current scope. Returns nothing if the body diverges.
  std::optional<Item> within(Scope& scope, const Arm& body);

  // terms.cpp
  Item evaluate(const Term& term, Activation& activation, const Goals& goals = {});
  /// Inlines a function.
  Item enter(const Term& function, Activation activation, const Items& arguments,
             const Goals& goals = {});

  // typing.cpp
  /// The type of an item, whose sizes may be symbolic. An untyped number or a known function in the
  /// item takes its type from `hint`, if it can.
  Type type_of(const Item& item, const Type& hint = {});
  /// Requires that the item fits the type. A known function stays known.
  Item conform(Item item, const Type& type);
  /// Finds a known function's result type, by elaborating a call of it on a scratch graph.
  Type probe(const Item& function, const Types& parameters);

  // calls.cpp
  Item call(const Item& function, Items arguments, Goals goals = {});
  /// Builds an object from fields that already conform to `type`.
  Item construct(const Constructor& constructor, const Type& type, const Items& fields);

  // branches.cpp
  Item choose(const Expr& condition, const Arm& then, const Arm& otherwise);
  /// Branches on `tag` by binary search. `tags` lists its possible values in ascending order.
  Item choose_by_tag(const Expr& tag, const Integers& tags,
                     const std::function<Item(int64_t)>& arm);
  /// Branches on an object's constructor, and unpacks its fields. If `rest` is given, it handles
  /// the constructors that are not `listed`.
  Item switch_on(const Item& object, const std::vector<const Constructor*>& listed,
                 const Case& each, const Arm& rest = {});

  // functions.cpp
  Item call_specialized(const Request& request, const Items& arguments);
  /// Builds every specialisation that has been requested, and returns them.
  std::vector<Function> finish();

 private:
  struct Candidate {
    Row row;
    std::vector<std::pair<const Pattern*, Item>> bound;
    const Term* arm;
  };

  struct Specialization {
    Request request;
    TypeSummary arguments;
    /// The specialisation that first called this one, or -1, and the user's call that led there.
    int parent;
    Position site;
  };

  /// Counts one more level of nesting, and refuses a program that is too deep or too large.
  Setting<int> descend();
  /// Runs `body`. If `may_be_unreachable`, an error in it becomes a run-time failure, since the run
  /// may never come here with these types.
  Item deferring_errors(bool may_be_unreachable, const Arm& body);
  Item compute(const Term& term, Activation& activation, const Goals& goals);
  void evaluate_let(const Binding& binding, const Term& term, Activation& activation);
  static Item capture(Item item);
  Item evaluate_name(const Term& term, Activation& activation);
  Item evaluate_call(const Term& term, Activation& activation, const Goals& goals);
  Item evaluate_index(const Term& term, Activation& activation);
  Item evaluate_list(const Term& term, Activation& activation, const Goals& goals);
  Item evaluate_if(const Term& term, Activation& activation, const Goals& goals);
  void bind(const Pattern& pattern, const Item& item, Activation& activation);
  void locate(const Term& term);

  Item reach(Item item, const Goals& goals);
  /// Conforms an item to a declared type, and binds the sizes that the type names.
  Item admit(const Item& item, const TypeSyntax& declared, Activation& activation);
  Type declared_type(const TypeSyntax& declared, Activation& activation);

  Items check_each(const Items& arguments, const std::function<Item(int64_t)>& check) const;
  Items admit_all(const Term& function, const Items& arguments, Activation& activation);
  Item call_definition(const Definition& definition, const Items& arguments, const Goals& goals);
  Item call_constructor(const Constructor& constructor, const Items& fields, const Goals& goals);
  bool is_small(const Definition& definition);

  Item match(const Items& subjects, const std::vector<Candidate>& candidates,
             Activation& activation, const Goals& goals);
  Items unpack(const Item& object, const Constructor& constructor);

  /// Returns the item with each known function in it converted to an object.
  Item stored(const Item& item);
  TypeSummary summarize_closure(Item function, Values& values);
  Item call_stored(const Item& closure, const Items& arguments);
  Item dispatch(const Item& closure, const Items& arguments);
  int specialize(const Request& request, TypeSummary arguments);
  Graph build(int function);

  Scope* scope_ = nullptr;
  /// The innermost call in the user's own text.
  Position site_;
  /// Whether the current call site is in the prelude.
  bool is_in_prelude_ = false;
  int depth_ = 0;
  int64_t steps_ = 0;
  bool is_exhausted_ = false;
  /// Whether only types are wanted, so that nothing is specialised.
  bool is_probing_ = false;
  std::map<std::string, Type> probed_;
  std::map<const Definition*, bool> is_small_;

  std::deque<Specialization> specializations_;
  std::map<std::string, int> function_numbers_;
  std::map<std::string, int> counts_by_name_;
  /// The specialisation being built, or -1.
  int current_ = -1;
  /// The summary of each kind of stored closure, indexed by tag.
  std::deque<TypeSummary> closures_;
  std::map<std::string, int64_t> closure_tags_;
};

/// Requires that the item has the pattern's data type, or is a tuple of the pattern's length.
void require_form(const Pattern& pattern, const Item& item);

inline Item function_item(Meaning meaning) {
  return {.kind = Item::Kind::Function, .meaning = meaning};
}

}  // namespace tenon::lang
