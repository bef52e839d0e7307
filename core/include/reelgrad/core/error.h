#pragma once

#include <stdexcept>

namespace reelgrad {

/// The base of every exception that reelgrad throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong shape, dtype, index or option.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A gradient cannot be computed, or failed a check.
class AutogradError : public Error {
 public:
  using Error::Error;
};

/// In training, the loss or a weight has become NaN or infinite.
class DivergenceError : public Error {
 public:
  using Error::Error;
};

/// A file is missing, damaged or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// Tensor or scratch memory could not be had. The library stays usable.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace reelgrad
