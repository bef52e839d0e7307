#pragma once

#include <reelgrad/ops/batch_norm.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/window.h>
