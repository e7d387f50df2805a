#pragma once

// Turns a program into graphs, by evaluating it with what is known at compile time. Small functions
// and known closures are inlined; the rest are specialised to the types of their arguments. Only a
// closure that is chosen at run time becomes an object.

#include <deque>

#include "graph/module.h"
#include "lang/coverage.h"
#include "lang/outlines.h"
#include "support/setting.h"

namespace tenon::lang {

/// The variables of one call.
struct Activation {
  TypeArguments type_arguments;
  std::unordered_map<int, Item> variables = {};
};

/// The types that a term's value must fit, innermost first. They are checked within each branch, so
/// that a call there stays a tail call.
using Goals = Types;

/// A function to call, and to build if it is new.
struct Request {
  std::string name;
  /// Tells it from others that are called with the same arguments.
  std::string variant;
  /// As a tuple, or nothing.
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
  /// Runs `body` with `scope` as the one being built. Gives nothing if it diverges.
  std::optional<Item> within(Scope& scope, const Arm& body);

  // terms.cpp
  Item evaluate(const Term& term, Activation& activation, const Goals& goals = {});
  /// Inlines a function.
  Item enter(const Term& function, Activation activation, const Items& arguments,
             const Goals& goals = {});

  // typing.cpp
  /// Its sizes may be symbolic. A number or a known function in it takes its type from `hint`, if
  /// it can.
  Type type_of(const Item& item, const Type& hint = {});
  /// Requires that the item fits the type. A known function stays known.
  Item conform(Item item, const Type& type);
  /// The type that a known function gives for arguments of these types.
  Type probe(const Item& function, const Types& parameters);

  // calls.cpp
  Item call(const Item& function, Items arguments, Goals goals = {});
  /// The fields fit the type already.
  Item construct(const Constructor& constructor, const Type& type, const Items& fields);

  // branches.cpp
  Item choose(const Expr& condition, const Arm& then, const Arm& otherwise);
  /// `tag` is one of `tags`, which rise.
  Item choose_by_tag(const Expr& tag, const Integers& tags,
                     const std::function<Item(int64_t)>& arm);
  /// Takes an object apart. `rest`, if there is one, serves for the constructors that are not
  /// `listed`.
  Item switch_on(const Item& object, const std::vector<const Constructor*>& listed,
                 const Case& each, const Arm& rest = {});

  // functions.cpp
  Item call_out(const Request& request, const Items& arguments);
  /// Builds all that has been called, and gives the functions.
  std::vector<Function> finish();

 private:
  struct Candidate {
    Row row;
    std::vector<std::pair<const Pattern*, Item>> bound;
    const Term* arm;
  };

  struct Specialization {
    Request request;
    Outline arguments;
    /// The one whose body first called it, or -1; and the user's call that led there.
    int parent;
    Position site;
  };

  /// One level further into the program, unless it is too deep or too large already.
  Setting<int> descend();
  /// Runs `body`. If `is_doubtful`, as the run may never come here with these types, an error in it
  /// stops the run and not the compilation.
  Item tolerating(bool is_doubtful, const Arm& body);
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
  /// Conforms to a declared type, and gives its named sizes their values.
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

  /// With each known function in it made an object.
  Item stored(const Item& item);
  Outline outline_to_store(Item function, Values& values);
  Item call_stored(const Item& closure, const Items& arguments);
  Item dispatch(const Item& closure, const Items& arguments);
  int specialize(const Request& request, Outline arguments);
  Graph build(int function);

  Scope* scope_ = nullptr;
  /// The innermost call in the user's own text.
  Position site_;
  /// Whether the call being made stands in the prelude.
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
  /// The kinds of closure that are stored, by tag.
  std::deque<Outline> closures_;
  std::map<std::string, int64_t> closure_tags_;
};

/// That the item is of the pattern's data type, or is a tuple of its length.
void require_form(const Pattern& pattern, const Item& item);

inline Item function_item(Meaning meaning) {
  return {.kind = Item::Kind::Function, .meaning = meaning};
}

}  // namespace tenon::lang
