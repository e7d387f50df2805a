#include "loader/language_plan.h"

#include <nlohmann/json.hpp>

#include "support/dtype.h"
#include "support/error.h"

namespace tenon {

std::optional<runtime::LanguagePlan> language_plan_of(std::string_view description) try {
  const auto model = nlohmann::json::parse(description);
  if (!model.contains("language")) return std::nullopt;
  const auto& language = model.at("language");
  const DType type = dtype_named(language.at("cache_type").get<std::string>()).value();
  return runtime::LanguagePlan{language.at("vocabulary"), language.at("context"),
                               language.at("longest_context"), info(type).bits,
                               language.at("cache_width")};
} catch (const std::exception&) {
  general_error("the artefact's description is damaged");
}

}  // namespace tenon
