#pragma once

#include <reelgrad/core/dtype.h>
#include <reelgrad/core/error.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/core/profile.h>
#include <reelgrad/core/random.h>
#include <reelgrad/core/runtime.h>
#include <reelgrad/core/shape.h>
#include <reelgrad/core/state_dict.h>
#include <reelgrad/core/tensor.h>
