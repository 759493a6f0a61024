#pragma once

/// A helper for std::visit.
namespace gpuvm {

/// A visitor for std::visit that is made of one lambda for each alternative.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
    using Lambdas::operator()...;
};

template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

} // namespace gpuvm
