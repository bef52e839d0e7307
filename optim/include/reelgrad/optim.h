#pragma once

#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/clip.h>
#include <reelgrad/optim/optimizer.h>
#include <reelgrad/optim/schedule.h>
