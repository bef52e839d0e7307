#pragma once

#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/batch_norm.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/dropout.h>
#include <reelgrad/ops/in_place.h>
#include <reelgrad/ops/join.h>
#include <reelgrad/ops/linear.h>
#include <reelgrad/ops/logic.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/ops/resize.h>
#include <reelgrad/ops/softmax.h>
#include <reelgrad/ops/window.h>
